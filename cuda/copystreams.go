package cuda

// #include "calls.h"
import "C"

import (
	"errors"
	"sync"

	"github.com/sluice/sluice/device"
)

// maxIdleCopyStreams bounds the device memory that a past burst of copies holds.
const maxIdleCopyStreams = 4

// copyStreams carries Upload, Download and Copy. The driver's own synchronous
// copies use the legacy stream, which waits for an engine's default stream and
// ruins its graph capture. Each copy here has a non-blocking stream to itself.
type copyStreams struct {
	gpu *gpu

	mu      sync.Mutex
	changed sync.Cond // a stream became idle, or was destroyed
	idle    []C.uintptr_t
	count   int // idle or in use
}

func newCopyStreams(g *gpu) *copyStreams {
	c := &copyStreams{gpu: g}
	c.changed.L = &c.mu
	return c
}

// prepare makes the first stream, which takes device memory, while there is
// some. It runs before anything is allocated, and a failure is left for a copy to report.
func (c *copyStreams) prepare() {
	c.mu.Lock()
	ready := c.count > 0
	c.mu.Unlock()
	if ready {
		return
	}
	if s, err := c.create(); err == nil {
		c.put(s)
	}
}

func (c *copyStreams) create() (C.uintptr_t, error) {
	g := c.gpu
	r := C.sl_cuda_new_stream(&g.card, 0)
	if err := g.undoFailed(r, func() C.sl_result { return C.sl_cuda_destroy_stream(&g.card, r.value) }); err != nil {
		return 0, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.count++
	return r.value, nil
}

// run queues and awaits one copy. It waits for another copy only if the driver
// refuses a new stream.
func (c *copyStreams) run(transfer func(s C.uintptr_t) C.sl_result) error {
	s, ok := c.take(false)
	if !ok {
		var err error
		if s, err = c.create(); errors.Is(err, device.ErrDeviceLost) {
			return err
		}
		if err != nil {
			if s, ok = c.take(true); !ok {
				return err
			}
		}
	}
	defer c.put(s)
	return c.gpu.failure(transfer(s))
}

func (c *copyStreams) take(wait bool) (s C.uintptr_t, ok bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for wait && len(c.idle) == 0 && c.count > 0 {
		c.changed.Wait()
	}
	if len(c.idle) == 0 {
		return 0, false
	}
	last := len(c.idle) - 1
	s, c.idle = c.idle[last], c.idle[:last]
	return s, true
}

// put keeps s for the next copy, unless enough are idle and it can be destroyed.
func (c *copyStreams) put(s C.uintptr_t) {
	c.mu.Lock()
	defer c.mu.Unlock()
	defer c.changed.Broadcast()
	if len(c.idle) >= maxIdleCopyStreams {
		c.mu.Unlock()
		destroyed := C.sl_cuda_destroy_stream(&c.gpu.card, s).acted
		c.mu.Lock()
		if destroyed {
			c.count--
			return
		}
	}
	c.idle = append(c.idle, s)
}

// close runs once no call is in flight. A lost context has no streams left to destroy.
func (c *copyStreams) close() (err error) {
	for s, ok := c.take(false); ok; s, ok = c.take(false) {
		if failed := c.gpu.failure(C.sl_cuda_destroy_stream(&c.gpu.card, s)); !errors.Is(failed, device.ErrDeviceLost) {
			err = errors.Join(err, failed)
		}
	}
	return err
}
