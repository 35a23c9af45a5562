package memory

import (
	"errors"
	"sync"
	"time"

	"github.com/sluice/sluice/device"
)

// A capture can begin at any moment, so each driver call that gives memory back asks
// first. A chore that meets one is put off, and run again when the capture has ended.

// unlessCapturing makes a call that gives something back to the driver.
func (p *Pool) unlessCapturing(giveBack func() error) error {
	// A lost device has no capture left to ruin.
	if err := p.checkCaptures(); err != nil && !errors.Is(err, device.ErrDeviceLost) {
		return err
	}
	return giveBack()
}

func (p *Pool) freeingBetweenCaptures(free func(*segment) error) func(*segment) error {
	return func(seg *segment) error { return p.unlessCapturing(func() error { return free(seg) }) }
}

func (p *Pool) unmappingBetweenCaptures(vm device.VirtualMemory) *device.VirtualMemory {
	careful := vm
	careful.Unmap = func(addr device.Addr, size int64) error {
		return p.unlessCapturing(func() error { return vm.Unmap(addr, size) })
	}
	careful.Release = func(physical device.Physical) error {
		return p.unlessCapturing(func() error { return vm.Release(physical) })
	}
	careful.Unreserve = func(addr device.Addr, size int64) error {
		return p.unlessCapturing(func() error { return vm.Unreserve(addr, size) })
	}
	return &careful
}

// outlastCaptures polls, since nothing announces the end of a capture. It reports
// false if stop closes first.
func outlastCaptures(check func() error, stop <-chan struct{}) bool {
	for errors.Is(check(), ErrCapturing) {
		select {
		case <-time.After(maxPause):
		case <-stop:
			return false
		}
	}
	return true
}

// resumeLater has the chores that were put off run once no stream captures. In a
// closed pool, the teardown does that.
func (h *heap) resumeLater() {
	p := h.pool
	if !h.awaitsCapture.CompareAndSwap(false, true) || p.beginCall() != nil {
		return
	}
	go func() {
		defer p.calls.Done()
		if outlastCaptures(p.checkCaptures, p.stop) {
			h.awaitsCapture.Store(false)
			h.resume()
		}
	}()
}

// resume runs again the chores that were put off or refused.
func (h *heap) resume() {
	h.trimming.Lock()
	defer h.trimming.Unlock()
	_, err := h.release(h.detach(func(spare) bool { return false }))
	h.pool.report(err)
}

// closingStreams is the borrowed streams that the pool's Close has closed. Their owners
// may not destroy them yet, and may still begin a capture, so they are asked directly.
type closingStreams struct {
	mu      sync.RWMutex // held around each question
	streams map[*Stream]struct{}
}

func (c *closingStreams) add(s *Stream) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.streams == nil {
		c.streams = make(map[*Stream]struct{})
	}
	c.streams[s] = struct{}{}
}

// forget returns once s is never named again.
func (c *closingStreams) forget(s *Stream) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.streams, s)
}

func (c *closingStreams) forgetAll() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.streams = nil
}

func (c *closingStreams) checkCaptures() error {
	c.mu.RLock()
	defer c.mu.RUnlock()
	for s := range c.streams {
		capturing, err := s.pool.caps.Capturing(s.handle)
		if capturing {
			return ErrCapturing
		}
		// A lost device has no capture left to ruin, and must still be asked for its memory.
		if err != nil && !errors.Is(err, device.ErrDeviceLost) {
			return err
		}
	}
	return nil
}
