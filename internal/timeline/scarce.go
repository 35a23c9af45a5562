package timeline

import (
	"context"
	"errors"
	"time"
)

// noEvent is the driver's refusal to make an event, which takes device memory. A
// timeline can go on by waiting to record one of its own again.
type noEvent struct{ error }

func (e noEvent) Unwrap() error { return e.error }

func lacksEvent(err error) bool { return err != nil && errors.As(err, new(noEvent)) }

// awaitSpareEvent returns once one of the timeline's events may be free to record
// again. If it has none, it returns refusal.
func (t *Timeline) awaitSpareEvent(ctx context.Context, refusal error) error {
	t.mu.Lock()
	oldest, events := t.oldestLocked(), t.events
	if t.forSeal != nil {
		events--
	}
	t.mu.Unlock()
	if oldest != nil {
		defer t.release(oldest)
		return t.await(ctx, oldest, t.health.Lost())
	}
	if events == 0 {
		return refusal
	}
	// The events are done, but driver calls that name them have yet to return.
	select {
	case <-time.After(time.Millisecond):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// spareLastEvent gives up the event that was kept for the end.
func (t *Timeline) spareLastEvent() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.forSeal != nil {
		t.spare, t.forSeal = append(t.spare, t.forSeal), nil
	}
}
