package timeline_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/internal/timeline"
)

const limit = time.Minute

// watchAfter lets the bubble's clock advance, and returns how long the stream has stalled.
func (l *line) watchAfter(d time.Duration) time.Duration {
	time.Sleep(d)
	stalled, err := l.Watch(limit)
	require.NoError(l.card.t, err)
	return stalled
}

// stuck returns work on a new stream that Watch has found stuck.
func (r *rig) stuck() work {
	w := r.line().work()
	w.line.watchAfter(0)
	w.line.watchAfter(limit)
	require.True(r.t, w.line.Stuck())
	return w
}

// look polls w and notes what that shows.
func (w work) look() {
	w.polled()
	w.NoteProgress()
}

func TestAStreamIsStuckFromTheLimitUntilItMoves(t *testing.T) {
	runOnEachCard(t, func(t *testing.T, r *rig) {
		l := r.line()
		w := l.work()
		assert.Zero(t, l.watchAfter(0))
		assert.Equal(t, limit-1, l.watchAfter(limit-1))
		assert.False(t, l.Stuck())
		require.NoError(t, l.CheckStuck())
		assert.Equal(t, limit, l.watchAfter(1))
		assert.True(t, l.Stuck())
		require.ErrorIs(t, l.CheckStuck(), timeline.ErrStuck)
		assert.Equal(t, 1, r.count(recordEvent), "a stuck stream's queue gets nothing more")

		l.work()
		w.finish()
		assert.Zero(t, l.watchAfter(time.Second))
		assert.False(t, l.Stuck())
	})
}

func TestIdleAndMovingStreamsAreNeverStuck(t *testing.T) {
	runOnEachCard(t, func(t *testing.T, r *rig) {
		idle, moving := r.line(), r.line()
		var backlog []work
		for range 10 {
			backlog = append(backlog, moving.marked())
		}
		moving.watchAfter(0)
		for _, w := range backlog {
			w.finish()
			assert.Zero(t, moving.watchAfter(limit))
			assert.Zero(t, idle.watchAfter(0))
			assert.False(t, idle.Stuck() || moving.Stuck())
		}
	})
}

func TestWithoutALimitNothingIsStuck(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		l := r.line().work().line
		l.watchAfter(0)
		time.Sleep(time.Hour)
		stalled, err := l.Watch(0)
		require.NoError(t, err)
		assert.Equal(t, time.Hour, stalled)
		assert.False(t, l.Stuck())
	})
}

func TestCheckStuckAsksTheDeviceAgain(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		w := r.stuck()
		r.refuse(queryEvent, errDriver)
		require.ErrorIs(t, w.line.CheckStuck(), errDriver)
		r.refuse(queryEvent, nil)
		w.finish()
		require.NoError(t, w.line.CheckStuck())
		assert.False(t, w.line.Stuck())
	})
}

func TestAStreamThatNoThreadWatchesIsNotStuck(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		for range 32 { // these take every thread that is not in reserve
			r.stuck()
		}
		l := r.line().work().line
		l.watchAfter(0)
		assert.Zero(t, l.watchAfter(limit))
		assert.False(t, l.Stuck())
	}, noQueries)
}

func TestNothingIsPutBehindAStuckStream(t *testing.T) {
	runOnEachCard(t, func(t *testing.T, r *rig) {
		follower, w := r.line(), r.stuck()
		require.ErrorIs(t, follower.Follow(r.ctx, w.Stamp), timeline.ErrStuck)
		assert.False(t, follower.runsAfter(w))
	})
}

func TestOnlyAWaitWithNoDeadlineGivesUpOnAStuckStream(t *testing.T) {
	runOnEachCard(t, func(t *testing.T, r *rig) {
		w := r.line().work()
		ctx, cancel := context.WithTimeout(r.ctx, time.Hour)
		defer cancel()
		endless := begin(func() error { return w.WaitUnlessStuck(r.ctx) })
		bounded := begin(func() error { return w.WaitUnlessStuck(ctx) })
		w.line.watchAfter(0)
		w.line.watchAfter(limit - 1)
		assert.False(t, returned(endless))
		w.line.watchAfter(1)
		require.ErrorIs(t, <-endless, timeline.ErrStuck)
		require.ErrorIs(t, <-bounded, context.DeadlineExceeded)
	})
}

func TestStalledCountsFromTheFirstSightOfPendingWork(t *testing.T) {
	runOnEachCard(t, func(t *testing.T, r *rig) {
		l := r.line()
		first, second := l.marked(), l.marked()
		time.Sleep(time.Hour)
		assert.Zero(t, l.Stalled(), "nobody has looked")
		for range 3 {
			second.look()
			time.Sleep(time.Second)
		}
		assert.Equal(t, 3*time.Second, l.Stalled())

		first.finish()
		require.True(t, first.polled())
		assert.Zero(t, l.Stalled())
		second.look()
		time.Sleep(time.Second)
		assert.Equal(t, time.Second, l.Stalled())

		second.finish()
		second.look()
		time.Sleep(time.Second)
		assert.Zero(t, l.Stalled(), "it has no work")
	})
}

func TestMovementTakesTwoSightings(t *testing.T) {
	runOnEachCard(t, func(t *testing.T, r *rig) {
		l := r.line()
		first, second := l.marked(), l.marked()
		first.finish()
		first.look()
		assert.False(t, l.Moved(time.Hour), "the work may have ended long ago")

		later := l.work()
		time.Sleep(time.Second)
		second.finish()
		second.look()
		assert.True(t, l.Moved(2*time.Second))
		assert.False(t, l.Moved(time.Second), "it may have moved just after the first sighting")
		assert.True(t, second.MovedSince(2*time.Second))
		assert.False(t, later.MovedSince(2*time.Second), "it may have moved before this stamp was taken")
	})
}
