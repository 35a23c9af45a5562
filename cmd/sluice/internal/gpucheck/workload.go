package main

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"

	"github.com/sluice/sluice/cmd/sluice/internal/trace"
	"github.com/sluice/sluice/internal/bytesize"
)

// workload is a trace, and what each allocator made of it.
type workload struct {
	Name            string
	Events, Streams int
	PeakLive        int64
	Results         []result

	path string // of the plain copy that every allocator replays
}

// prepareWorkloads returns the made-up trace, and then those in the files.
func prepareWorkloads(dir string, files []string) ([]*workload, error) {
	madeUp, err := trace.Read("made-up serving", bytes.NewReader(servingTrace()))
	if err != nil {
		return nil, err
	}
	traces := []*trace.Trace{madeUp}
	for _, file := range files {
		tr, err := trace.ReadFile(file)
		if err != nil {
			return nil, err
		}
		traces = append(traces, tr)
	}
	var workloads []*workload
	for i, tr := range traces {
		w := &workload{
			Name: filepath.Base(tr.Name), Events: len(tr.Events), Streams: tr.Streams, PeakLive: tr.PeakLive,
			path: filepath.Join(dir, fmt.Sprintf("%d.trace", i)),
		}
		if err := os.WriteFile(w.path, plainText(tr), 0o600); err != nil {
			return nil, err
		}
		workloads = append(workloads, w)
	}
	return workloads, nil
}

// plainText is a native trace whose ids and streams count up from 0, so that Python needs no reader for the other formats.
func plainText(tr *trace.Trace) (text []byte) {
	for _, e := range tr.Events {
		if e.Free {
			text = fmt.Appendf(text, "f %d\n", e.Slot)
		} else {
			text = fmt.Appendf(text, "a %d %d %d\n", e.Slot, e.Size, e.Stream)
		}
	}
	return text
}

// servingTrace imitates a small language-model server, the same way each time. A
// request keeps a cache for a while, and its prompt makes short-lived activations.
func servingTrace() (text []byte) {
	const (
		streams, layers    = 4, 8
		requests, inFlight = 400, 24
		mostTokens         = 2048
		cachePerToken      = 32 * bytesize.KiB
		hiddenPerToken     = 4 * bytesize.KiB
	)
	ids := 0
	alloc := func(size int64, stream int) int {
		ids++
		text = fmt.Appendf(text, "a %d %d %d\n", ids, size, stream)
		return ids
	}
	free := func(blocks ...int) {
		for _, id := range blocks {
			text = fmt.Appendf(text, "f %d\n", id)
		}
	}
	for range layers {
		alloc(24*bytesize.MiB, 0) // weights
	}
	random := rand.New(rand.NewPCG(1, 0))
	var caches []int
	for range requests {
		stream, tokens := random.IntN(streams), 1+random.Int64N(mostTokens)
		caches = append(caches, alloc(tokens*cachePerToken, stream))
		hidden := alloc(tokens*hiddenPerToken, stream)
		for range layers {
			positions, wide := alloc(tokens*8, stream), alloc(4*tokens*hiddenPerToken, stream)
			next := alloc(tokens*hiddenPerToken, stream)
			free(positions, wide, hidden)
			hidden = next
		}
		free(hidden)
		if len(caches) == inFlight {
			done := random.IntN(inFlight)
			free(caches[done])
			caches = slices.Delete(caches, done, done+1)
		}
	}
	return text
}
