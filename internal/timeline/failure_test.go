package timeline_test

import (
	"errors"
	"fmt"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/internal/timeline"
)

// askers are the ways to find out about work, with the driver calls that each needs
// for a stream that has one pending mark, of earlier work.
var askers = map[string]struct {
	ask   func(*rig, *line, work) error
	calls []call
}{
	"Poll": {
		func(_ *rig, _ *line, w work) error { return w.Poll() },
		[]call{queryEvent, queryStream, newEvent, recordEvent},
	},
	"Wait": {
		func(r *rig, _ *line, w work) error { return w.Wait(r.ctx) },
		[]call{queryEvent, newEvent, recordEvent, waitEvent},
	},
	"Mark": {
		func(r *rig, _ *line, w work) error { return w.line.Mark(r.ctx, false) },
		[]call{queryEvent, newEvent, recordEvent},
	},
	"Follow": {
		func(r *rig, follower *line, w work) error { return follower.Follow(r.ctx, w.Stamp) },
		[]call{queryEvent, newEvent, recordEvent, streamWaitEvent},
	},
}

// afterEachFailure has each asker meet a failure of each of its calls, and then runs check.
func afterEachFailure(t *testing.T, failure error, check func(t *testing.T, r *rig, follower *line, w work)) {
	for name, asker := range askers {
		for _, failing := range asker.calls {
			t.Run(name+"/"+string(failing), func(t *testing.T) {
				run(t, func(t *testing.T, r *rig) {
					l, follower := r.line(), r.line()
					earlier, w := l.marked(), l.work()
					r.refuse(failing, failure)
					require.ErrorIs(t, asker.ask(r, follower, w), failure)
					assert.False(t, earlier.Passed())
					assert.False(t, follower.Follows(w.Stamp))
					synctest.Wait()
					r.refuse(failing, nil)
					check(t, r, follower, w)
				})
			})
		}
	}
}

func TestAFailedCallPassesNothingAndCanBeTriedAgain(t *testing.T) {
	afterEachFailure(t, errDriver, func(t *testing.T, r *rig, follower *line, w work) {
		assert.False(t, w.line.Lost())
		assert.False(t, w.polled())
		require.NoError(t, follower.Follow(r.ctx, w.Stamp))
		assert.True(t, follower.runsAfter(w))
		w.finish()
		require.NoError(t, w.Wait(r.ctx))
	})
}

func TestALossInAnyCallIsLatchedForEveryTimeline(t *testing.T) {
	afterEachFailure(t, errLost, func(t *testing.T, r *rig, follower *line, _ work) {
		assert.True(t, follower.Lost())
		before := r.allCalls()
		require.ErrorIs(t, follower.work().Wait(r.ctx), errLost)
		assert.Equal(t, before, r.allCalls())
	})
}

func TestAFailedRecordingIsNotPublished(t *testing.T) {
	runOnEachCard(t, func(t *testing.T, r *rig) {
		w := r.line().work()
		r.refuse(recordEvent, errDriver)
		require.ErrorIs(t, w.line.Mark(r.ctx, false), errDriver)
		r.refuse(recordEvent, nil)
		assert.False(t, w.polled(), "an event that was never recorded reads as done")
		w.finish()
		assert.True(t, w.polled())
	})
}

func TestAFailedWaitReachesEveryWaiter(t *testing.T) {
	runOnEachCard(t, func(t *testing.T, r *rig) {
		l := r.line()
		early, late := l.work().beginWait(r.ctx), l.work().beginWait(r.ctx)
		r.refuse(waitEvent, errDriver)
		require.ErrorIs(t, <-early, errDriver)
		require.ErrorIs(t, <-late, errDriver)
	})
}

func TestAFailedWaitThatNobodyHearsIsReported(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.refuse(waitEvent, errDriver)
		assert.False(t, r.line().work().polled())
		assert.Equal(t, []error{errDriver}, r.reports())
	}, noQueries)
}

func TestALossEndsEveryWaitButOutlast(t *testing.T) {
	runOnEachCard(t, func(t *testing.T, r *rig) {
		w := r.line().work()
		require.NoError(t, w.line.Seal())
		waited := w.beginWait(r.ctx)
		require.ErrorIs(t, r.health.Note(errLost), errLost)
		require.ErrorIs(t, <-waited, errLost)
		assert.False(t, w.Passed())

		outlasted := begin(w.line.Outlast)
		assert.False(t, returned(outlasted), "only the driver can say that the work has ended")
		w.finish()
		require.NoError(t, <-outlasted)
	})
}

func TestHealthLatchesOnlyItsOwnCardsFirstLoss(t *testing.T) {
	loss := func(backend string, index int) error {
		return &device.Error{Backend: backend, Index: index, Kind: device.ErrDeviceLost}
	}
	for name, c := range map[string]struct {
		err  error
		lost bool
	}{
		"success":            {nil, false},
		"another failure":    {errDriver, false},
		"another card":       {loss("test", 1), false},
		"another backend":    {loss("other", 0), false},
		"only the peer lost": {errors.Join(&device.Error{Backend: "test"}, loss("test", 1)), false},
		"no card named":      {device.ErrDeviceLost, true},
		"the whole backend":  {loss("test", -1), true},
		"wrapped":            {fmt.Errorf("copying: %w", errLost), true},
		"both lost":          {errors.Join(loss("test", 1), errLost), true},
	} {
		t.Run(name, func(t *testing.T) {
			var h *timeline.Health
			var told []error
			h = timeline.NewHealth(device.Info{Backend: "test"}, func(err error) {
				assert.NoError(t, h.Err(), "the owner hears before anyone else")
				told = append(told, err)
			})
			assert.Equal(t, c.err, h.Note(c.err))
			assert.Equal(t, c.lost, h.Err() != nil)
			if c.lost {
				require.Error(t, h.Note(loss("test", 0)))
				assert.Equal(t, c.err, h.Err())
				assert.Equal(t, []error{c.err}, told)
			}
		})
	}
}

func TestNeverGivesItsCause(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		never := timeline.Never(r.info, errDriver)
		require.ErrorIs(t, never.Poll(), errDriver)
		require.ErrorIs(t, never.Wait(r.ctx), errDriver)
		require.ErrorIs(t, r.line().Follow(r.ctx, never), errDriver)
		assert.False(t, never.Passed())
	})
}

func TestOnAFullCardAWaitReusesAnEarlierEvent(t *testing.T) {
	runOnEachCard(t, func(t *testing.T, r *rig) {
		l := r.line()
		r.refuse(newEvent, device.ErrOutOfMemory)
		first, second := l.marked(), l.marked()
		assert.False(t, second.polled())
		assert.Equal(t, 1, r.count(recordEvent), "Mark and Poll do without an event")

		result := second.beginWait(r.ctx)
		first.finish()
		assert.False(t, returned(result))
		second.finish()
		require.NoError(t, <-result)
		assert.True(t, second.Passed())
	})
}

func TestOnAFullCardSealHasAnEventOfItsOwn(t *testing.T) {
	runOnEachCard(t, func(t *testing.T, r *rig) {
		l := r.line()
		r.refuse(newEvent, device.ErrOutOfMemory)
		l.marked()
		w := l.marked()
		require.NoError(t, l.Seal())
		assert.False(t, w.polled())
	})
}

func TestOnAFullCardTheOwnerMakesRoomForAnEvent(t *testing.T) {
	for _, name := range []string{"Mark", "Follow"} {
		run(t, func(t *testing.T, r *rig) {
			l, follower := r.line(), r.line()
			l.marked()
			r.refuse(newEvent, device.ErrOutOfMemory)
			r.makeRoom = func() bool {
				r.refuse(newEvent, nil)
				return true
			}
			require.NoError(t, askers[name].ask(r, follower, l.work()))
			assert.Equal(t, 2, r.count(recordEvent), name)
		})
	}
}

func TestOnAFullCardAWaitWithNoEventFails(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		w := r.line().work()
		r.refuse(recordEvent, errDriver)
		require.ErrorIs(t, w.Wait(r.ctx), errDriver) // which costs the only event
		r.refuse(newEvent, device.ErrOutOfMemory)
		require.ErrorIs(t, w.Wait(r.ctx), device.ErrOutOfMemory)
	})
}
