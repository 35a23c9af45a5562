package memory

import (
	"errors"
	"maps"
	"slices"
	"sync"

	"github.com/sluice/sluice/device"
)

// checkCaptures returns an error unless it is safe to free, unmap or copy
// synchronously, which may wait for every stream of the device.
func (p *Pool) checkCaptures() error {
	if !p.streams.hasBorrowed.Load() {
		return nil
	}
	p.mu.Lock()
	borrowed := slices.Collect(maps.Keys(p.streams.borrowed))
	p.mu.Unlock()
	for _, s := range borrowed {
		if err := s.line.CheckCapture(); err != nil {
			return err
		}
	}
	return p.streams.handedBack.checkCaptures()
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
