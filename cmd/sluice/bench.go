package main

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/bench"
	"github.com/sluice/sluice/internal/bytesize"
)

type benchDocument struct {
	outcome
	bench.Report
}

func (a *app) benchCommand() *cobra.Command {
	var spec specFlag
	cmd := &cobra.Command{
		Use:     "bench",
		Short:   "Time the pool beside the driver's own allocators, and the driver's calls",
		Example: "  sluice bench\n  sluice bench --device cuda:1 --json",
		Args:    cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			report, err := a.bench(cmp.Or(string(spec), "auto"))
			if err = errors.Join(err, a.audit()); err != nil {
				return err
			}
			if a.json {
				return a.emit(benchDocument{outcomeOf(nil), report})
			}
			a.printBench(report)
			return nil
		},
	}
	cmd.Flags().Var(&spec, "device", "time this device: cuda:N, xpu:N, <plugin type>:N or host (default the first accelerator)")
	cmd.Flags().Var(&a.plugins, "plugin", "load this plugin, for --device to name; may be repeated")
	return cmd
}

func (a *app) bench(spec string) (bench.Report, error) {
	if err := a.loadPlugins(); err != nil {
		return bench.Report{}, err
	}
	dev, err := a.openSpec(spec)
	if err != nil {
		return bench.Report{}, err
	}
	report, err := bench.Card(dev)
	return report, errors.Join(err, dev.Close())
}

func (a *app) printBench(r bench.Report) {
	a.printTable([][]string{{label(r.Device, r.Simulated), r.Name, r.Driver}})
	rows := [][]string{{"ALLOCATOR", "NS PER ALLOC+FREE", "X SLUICE"}}
	for _, p := range r.Pairs {
		rows = append(rows, []string{p.Name, fmt.Sprintf("%.0f", p.NsPerPair), fmt.Sprintf("%.1f", p.TimesPool)})
	}
	a.printf("\n")
	a.printTable(rows)

	rows = [][]string{{"DRIVER CALL", "SIZE", "MICROSECONDS"}}
	for _, c := range r.Calls {
		size := ""
		if c.Bytes > 0 {
			size = bytesize.Format(c.Bytes)
		}
		rows = append(rows, []string{c.Name, size, fmt.Sprintf("%.1f", c.Microseconds)})
	}
	a.printf("\n")
	a.printTable(rows)
	if r.Simulated {
		a.printf("\nResults on a simulated device say nothing about hardware.\n")
	}
}
