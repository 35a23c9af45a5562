package timeline

import (
	"cmp"
	"context"
	"errors"
)

// Poll asks the device, without blocking on its work, whether s has passed. If
// not, it leaves a mark behind, so that a later Poll can succeed however busy
// the stream is by then.
func (s Stamp) Poll() error {
	if err := s.poll(); !errors.Is(err, ErrCapturing) {
		return err
	}
	return nil
}

func (s Stamp) poll() error {
	t := s.Line
	if err := t.checkAbandoned(); err != nil && !s.Passed() {
		return err
	}
	// Whoever has the turn may be stuck behind the stream's full queue.
	if s.Passed() || !t.tryTurn() {
		return nil
	}
	defer t.endTurn()
	if err := t.pollMarks(); err != nil {
		return err
	}
	if m, ok := t.existing(s.Count); ok {
		t.release(m)
		return nil
	}
	// A new event is seldom done at once, even on an idle stream.
	if t.caps.QueryStream != nil && !t.Abandoned() {
		count := t.now.Add(1) - 1
		idle, err := t.caps.QueryStream(t.stream)
		if t.note(err) != nil {
			return err
		}
		if idle {
			t.pass(count)
			return nil
		}
	}
	m, err := t.record(1)
	if lacksEvent(err) { // an earlier mark has the event, and a later Poll will find it spare
		return nil
	} else if err != nil {
		return err
	}
	t.release(m)
	if t.caps.QueryStream != nil {
		return nil
	}
	return t.pollMarks()
}

// pollMarks passes the marks that are done. On a device that cannot be asked,
// the waiter goroutine finds out instead. It needs the turn.
func (t *Timeline) pollMarks() error {
	if t.caps.QueryEvent == nil {
		t.mu.Lock()
		defer t.mu.Unlock()
		if n := len(t.marks); n > 0 {
			t.wantLocked(t.marks[n-1].count)
		}
		return nil
	}
	for {
		t.mu.Lock()
		m := t.oldestLocked()
		t.mu.Unlock()
		if m == nil {
			return nil
		}
		done, err := t.caps.QueryEvent(m.event)
		if done = t.note(err) == nil && done; done {
			t.pass(m.count)
		}
		t.release(m)
		if !done {
			return err
		}
	}
}

// oldestLocked acquires the oldest pending mark, if there is one.
func (t *Timeline) oldestLocked() *mark {
	if len(t.marks) == 0 {
		return nil
	}
	t.marks[0].users++
	return t.marks[0]
}

// Wait returns once s has passed, or the card is lost. All who wait on one
// timeline share a thread.
func (s Stamp) Wait(ctx context.Context) error {
	t := s.Line
	m, err := t.acquire(ctx, s.Count)
	if m == nil {
		return err
	}
	defer t.release(m)

	// Work that is done already is not worth a trip through another goroutine.
	if t.caps.QueryEvent != nil {
		if err := t.takeTurn(ctx); err != nil {
			return err
		}
		err := t.pollMarks()
		t.endTurn()
		if err != nil {
			return err
		}
	}
	return t.await(ctx, m, t.health.Lost())
}

// Outlast waits for all the work of a sealed timeline. It asks even a card that
// counts as lost, since only the driver's word lets memory go back.
func (t *Timeline) Outlast() error {
	m, _ := t.existing(t.Now())
	if m == nil {
		return nil
	}
	defer t.release(m)
	return t.await(context.Background(), m, nil)
}

// await needs m to be acquired.
func (t *Timeline) await(ctx context.Context, m *mark, lost <-chan struct{}) error {
	t.mu.Lock()
	if !m.listed {
		t.mu.Unlock()
		return nil
	}
	if m.outcome == nil {
		m.outcome = &outcome{done: make(chan struct{})}
	}
	result := m.outcome
	result.listeners++
	t.wantLocked(m.count)
	t.mu.Unlock()

	var err error
	select {
	case <-result.done:
		return result.err
	case <-ctx.Done():
		err = ctx.Err()
	case <-lost:
		err = t.health.Err()
	}
	// A failure that came at the same moment counts as heard, so it must be told.
	t.mu.Lock()
	defer t.mu.Unlock()
	result.listeners--
	return cmp.Or(result.err, err)
}

// wantLocked keeps the waiter goroutine going until count has passed.
func (t *Timeline) wantLocked(count uint64) {
	t.wanted = max(t.wanted, count)
	if !t.waiting {
		t.waiting = true
		go t.waiter()
	}
}

// waiter blocks in the driver on one mark after another. It skips none, since
// somebody may come to wait for an early one while it is blocked.
func (t *Timeline) waiter() {
	for {
		var m *mark
		t.mu.Lock()
		if t.wanted > t.passed.Load() {
			m = t.oldestLocked()
		}
		t.waiting = m != nil
		t.mu.Unlock()
		if m == nil {
			return
		}
		if err := t.note(t.dev.WaitEvent(m.event)); err != nil {
			t.fail(err)
		} else {
			t.pass(m.count)
		}
		t.release(m)
	}
}

// fail hands the waiter's error to all who wait. Nothing passes, and a later
// Wait tries again.
func (t *Timeline) fail(err error) {
	heard := false
	t.mu.Lock()
	t.wanted = 0
	for _, m := range t.marks {
		heard = heard || m.outcome != nil && m.outcome.listeners > 0
		m.settleLocked(err)
	}
	t.mu.Unlock()
	if !heard && !t.Lost() { // a loss is latched for all to hear
		t.owner.Report(err)
	}
}
