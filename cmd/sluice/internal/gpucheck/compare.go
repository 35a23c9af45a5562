package main

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sluice/sluice/cmd/sluice/internal/replay"
)

// result is what one allocator made of a workload.
type result struct {
	Allocator           string
	FirstPeak, Peak     int64   // reserved bytes in the first pass, and in any
	FirstMS, WarmNsEach float64 // the first pass, and an event of the median later one
	LoopNsEach          float64 // an event of the empty Python loop; 0 for sluice
}

func summarise(allocator string, w *workload, passes []replay.Pass) result {
	r := result{Allocator: allocator, FirstPeak: passes[0].PeakReserved, FirstMS: passes[0].NsPerOp * float64(w.Events) / 1e6}
	var times []float64
	for _, p := range passes {
		r.Peak = max(r.Peak, p.PeakReserved)
		times = append(times, p.NsPerOp)
	}
	r.WarmNsEach = median(times[1:])
	return r
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// runReplay gives our side of the comparison. Without virtual memory the pool is closest to PyTorch's default.
func runReplay(ctx context.Context, s *session) outcome {
	var failures error
	for _, w := range s.report.Workloads {
		for _, flags := range [][]string{nil, {"--no-vmm"}} {
			allocator := strings.Join(append([]string{"sluice"}, flags...), " ")
			played, err := s.replay(ctx, w, append(flags, "--passes", strconv.Itoa(s.passes))...)
			if err != nil {
				failures = errors.Join(failures, fmt.Errorf("%s, %s: %w", w.Name, allocator, err))
				continue
			}
			w.Results = append(w.Results, summarise(allocator, w, played.Passes))
		}
	}
	if failures != nil {
		return failure(failures)
	}
	return outcome{pass, "figures below"}
}

const (
	python = "python3"
	// torchStreams is the size of PyTorch's pool of streams. Further ones repeat the first.
	torchStreams = 32
)

//go:embed torch_replay.py
var torchScript []byte

// torchDocument is what torch_replay.py prints.
type torchDocument struct {
	Skipped    string        `json:"skipped"` // the reason; if there is one, there is nothing else
	Version    string        `json:"version"`
	Expandable bool          `json:"expandable"` // as its segments turned out
	Passes     []replay.Pass `json:"passes"`
	LoopNs     []float64     `json:"loop_ns_per_op"`
}

// torchMode is a setting of PyTorch's allocator, which a process reads only once.
type torchMode struct {
	allocator  string
	expandable bool
}

var torchModes = []torchMode{{"PyTorch", false}, {"PyTorch, expandable segments", true}}

// environment drops the user's settings of the allocator. The variable has two names, by PyTorch's version.
func (m torchMode) environment() []string {
	env := slices.DeleteFunc(os.Environ(), func(setting string) bool {
		name, _, _ := strings.Cut(setting, "=")
		return name == "PYTORCH_CUDA_ALLOC_CONF" || name == "PYTORCH_ALLOC_CONF" || name == "PYTORCH_NO_CUDA_MEMORY_CACHING"
	})
	if m.expandable {
		env = append(env, "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True", "PYTORCH_ALLOC_CONF=expandable_segments:True")
	}
	return env
}

func runPyTorch(ctx context.Context, s *session) outcome {
	index, cuda := s.report.Card.cudaIndex()
	if !cuda {
		return outcome{skipped, s.report.Card.Spec + " is no CUDA card"}
	}
	if _, err := exec.LookPath(python); err != nil {
		return outcome{skipped, "there is no python3"}
	}
	script := filepath.Join(s.scratch, "torch_replay.py")
	if err := os.WriteFile(script, torchScript, 0o600); err != nil {
		return failure(err)
	}
	var version, leftOut string
	var failures error
	for _, w := range s.report.Workloads {
		if w.Streams > torchStreams {
			leftOut += fmt.Sprintf("; %s is left out, since PyTorch has only %d streams", w.Name, torchStreams)
			continue
		}
		for _, mode := range torchModes {
			doc, err := runJSON[torchDocument](ctx, s.runner, command{
				path: python, args: []string{script, w.path, index, strconv.Itoa(s.passes)}, env: mode.environment(), limit: 90 * time.Second,
			})
			if doc.Skipped != "" {
				return outcome{skipped, doc.Skipped}
			}
			if err == nil && doc.Expandable != mode.expandable {
				err = errors.New("PyTorch ran in the other mode") // it only warns where it lacks expandable segments
			}
			if err != nil {
				failures = errors.Join(failures, fmt.Errorf("%s, %s: %w", w.Name, mode.allocator, err))
				continue
			}
			r := summarise(mode.allocator, w, doc.Passes)
			r.LoopNsEach = median(doc.LoopNs)
			w.Results, version = append(w.Results, r), doc.Version
		}
	}
	if failures != nil {
		return failure(failures)
	}
	return outcome{pass, "PyTorch " + version + leftOut}
}
