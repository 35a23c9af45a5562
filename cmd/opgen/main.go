// Command opgen writes the Go plumbing around your kernels from a YAML table of
// ops. It is meant for go generate:
//
//	//go:generate go tool opgen ops.yaml
//
// docs/ops.md is its manual.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/sluice/sluice/internal/input"
	"github.com/sluice/sluice/internal/opgen"
)

const (
	exitFailed = 1
	exitUsage  = 2
)

func main() { os.Exit(run(os.Args[1:], os.Stderr)) }

func run(args []string, stderr io.Writer) int {
	flags := flag.NewFlagSet("opgen", flag.ContinueOnError)
	flags.SetOutput(stderr)
	flags.Usage = func() {
		_, _ = fmt.Fprintln(stderr, "Usage: opgen [-o FILE] [-check] TABLE.yaml")
		flags.PrintDefaults()
	}
	output := flags.String("o", "", "the Go `file` to write (default TABLE_gen.go, beside the table)")
	check := flags.Bool("check", false, "write nothing, and exit 1 if the Go file is stale")
	switch err := flags.Parse(args); {
	case errors.Is(err, flag.ErrHelp):
		return 0
	case err != nil:
		return exitUsage
	case flags.NArg() != 1:
		_, _ = fmt.Fprintln(stderr, "opgen needs one table, after any flags")
		flags.Usage()
		return exitUsage
	}

	table := flags.Arg(0)
	if *output == "" {
		*output = strings.TrimSuffix(table, filepath.Ext(table)) + "_gen.go"
	}
	if err := generate(table, *output, *check); err != nil {
		_, _ = fmt.Fprintln(stderr, err) // with no prefix, so that editors find file:line
		return exitFailed
	}
	return 0
}

func generate(table, output string, check bool) error {
	code, err := input.ReadFile(table, func(name string, r io.Reader) ([]byte, error) {
		return opgen.Generate(name, r, func() (string, error) { return packageOf(output) })
	})
	if err != nil {
		return err
	}
	current, err := isCurrent(output, code)
	switch {
	case err != nil || current:
		return err
	case check:
		return fmt.Errorf("%s is stale: run go generate", input.Printable(output))
	}
	return replace(output, code)
}
