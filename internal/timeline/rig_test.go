package timeline_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/internal/timeline"
)

var (
	errDriver = errors.New("the driver failed")
	errLost   = &device.Error{Backend: "test", Kind: device.ErrDeviceLost}
)

// rig is a card and what a pool would give its timelines. It lives in a synctest
// bubble, so time is exact, and a wait that never ends fails the test.
type rig struct {
	*card
	ctx      context.Context
	health   *timeline.Health
	threads  *timeline.Threads
	reported chan error
	makeRoom func() bool
	lines    []*line
}

// option takes something away from the card.
type option func(*device.Capabilities)

func noQueryStream(caps *device.Capabilities)    { caps.QueryStream = nil }
func noQueries(caps *device.Capabilities)        { caps.QueryStream, caps.QueryEvent = nil, nil }
func noStreamWait(caps *device.Capabilities)     { caps.StreamWaitEvent = nil }
func noDestroyPending(caps *device.Capabilities) { caps.DestroyPending = false }

// run checks after the test that every timeline can end and leave nothing behind.
func run(t *testing.T, test func(*testing.T, *rig), options ...option) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{
			card: newCard(t), ctx: context.Background(), threads: timeline.NewThreads(),
			reported: make(chan error, 1000), makeRoom: func() bool { return false },
		}
		r.health = timeline.NewHealth(r.info, func(error) {})
		for _, apply := range options {
			apply(&r.caps)
		}
		defer r.close()
		test(t, r)
	})
}

func runOnEachCard(t *testing.T, test func(*testing.T, *rig)) {
	for name, options := range map[string][]option{
		"everything":      nil,
		"no stream query": {noQueryStream},
		"no queries":      {noQueries},
		"nothing":         {noQueries, noStreamWait, noDestroyPending},
	} {
		t.Run(name, func(t *testing.T) { run(t, test, options...) })
	}
}

func (r *rig) close() {
	r.change(func() { clear(r.refusal) })
	for _, l := range r.lines {
		l.capture(false)
		l.finish()
	}
	synctest.Wait()
	if r.t.Failed() {
		return
	}
	for _, l := range r.lines {
		if l.Abandoned() {
			return // its events are never given back
		}
		if !l.Sealed() {
			require.NoError(r.t, l.Seal())
		}
		l.destroy()
		require.NoError(r.t, l.Outlast())
		assert.NoError(r.t, l.Dispose())
		assert.True(r.t, l.Gone())
	}
	assert.Zero(r.t, r.liveEvents(), "events are left in the driver")
	assert.Empty(r.t, r.reports(), "failures were reported that the test did not expect")
}

// reports takes the failures that had no caller to go to.
func (r *rig) reports() (errs []error) {
	for len(r.reported) > 0 {
		errs = append(errs, <-r.reported)
	}
	return errs
}

// line is a timeline, and the stream that it follows.
type line struct {
	*timeline.Timeline
	card  *card
	queue *queue
}

func (r *rig) line() *line {
	q := &queue{behind: map[*queue]int{}}
	var stream device.Stream
	r.change(func() {
		stream = device.Stream(len(r.queues))
		r.queues = append(r.queues, q)
	})
	first, err := r.NewEvent()
	require.NoError(r.t, err)
	last, err := r.NewEvent()
	require.NoError(r.t, err)
	l := &line{card: r.card, queue: q, Timeline: timeline.New(r.card, stream, first, last, r.health, timeline.Owner{
		Report:   func(err error) { r.reported <- err },
		MakeRoom: func(context.Context) bool { return r.makeRoom() },
		Threads:  r.threads,
	})}
	r.lines = append(r.lines, l)
	return l
}

func (r *rig) borrowed() *line {
	l := r.line()
	l.Borrow()
	return l
}

func (l *line) finish()         { l.card.change(func() { l.queue.done = l.queue.queued }) }
func (l *line) capture(on bool) { l.card.change(func() { l.queue.capturing = on }) }
func (l *line) destroy()        { l.card.change(func() { l.queue.destroyed = true }) }

// work is a piece of queued work, and its stamp.
type work struct {
	timeline.Stamp
	line   *line
	number int
}

func (l *line) work() work {
	w := work{line: l}
	l.card.change(func() {
		l.queue.queued++
		w.number = l.queue.queued
	})
	w.Stamp = timeline.Stamp{Line: l.Timeline, Count: l.Now()}
	return w
}

// marked queues work, and records an event straight after it.
func (l *line) marked() work {
	w := l.work()
	require.NoError(l.card.t, l.Mark(context.Background(), false))
	return w
}

// finish runs the stream up to and including w.
func (w work) finish() {
	w.line.card.change(func() { w.line.queue.done = max(w.line.queue.done, w.number) })
}

// hasRun is the card's own answer.
func (w work) hasRun() bool {
	w.line.card.mu.Lock()
	defer w.line.card.mu.Unlock()
	return w.line.queue.done >= w.number
}

// runsAfter is the card's own answer for the work that l gets from now on.
func (l *line) runsAfter(w work) bool {
	l.card.mu.Lock()
	defer l.card.mu.Unlock()
	return l == w.line || max(w.line.queue.done, l.queue.behind[w.line.queue]) >= w.number
}

// polled reports whether w has passed once a Poll, and any wait that it began, has got as far as it can.
func (w work) polled() bool {
	require.NoError(w.line.card.t, w.Poll())
	synctest.Wait()
	return w.Passed()
}

// begin runs f until it blocks or returns. The channel gets its result.
func begin(f func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- f() }()
	synctest.Wait()
	return result
}

func (w work) beginWait(ctx context.Context) <-chan error {
	return begin(func() error { return w.Wait(ctx) })
}

// returned reports whether a call from begin has ended, once nothing more can happen.
func returned(result <-chan error) bool {
	synctest.Wait()
	return len(result) > 0
}
