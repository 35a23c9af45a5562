package host

import (
	"fmt"
	"sync"

	"github.com/sluice/sluice/device"
)

// handles is a set of live streams or events. They hold no work, and are kept
// only so that a dead one is an error here as it is on an accelerator.
type handles[H device.Stream | device.Event] struct {
	mu   sync.RWMutex
	made H
	live map[H]struct{}
}

// firstHandle is far from any pointer or small number that an engine might use
// as a stream of its own.
const firstHandle = ^uintptr(0)>>1 + 1

func (hs *handles[H]) add() H {
	hs.mu.Lock()
	defer hs.mu.Unlock()
	if hs.live == nil {
		hs.live = map[H]struct{}{}
	}
	h := H(firstHandle) + hs.made
	hs.made++
	hs.live[h] = struct{}{}
	return h
}

func (hs *handles[H]) remove(op string, h H) error {
	hs.mu.Lock()
	defer hs.mu.Unlock()
	err := hs.checkLocked(op, h)
	delete(hs.live, h)
	return err
}

func (hs *handles[H]) check(op string, h H) error {
	hs.mu.RLock()
	defer hs.mu.RUnlock()
	return hs.checkLocked(op, h)
}

// checkNotDead is check that lets through a handle that was made elsewhere.
func (hs *handles[H]) checkNotDead(op string, h H) error {
	hs.mu.RLock()
	defer hs.mu.RUnlock()
	if h-H(firstHandle) >= hs.made {
		return nil
	}
	return hs.checkLocked(op, h)
}

func (hs *handles[H]) checkLocked(op string, h H) error {
	if _, ok := hs.live[h]; !ok {
		return invalid(op, fmt.Sprintf("%#x is not a live %T", uintptr(h), h))
	}
	return nil
}

func (c *cpu) checkStream(op string, s device.Stream) error {
	if err := c.checkOpen(); err != nil {
		return err
	}
	return c.streams.checkNotDead(op, s)
}

func (c *cpu) checkEvent(op string, e device.Event) error {
	if err := c.checkOpen(); err != nil {
		return err
	}
	return c.events.check(op, e)
}

func (c *cpu) NewStream(int) (device.Stream, error) {
	if err := c.checkOpen(); err != nil {
		return 0, err
	}
	return c.streams.add(), nil
}

func (c *cpu) DestroyStream(s device.Stream) error {
	if err := c.checkOpen(); err != nil {
		return err
	}
	return c.streams.remove("DestroyStream", s)
}

func (c *cpu) WaitStream(s device.Stream) error { return c.checkStream("WaitStream", s) }

func (c *cpu) queryStream(s device.Stream) (bool, error) {
	err := c.checkStream("QueryStream", s)
	return err == nil, err
}

func (c *cpu) streamWaitEvent(s device.Stream, e device.Event) error {
	if err := c.checkStream("StreamWaitEvent", s); err != nil {
		return err
	}
	return c.events.check("StreamWaitEvent", e)
}

func (c *cpu) NewEvent() (device.Event, error) {
	if err := c.checkOpen(); err != nil {
		return 0, err
	}
	return c.events.add(), nil
}

func (c *cpu) DestroyEvent(e device.Event) error {
	if err := c.checkOpen(); err != nil {
		return err
	}
	return c.events.remove("DestroyEvent", e)
}

func (c *cpu) RecordEvent(e device.Event, s device.Stream) error {
	if err := c.checkEvent("RecordEvent", e); err != nil {
		return err
	}
	return c.streams.checkNotDead("RecordEvent", s)
}

func (c *cpu) WaitEvent(e device.Event) error { return c.checkEvent("WaitEvent", e) }

func (c *cpu) queryEvent(e device.Event) (bool, error) {
	err := c.checkEvent("QueryEvent", e)
	return err == nil, err
}
