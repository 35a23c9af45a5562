package timeline_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/internal/timeline"
)

func succeed() error { return nil }

// blockedCalls stands in for driver calls that return only once it is closed.
type blockedCalls chan struct{}

func (b blockedCalls) call() error {
	<-b
	return nil
}

func TestLongRunsOfCallsGetMarks(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		copies, launches := r.line(), r.line()
		for range 3 * 128 {
			require.NoError(t, copies.Queue(r.ctx, timeline.CopyCall, succeed))
		}
		assert.Equal(t, 3, r.count(recordEvent))
		for range 5 * 16 {
			require.NoError(t, launches.Queued())
		}
		assert.Equal(t, 3+5, r.count(recordEvent))
	})
}

func TestQueueAndSynchronouslyReturnTheCallsFailure(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		l, fail := r.line(), func() error { return errDriver }
		require.ErrorIs(t, l.Queue(r.ctx, timeline.FillCall, fail), errDriver)
		require.ErrorIs(t, l.Synchronously(r.ctx, false, fail), errDriver)
	})
}

func TestAFullQueueHoldsUpNoPollAndNoCancellation(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		l, full := r.line(), make(blockedCalls)
		defer close(full)
		w := l.work()
		begin(func() error { return l.Queue(r.ctx, timeline.CopyCall, full.call) })
		ctx, cancel := context.WithCancel(r.ctx)
		next := begin(func() error { return l.Queue(ctx, timeline.FillCall, succeed) })
		assert.False(t, returned(next), "calls on one stream take turns")
		assert.False(t, w.polled())
		for range 16 {
			require.NoError(t, l.Queued())
		}
		assert.Zero(t, r.count(recordEvent))
		cancel()
		require.ErrorIs(t, <-next, context.Canceled)
	})
}

func TestTheReserveOfThreadsIsForShortBacklogs(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		backlogged, full := r.line(), make(blockedCalls)
		defer close(full)
		w := backlogged.marked()
		for range 129 {
			require.NoError(t, backlogged.Queue(r.ctx, timeline.CopyCall, succeed))
		}
		copyOn := func(l *line, call func() error) <-chan error {
			return begin(func() error { return l.Queue(r.ctx, timeline.CopyCall, call) })
		}
		for range 8 {
			copyOn(r.line(), full.call)
		}
		require.NoError(t, <-copyOn(r.line(), succeed))
		held := copyOn(backlogged, succeed)
		assert.False(t, returned(held))
		w.finish()
		require.NoError(t, <-held)

		for range 4 {
			copyOn(r.line(), full.call)
		}
		assert.False(t, returned(copyOn(r.line(), succeed)), "the reserve is bounded too")
		require.NoError(t, r.line().Queue(r.ctx, timeline.FillCall, succeed), "each kind of call has its own threads")
	})
}

func TestCopiesToAStuckNeighbourLeaveThreadsForOthers(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		neighbour := make(blockedCalls)
		defer close(neighbour)
		for range 4 {
			l := r.line()
			begin(func() error { return l.Synchronously(r.ctx, true, neighbour.call) })
		}
		l := r.line()
		held := begin(func() error { return l.Synchronously(r.ctx, true, succeed) })
		assert.False(t, returned(held))
		require.NoError(t, r.line().Synchronously(r.ctx, false, succeed))
		require.ErrorIs(t, r.health.Note(errLost), errLost)
		require.ErrorIs(t, <-held, errLost)
	})
}

func TestAWaitEndsWhileStuckStreamsHoldTheThreads(t *testing.T) {
	runOnEachCard(t, func(t *testing.T, r *rig) {
		for range 32 {
			r.line().work().beginWait(r.ctx)
		}
		w := r.line().work()
		result := w.beginWait(r.ctx)
		if r.caps.QueryEvent != nil {
			assert.Equal(t, 32, r.blocked(waitEvent), "the last wait polls")
		}
		assert.False(t, returned(result))
		w.finish()
		require.NoError(t, <-result)
	})
}
