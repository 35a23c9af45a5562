// Gpucheck drives the bundle that `make gpu-bundle` builds. It runs the programs
// beside it on an accelerator, and writes one report in Markdown.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"
)

// commit is set by the Makefile, since the machine that runs the bundle has no source.
var commit = "unknown"

const usage = `Usage: gpu-check.sh [FLAG]... [TRACE]...

Checks and times an accelerator, and writes report.md and steps.log. It replays a
made-up trace and each TRACE, in any format that sluice replay reads. If python3
has torch with CUDA, it also replays them through PyTorch's allocator.

`

type options struct {
	bundle string // the directory of the programs
	out    string
	device string
	only   []string // empty for all steps
	passes int
	limit  time.Duration
	traces []string
}

func main() {
	opts, err := parseOptions(os.Args[1:])
	if err != nil {
		fmt.Fprintln(os.Stderr, "gpu-check:", err)
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err = check(ctx, opts, os.Stdout, os.Stderr)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "gpu-check:", err)
		os.Exit(1)
	}
}

func parseOptions(args []string) (opts options, err error) {
	flags := flag.NewFlagSet("gpu-check.sh", flag.ExitOnError)
	flags.Usage = func() {
		fmt.Fprint(os.Stderr, usage)
		flags.PrintDefaults()
	}
	flags.StringVar(&opts.out, "out", os.Getenv("OUT"), "`directory` for the two files (default $OUT, or a new temporary one)")
	flags.StringVar(&opts.device, "device", "", "the `card` to time and to replay on (default the first accelerator)")
	only := flags.String("only", "", "run only these `steps`, from "+strings.Join(stepNames(), ","))
	flags.IntVar(&opts.passes, "passes", 5, "times to run each trace in the comparison")
	flags.DurationVar(&opts.limit, "limit", 9*time.Minute+30*time.Second, "time limit for the whole run")
	if err := flags.Parse(args); err != nil {
		return opts, err
	}
	opts.traces = flags.Args()
	for name := range strings.FieldsFuncSeq(*only, func(r rune) bool { return r == ',' }) {
		if !slices.Contains(stepNames(), name) {
			return opts, fmt.Errorf("-only: no step is called %q; there are %s", name, strings.Join(stepNames(), ", "))
		}
		opts.only = append(opts.only, name)
	}
	if opts.passes < 2 {
		return opts, fmt.Errorf("-passes is %d, but the comparison needs a cold pass and a warm one", opts.passes)
	}
	self, err := os.Executable()
	opts.bundle = filepath.Dir(self)
	return opts, err
}

// session is what the steps of one run share.
type session struct {
	options
	runner
	scratch string
	report  *report
}

// check prints the report on stdout, and returns an error if any step failed.
func check(ctx context.Context, opts options, stdout, progress io.Writer) (err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, opts.limit, fmt.Errorf("the run's -limit of %s was reached", opts.limit))
	defer cancel()
	s := &session{options: opts, report: &report{Date: time.Now().UTC().Format(time.DateOnly), Commit: commit, Passes: opts.passes}}
	if s.scratch, err = os.MkdirTemp("", "gpu-check-work"); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(s.scratch)) }()
	// A bad argument should cost no time on the card.
	if s.report.Workloads, err = prepareWorkloads(s.scratch, opts.traces); err != nil {
		return err
	}
	if s.out, err = makeDirectory(opts.out); err != nil {
		return err
	}
	log, err := os.Create(filepath.Join(s.out, "steps.log"))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, log.Close()) }()
	s.runner = runner{log: log}
	if s.report.Card, err = s.findCard(ctx); err != nil {
		return err
	}

	text, err := s.runSteps(ctx, progress)
	if err != nil {
		return err
	}
	if _, err := stdout.Write(text); err != nil {
		return err
	}
	_, _ = fmt.Fprintf(progress, "report.md and steps.log are in %s\n", s.out)
	if failed := s.report.failed(); len(failed) > 0 {
		return fmt.Errorf("FAILED: %s", strings.Join(failed, ", "))
	}
	return nil
}

func makeDirectory(path string) (string, error) {
	if path == "" {
		return os.MkdirTemp("", "gpu-check")
	}
	return path, os.MkdirAll(path, 0o750)
}

// runSteps saves the report before each step and at the end, so that a run which is killed leaves what it had.
func (s *session) runSteps(ctx context.Context, progress io.Writer) (text []byte, err error) {
	for _, step := range steps {
		s.report.Rows = append(s.report.Rows, row{Step: step.name, outcome: outcome{Verdict: notRun}})
	}
	path := filepath.Join(s.out, "report.md")
	for i, step := range steps {
		row := &s.report.Rows[i]
		if len(s.only) > 0 && !slices.Contains(s.only, step.name) {
			row.Detail = "left out by -only"
			continue
		}
		if _, err := s.report.save(path); err != nil {
			return nil, err
		}
		start := time.Now()
		row.outcome = step.run(ctx, s)
		row.Seconds = time.Since(start).Seconds()
		_, _ = fmt.Fprintf(progress, "%-12s %s %s\n", step.name, row.Verdict, row.Detail)
	}
	return s.report.save(path)
}
