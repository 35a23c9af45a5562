package timeline_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestSealedTimelineOutlivesItsStream(t *testing.T) {
	runOnEachCard(t, func(t *testing.T, r *rig) {
		l := r.line()
		early, late := l.marked(), l.work()
		assert.False(t, l.Sealed())
		require.NoError(t, l.Seal())
		l.destroy()
		assert.True(t, l.Sealed())
		assert.Equal(t, late.Count, l.Now(), "the last event answers for future stamps too")
		require.NoError(t, l.Mark(r.ctx, false))

		disposed := begin(l.Dispose)
		early.finish()
		assert.True(t, early.polled())
		assert.False(t, late.polled())
		assert.False(t, l.Gone())
		assert.False(t, returned(disposed))

		late.finish()
		require.NoError(t, late.Wait(r.ctx))
		require.NoError(t, <-disposed)
		assert.True(t, l.Gone())
		assert.Zero(t, r.liveEvents())
	})
}

func TestASealedTimelineCanBeFollowed(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		follower, w := r.line(), r.line().work()
		require.NoError(t, w.line.Seal())
		w.line.destroy()
		require.NoError(t, follower.Follow(r.ctx, w.Stamp))
		assert.True(t, follower.runsAfter(w))
	})
}

func TestOutlastWaitsForAllTheWork(t *testing.T) {
	runOnEachCard(t, func(t *testing.T, r *rig) {
		l := r.line()
		early, late := l.marked(), l.work()
		require.NoError(t, l.Seal())
		result := begin(l.Outlast)
		early.finish()
		assert.False(t, returned(result))
		late.finish()
		require.NoError(t, <-result)
		assert.True(t, late.Passed())
	})
}

func TestDrainStandsInForAFailedSeal(t *testing.T) {
	runOnEachCard(t, func(t *testing.T, r *rig) {
		l := r.line()
		l.marked()
		w := l.work()
		r.refuse(recordEvent, errDriver)
		require.ErrorIs(t, l.Seal(), errDriver)
		assert.False(t, l.Sealed())

		result := begin(l.Drain)
		assert.False(t, returned(result))
		assert.False(t, w.Passed())
		w.finish()
		require.NoError(t, <-result)
		assert.True(t, w.Passed())
		require.NoError(t, l.Dispose())
		assert.Zero(t, r.liveEvents())
	})
}

func TestFailedDrainPassesNothing(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		w := r.line().work()
		r.refuse(waitStream, errDriver)
		require.ErrorIs(t, w.line.Drain(), errDriver)
		assert.False(t, w.Passed())
		assert.False(t, w.line.Sealed())
	})
}

func TestDisposeDestroysTheEventsThatTheDriverRefused(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		l := r.line()
		r.refuse(destroyEvent, errDriver)
		require.NoError(t, l.Drain())
		assert.Equal(t, []error{errDriver, errDriver}, r.reports())
		assert.False(t, l.Gone())

		r.refuse(destroyEvent, nil)
		require.NoError(t, l.Dispose())
		assert.True(t, l.Gone())
		assert.Zero(t, r.liveEvents())
	})
}

func TestDisposeReturnsASecondRefusal(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		l := r.line()
		r.refuse(destroyEvent, errDriver)
		require.NoError(t, l.Drain())
		require.ErrorIs(t, l.Dispose(), errDriver)
		assert.Len(t, r.reports(), 2)
		assert.Equal(t, 4, r.count(destroyEvent), "each event is tried twice")
		r.change(func() { clear(r.events) })
	})
}

func TestTheSealsMarkIsKeptHoweverManyArePending(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		l := r.line()
		for range 100 {
			l.work()
			require.NoError(t, l.Mark(r.ctx, true))
		}
		w := l.work()
		require.NoError(t, l.Seal())
		l.destroy()
		w.finish()
		require.NoError(t, l.Outlast())
		assert.True(t, w.Passed())
	})
}
