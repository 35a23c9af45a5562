// Command compare prints sluice's memory and speed beside those of PyTorch's
// allocator. docs/performance.md describes the method, and the harness that
// -peer names. Without one, it prints sluice's figures alone.
package main

import (
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"text/tabwriter"

	"github.com/sluice/sluice/cmd/sluice/internal/trace"
	"github.com/sluice/sluice/internal/input"
)

// leastPeak leaves out the traces whose figures are mostly page rounding.
const leastPeak = 1 << 30

// workload is a trace, and the file that the peer reads it from.
type workload struct {
	*trace.Trace
	path, name string
}

// synthetic traces are listed, but stay out of the means.
func (w workload) synthetic() bool { return strings.HasPrefix(w.name, "syn_") }

func main() {
	harness := flag.String("peer", "", "the program that runs PyTorch's allocator")
	dir := flag.String("traces", "", "a directory of native traces")
	rounds := flag.Int("rounds", 7, "interleaved rounds of each timing")
	only := flag.String("only", "", "`memory` or speed")
	flag.Parse()
	if *rounds < 1 || *only != "" && *only != "memory" && *only != "speed" {
		flag.Usage()
		os.Exit(2)
	}
	if err := run(peer(*harness), *dir, *rounds, *only); err != nil {
		fmt.Fprintln(os.Stderr, "compare:", err)
		os.Exit(1)
	}
}

func run(p peer, dir string, rounds int, only string) error {
	if p == "" {
		fmt.Println("No -peer was given, so PyTorch's columns are empty.")
	}
	workloads, err := load(dir)
	if err != nil {
		return err
	}
	if len(workloads) == 0 {
		fmt.Println("There is no trace of 1 GiB or more under -traces, so only pairs are timed.")
	}
	if only != "speed" && len(workloads) > 0 {
		if err := compareMemory(p, workloads); err != nil {
			return err
		}
	}
	if only != "memory" {
		return compareSpeed(p, workloads, rounds)
	}
	return nil
}

func load(dir string) (workloads []workload, err error) {
	if dir == "" {
		return nil, nil
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		name, _, ok := strings.Cut(entry.Name(), ".trace")
		if !ok {
			continue
		}
		path := filepath.Join(dir, entry.Name())
		tr, err := trace.ReadFile(path)
		if err != nil {
			return nil, err
		}
		if tr.PeakLive >= leastPeak {
			workloads = append(workloads, workload{tr, path, input.Printable(name)})
		}
	}
	return workloads, nil
}

// printTable shows the figures that are missing, which are NaN, as dashes.
func printTable(rows []string) error {
	w := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	if _, err := io.WriteString(w, "\n"+strings.ReplaceAll(strings.Join(rows, "\n"), "NaN", "-")+"\n"); err != nil {
		return err
	}
	return w.Flush()
}
