package bench

import (
	"errors"
	"fmt"
	"time"

	"github.com/sluice/sluice/cmd/sluice/internal/testkernel"
	"github.com/sluice/sluice/device"
)

const (
	// briefFill is so small that its launch is all that it costs.
	briefFill = 512
	// mostFills stays below the queue depth at which a driver blocks the host.
	mostFills = 256
)

// work is what the two streams of a stall probe run. The two kinds share no memory.
type work struct {
	name  string
	brief func(s device.Stream) error // the least that can be launched
	long  func(s device.Stream) error // keeps s busy for about plan.busyTime
	close func() error
}

// newWork prefers a kernel to fills. If the device has neither, the error
// matches [testkernel.ErrCannotRun]. s is an idle stream that it may use.
func (c *card) newWork(s device.Stream) (work, error) {
	kernels, err := testkernel.Load(c.dev)
	switch {
	case err == nil:
		return work{
			name:  "kernel",
			brief: func(s device.Stream) error { return kernels.Spin(s, 0) },
			long:  func(s device.Stream) error { return kernels.Spin(s, c.plan.busyTime) },
			close: kernels.Close,
		}, nil
	case !errors.Is(err, testkernel.ErrCannotRun):
		return work{}, err
	case c.caps.Fill == nil:
		return work{}, fmt.Errorf("the device has no queued fill, and %w", err)
	}
	c.note("Stalls were measured with fills, since %v.", err)
	return c.newFills(s)
}

func (c *card) newFills(s device.Stream) (work, error) {
	size := min(c.largestAlloc(), c.budget/2, c.plan.fillBytes)
	addr, err := c.dev.Alloc(size)
	if err != nil {
		return work{}, err
	}
	fills := 1
	w := work{
		name:  "fill",
		brief: func(s device.Stream) error { return c.caps.Fill(s, addr, 0, briefFill) },
		long: func(s device.Stream) (err error) {
			for i := 0; i < fills && err == nil; i++ {
				err = c.caps.Fill(s, addr+briefFill, 0, size-briefFill)
			}
			return err
		},
		close: func() error { return c.dev.Free(addr, size) },
	}
	var each time.Duration
	for range 2 { // the first may pay for page faults
		start := time.Now()
		if err := errors.Join(w.long(s), c.wait(s)); err != nil {
			return work{}, errors.Join(err, retryOnce(w.close))
		}
		each = max(time.Since(start), 1)
	}
	fills = int(min(c.plan.busyTime/each+1, mostFills))
	return w, nil
}

// wait tries twice, since memory must not be freed under queued work.
func (c *card) wait(s device.Stream) error {
	return retryOnce(func() error { return c.dev.WaitStream(s) })
}
