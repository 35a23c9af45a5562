package timeline_test

import (
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/sluice/sluice/device"
)

// call names a driver call.
type call string

const (
	newEvent        call = "NewEvent"
	destroyEvent    call = "DestroyEvent"
	recordEvent     call = "RecordEvent"
	waitEvent       call = "WaitEvent"
	queryEvent      call = "QueryEvent"
	waitStream      call = "WaitStream"
	queryStream     call = "QueryStream"
	streamWaitEvent call = "StreamWaitEvent"
	capturing       call = "Capturing"
)

// card is a device whose work runs only when the test says so. It fails the test
// if a call breaks the contract of [device.Device].
type card struct {
	device.Device // nil, since a timeline has no use for the other methods
	t             *testing.T
	info          device.Info
	caps          device.Capabilities

	mu      sync.Mutex
	moved   *sync.Cond
	queues  []*queue
	events  map[device.Event]*event
	made    int
	calls   map[call]int
	running map[call]int
	refusal map[call]error
	hooks   map[call]func()
}

// queue is a stream. Its pieces of work are numbered from 1.
type queue struct {
	queued, done int
	behind       map[*queue]int // how far it has been told to wait for others
	capturing    bool
	destroyed    bool
}

// event stands for the work of a queue up to at. One that was never recorded reads as done.
type event struct {
	queue   *queue
	at      int
	inGraph bool
	waiters int
}

func (e *event) done() bool { return e.queue == nil || e.queue.done >= e.at }

func newCard(t *testing.T) *card {
	c := &card{
		t: t, info: device.Info{Backend: "test"}, events: map[device.Event]*event{},
		calls: map[call]int{}, running: map[call]int{}, refusal: map[call]error{}, hooks: map[call]func(){},
	}
	c.moved = sync.NewCond(&c.mu)
	c.caps = device.Capabilities{
		QueryEvent: c.queryEvent, QueryStream: c.queryStream, StreamWaitEvent: c.streamWaitEvent,
		Capturing: c.capturing, DestroyPending: true,
	}
	return c
}

// change edits the card's state, and wakes the calls that are blocked.
func (c *card) change(edit func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	edit()
	c.moved.Broadcast()
}

// refuse makes every such call fail with err, or work again if that is nil.
func (c *card) refuse(name call, err error) { c.change(func() { c.refusal[name] = err }) }

// after runs hook once, when the next such call has had its effect and has yet to return.
func (c *card) after(name call, hook func()) { c.change(func() { c.hooks[name] = hook }) }

// count returns how many such calls have begun, failed ones included.
func (c *card) count(names ...call) (n int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, name := range names {
		n += c.calls[name]
	}
	return n
}

func (c *card) allCalls() int {
	return c.count(newEvent, destroyEvent, recordEvent, waitEvent, queryEvent, waitStream, queryStream, streamWaitEvent, capturing)
}

// blocked returns how many threads are inside such a call.
func (c *card) blocked(name call) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.running[name]
}

func (c *card) liveEvents() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.events)
}

func (c *card) do(name call, effectLocked func() error) error {
	c.mu.Lock()
	c.calls[name]++
	err := c.refusal[name]
	if err == nil {
		c.running[name]++
		err = effectLocked()
		c.running[name]--
	}
	hook := c.hooks[name]
	delete(c.hooks, name)
	c.mu.Unlock()
	if hook != nil {
		hook()
	}
	return err
}

func (c *card) queueLocked(s device.Stream) *queue {
	assert.False(c.t, c.queues[s].destroyed, "a call names a destroyed stream")
	return c.queues[s]
}

func (c *card) eventLocked(handle device.Event) *event {
	if e := c.events[handle]; assert.NotNil(c.t, e, "a call names a destroyed event") {
		return e
	}
	return &event{}
}

func (c *card) recordedLocked(handle device.Event) *event {
	e := c.eventLocked(handle)
	assert.NotNil(c.t, e.queue, "a call relies on an event that was never recorded")
	return e
}

func (c *card) Info() device.Info                 { return c.info }
func (c *card) Capabilities() device.Capabilities { return c.caps }

func (c *card) NewEvent() (handle device.Event, err error) {
	err = c.do(newEvent, func() error {
		c.made++
		handle = device.Event(c.made)
		c.events[handle] = &event{}
		return nil
	})
	return handle, err
}

func (c *card) DestroyEvent(handle device.Event) error {
	return c.do(destroyEvent, func() error {
		e := c.eventLocked(handle)
		assert.True(c.t, e.done() || c.caps.DestroyPending, "a pending event is destroyed")
		assert.Zero(c.t, e.waiters, "an event is destroyed during a wait for it")
		delete(c.events, handle)
		return nil
	})
}

func (c *card) RecordEvent(handle device.Event, s device.Stream) error {
	return c.do(recordEvent, func() error {
		e, q := c.eventLocked(handle), c.queueLocked(s)
		assert.True(c.t, e.done(), "a pending event is recorded again")
		assert.Zero(c.t, e.waiters, "an event is recorded again during a wait for it")
		e.queue, e.at, e.inGraph = q, q.queued, q.capturing
		return nil
	})
}

func (c *card) WaitEvent(handle device.Event) error {
	return c.do(waitEvent, func() error {
		e := c.recordedLocked(handle)
		e.waiters++
		defer func() { e.waiters-- }()
		return c.blockLocked(waitEvent, e.done)
	})
}

func (c *card) WaitStream(s device.Stream) error {
	return c.do(waitStream, func() error {
		q := c.queueLocked(s)
		assert.False(c.t, q.capturing, "a wait ruins a capture")
		return c.blockLocked(waitStream, (&event{queue: q, at: q.queued}).done)
	})
}

// blockLocked ends early if the test makes the call fail meanwhile.
func (c *card) blockLocked(name call, done func() bool) error {
	for !done() && c.refusal[name] == nil {
		c.moved.Wait()
	}
	return c.refusal[name]
}

func (c *card) queryEvent(handle device.Event) (done bool, err error) {
	err = c.do(queryEvent, func() error {
		e := c.recordedLocked(handle)
		if e.inGraph {
			assert.False(c.t, e.queue.capturing, "a query of its event ruins a capture")
			return device.ErrInvalid
		}
		done = e.done()
		return nil
	})
	return done || err != nil, err // the answer of a failed call means nothing
}

func (c *card) queryStream(s device.Stream) (idle bool, err error) {
	err = c.do(queryStream, func() error {
		q := c.queueLocked(s)
		assert.False(c.t, q.capturing, "a query ruins a capture")
		idle = q.done == q.queued
		return nil
	})
	return idle || err != nil, err
}

func (c *card) streamWaitEvent(s device.Stream, handle device.Event) error {
	return c.do(streamWaitEvent, func() error {
		q, e := c.queueLocked(s), c.recordedLocked(handle)
		q.behind[e.queue] = max(q.behind[e.queue], e.at)
		return nil
	})
}

func (c *card) capturing(s device.Stream) (active bool, err error) {
	err = c.do(capturing, func() error {
		active = c.queueLocked(s).capturing
		return nil
	})
	return active, err
}
