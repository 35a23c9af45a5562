package timeline

import (
	"context"
	"errors"
	"runtime"

	"github.com/sluice/sluice/device"
)

// An event takes device memory, so a full card may refuse to make one. A timeline
// starts with one event, and can always go on by waiting to record that one again.

func lacksEvent(err error) bool { return errors.Is(err, device.ErrOutOfMemory) }

// withRoom repeats record while it lacks an event and the pool can make room for one.
func (t *Timeline) withRoom(ctx context.Context, record func() error) error {
	for {
		if err := record(); !lacksEvent(err) || !t.owner.MakeRoom(ctx) {
			return err
		}
	}
}

// awaitSpareEvent returns once one of the timeline's events may be free to record
// again. If it has none, it returns refusal.
func (t *Timeline) awaitSpareEvent(ctx context.Context, refusal error) error {
	t.mu.Lock()
	oldest, events := t.oldestLocked(), t.events
	t.mu.Unlock()
	switch {
	case oldest != nil:
		defer t.release(oldest)
		return t.await(ctx, oldest, t.health.Lost())
	case events == 0:
		return refusal
	}
	runtime.Gosched() // the events are done, and their last users are letting go
	return ctx.Err()
}
