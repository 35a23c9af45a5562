package cardtest

import (
	"maps"
	"slices"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/internal/backing"
)

type work struct {
	queues  []*queue // by stream
	events  []point  // by event
	touches []touch
}

// queue is a stream. Its pieces of work, waits included, are numbered from 1.
type queue struct {
	queued, done int
	waits        []wait
	// behind is how far it follows other queues, directly or not. Events share it, so it is never changed.
	behind map[*queue]int
}

// point stands for the work of a queue up to at, and all that this follows.
type point struct {
	queue  *queue
	at     int
	behind map[*queue]int
}

type wait struct {
	at int
	on point
}

type touch struct {
	point
	addresses backing.Span
	physical  []backing.Span
}

func (q *queue) now() point { return point{q, q.queued, q.behind} }

func (p point) done() bool { return p.queue == nil || p.queue.done >= p.at }

func (p point) run() {
	if p.done() {
		return
	}
	q := p.queue
	for len(q.waits) > 0 && q.waits[0].at <= p.at {
		on := q.waits[0].on
		q.waits = q.waits[1:]
		on.run()
	}
	q.done = p.at
}

func (c *Card) pendingLocked() []touch {
	c.touches = slices.DeleteFunc(c.touches, touch.done)
	return c.touches
}

// Touch queues work that writes s. It is a fault unless that follows all the
// pending work on the same memory, at whatever address.
func (c *Card) Touch(stream device.Stream, s backing.Span) {
	c.mu.Lock()
	defer c.mu.Unlock()
	q, physical := c.queues[stream], c.physicalLocked(s)
	for _, earlier := range c.pendingLocked() {
		if earlier.queue != q && q.behind[earlier.queue] < earlier.at && Overlap(earlier.physical, physical) {
			_ = c.faultLocked("work on %d bytes at %#x does not follow the work on %d at %#x",
				s.Size, s.Addr, earlier.addresses.Size, earlier.addresses.Addr)
		}
	}
	for _, m := range c.meetingLocked(s) {
		m.to.touched = true
	}
	q.queued++
	c.touches = append(c.touches, touch{q.now(), s, physical})
}

// Overlap reports whether two sets of spans share an address.
func Overlap(these, those []backing.Span) bool {
	for _, a := range these {
		for _, b := range those {
			if overlap(a, b) {
				return true
			}
		}
	}
	return false
}

// Run runs the first n pieces of the stream's pending work, and what they wait for.
func (c *Card) Run(stream device.Stream, n int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	q := c.queues[stream]
	point{queue: q, at: q.done + min(n, q.queued-q.done)}.run()
}

// RunAll leaves no work pending.
func (c *Card) RunAll() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, q := range c.queues {
		q.now().run()
	}
}

func (c *Card) newStream() device.Stream {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.queues = append(c.queues, new(queue))
	return device.Stream(len(c.queues) - 1)
}

func (c *Card) newEvent() device.Event {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.events = append(c.events, point{})
	return device.Event(len(c.events) - 1)
}

// NewEvent is part of [device.Device].
func (c *Card) NewEvent() (device.Event, error) { return c.newEvent(), nil }

// DestroyEvent is part of [device.Device].
func (c *Card) DestroyEvent(device.Event) error { return nil }

// RecordEvent is part of [device.Device].
func (c *Card) RecordEvent(e device.Event, s device.Stream) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.events[e] = c.queues[s].now()
	return nil
}

// WaitEvent runs the event's work.
func (c *Card) WaitEvent(e device.Event) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.events[e].run()
	return nil
}

func (c *Card) queryEvent(e device.Event) (bool, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.events[e].done(), nil
}

func (c *Card) queryStream(s device.Stream) (bool, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.queues[s].now().done(), nil
}

func (c *Card) streamWaitEvent(s device.Stream, e device.Event) error {
	return c.do(StreamWait, func() error {
		q, on := c.queues[s], c.events[e]
		behind := map[*queue]int{on.queue: on.at}
		for _, known := range []map[*queue]int{q.behind, on.behind} {
			for other, at := range known {
				behind[other] = max(behind[other], at)
			}
		}
		maps.DeleteFunc(behind, func(other *queue, at int) bool { return point{queue: other, at: at}.done() })
		q.queued++
		q.waits, q.behind = append(q.waits, wait{q.queued, on}), behind
		return nil
	})
}
