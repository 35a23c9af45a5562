package bench

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/pairbench"
	"github.com/sluice/sluice/internal/place"
)

// callSamples is how often each driver call is timed.
const callSamples = 21

// Call is the median time of one driver call, the binding's share included.
type Call struct {
	Name         string  `json:"name"`
	Bytes        int64   `json:"bytes"`
	Microseconds float64 `json:"us"`
}

// stopwatch gathers samples of calls, in the order that it first sees them.
type stopwatch struct {
	calls   []Call
	samples [][]float64
	err     error
}

// time is a step.
func (w *stopwatch) time(name string, bytes int64, call func() error) bool {
	start := time.Now()
	err := call()
	elapsed := time.Since(start)
	key := Call{Name: name, Bytes: bytes}
	i := slices.Index(w.calls, key)
	if i < 0 {
		i, w.calls, w.samples = len(w.calls), append(w.calls, key), append(w.samples, nil)
	}
	w.samples[i] = append(w.samples[i], microseconds(elapsed))
	w.err = errors.Join(w.err, err)
	return err == nil
}

// median is that of the calls with this name, which must all be of one size.
func (w *stopwatch) median(name string) float64 {
	return pairbench.Median(w.samples[slices.IndexFunc(w.calls, func(c Call) bool { return c.Name == name })])
}

func (c *card) timeCalls(ctx context.Context) ([]Call, error) {
	w := new(stopwatch)
	measure := step(w.time)
	for range callSamples {
		if err := context.Cause(ctx); err != nil {
			return nil, err
		}
		for _, size := range []int64{place.Page, place.MaxHandle} {
			if size <= c.largestAlloc() {
				measure.malloc(c.dev, size)
			}
			if handle, ok := c.handleSize(size); ok {
				measure.virtual(c.caps.Virtual, handle)
			}
		}
		if measure.events(c.dev); w.err != nil {
			return nil, w.err
		}
	}
	for i := range w.calls {
		w.calls[i].Microseconds = pairbench.Median(w.samples[i])
	}
	return w.calls, nil
}
