package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/bytesize"
	"github.com/sluice/sluice/internal/replay"
	"github.com/sluice/sluice/internal/trace"
)

type replayDocument struct {
	outcome
	replay.Result
}

func (a *app) replayCommand() *cobra.Command {
	var (
		spec specFlag
		cfg  replay.Config
	)
	cmd := &cobra.Command{
		Use:   "replay FILE",
		Short: "Run an allocation trace through the pool and report what it takes",
		Long: `Run an allocation trace through the pool and report what it takes.

FILE, or - for standard input, has lines "a <id> <bytes> <stream>" and "f <id>",
and may be gzipped. Without --device it runs on an address-only device of 1 TiB,
which needs no hardware and no memory.`,
		Example: "  sluice replay model.trace --fit\n  sluice replay model.trace.gz --device cuda:0 --capacity 20GiB --verify",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 {
				return fmt.Errorf("replay takes one trace file, or - for standard input, but got %q", args)
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			if cfg.Passes < 1 {
				return usageError{fmt.Errorf("--passes must be at least 1, not %d", cfg.Passes)}
			}
			if cfg.Verify && spec == "" {
				return usageError{errors.New("--verify needs --device: the default address-only device holds no bytes")}
			}
			if len(a.plugins) > 0 && spec == "" {
				return usageError{errors.New("--plugin needs --device, to name one of its devices")}
			}
			res, err := a.replay(cmd.Context(), args[0], string(spec), cfg)
			err = errors.Join(err, a.audit())
			if a.json {
				return errors.Join(err, a.emit(replayDocument{outcomeOf(err), res}))
			}
			if res.Events > 0 {
				a.printReplay(res)
			}
			return err
		},
	}
	flags := cmd.Flags()
	flags.Var(&spec, "device", "replay on this device: cuda:N, xpu:N, <plugin type>:N, auto or host")
	flags.Var(&a.plugins, "plugin", "load this plugin, for --device to name; may be repeated")
	flags.Var((*sizeFlag)(&cfg.Capacity), "capacity", "size of the address-only device, or the pool's limit on a named one")
	flags.IntVar(&cfg.Passes, "passes", 1, "times to run the trace; the first finds the pool cold")
	flags.BoolVar(&cfg.Fit, "fit", false, "also find the smallest address-only device that completes a cold pass")
	flags.BoolVar(&cfg.Verify, "verify", false, "check that blocks never overlap and keep their bytes; needs --device")
	flags.BoolVar(&cfg.NoVMM, "no-vmm", false, "place blocks in segments from the driver's malloc, not in virtual memory")
	return cmd
}

func (a *app) replay(ctx context.Context, path, spec string, cfg replay.Config) (res replay.Result, err error) {
	res.Passes = []replay.Pass{}
	if err := a.loadPlugins(); err != nil {
		return res, err
	}
	if spec != "" {
		if cfg.Device, err = a.openSpec(spec); err != nil {
			return res, err
		}
		defer func() { err = errors.Join(err, cfg.Device.Close()) }()
	}
	tr, err := readInput(a, path, trace.Read)
	if err != nil {
		return res, err
	}
	return replay.Run(ctx, tr, cfg)
}

func (a *app) printReplay(res replay.Result) {
	ratio := func(n int64) string { return fmt.Sprintf("%.3f", float64(n)/float64(res.PeakLive)) }
	rows := [][]string{
		{"device", label(res.Device, res.Simulated)},
		{"events", strconv.Itoa(res.Events)},
		{"streams", strconv.Itoa(res.Streams)},
		{"peak live", fmt.Sprintf("%s (%d bytes)", bytesize.Format(res.PeakLive), res.PeakLive)},
	}
	if res.Skipped > 0 {
		rows = append(rows, []string{"skipped", fmt.Sprintf("%d allocations and frees of zero bytes", res.Skipped)})
	}
	if res.SmallestDevice > 0 {
		rows = append(rows, []string{"smallest device", fmt.Sprintf("%s (%d MiB, %s x peak live)",
			bytesize.Format(res.SmallestDevice), res.SmallestDevice/bytesize.MiB, ratio(res.SmallestDevice))})
	}
	if res.VerifiedBlocks > 0 {
		rows = append(rows, []string{"verified", fmt.Sprintf("%d blocks", res.VerifiedBlocks)})
	}
	a.printTable(rows)
	if len(res.Passes) == 0 {
		return
	}

	rows = [][]string{{"PASS", "PEAK RESERVED", "X PEAK LIVE", "DRIVER CALLS", "MODELLED DRIVER MS", "NS/OP"}}
	for i, p := range res.Passes {
		rows = append(rows, []string{
			strconv.Itoa(i + 1), bytesize.Format(p.PeakReserved), ratio(p.PeakReserved),
			strconv.FormatInt(p.DriverCalls, 10), fmt.Sprintf("%.1f", p.ModelledDriverMS), fmt.Sprintf("%.0f", p.NsPerOp),
		})
	}
	a.printf("\n")
	a.printTable(rows)
}
