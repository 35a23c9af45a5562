package timeline_test

import (
	"context"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/internal/timeline"
)

func TestStampsCostNoDriverCall(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		l := r.line()
		before := r.allCalls()
		w := l.work()
		w.finish()
		assert.False(t, w.Passed(), "nobody has asked the driver")
		assert.Equal(t, w.Stamp, l.work().Stamp)

		noWork := timeline.Stamp{Line: l.Timeline}
		assert.True(t, noWork.Passed())
		require.NoError(t, noWork.Poll())
		require.NoError(t, noWork.Wait(r.ctx))
		assert.Equal(t, before, r.allCalls())
	})
}

func TestWaitEndsWithItsOwnWork(t *testing.T) {
	runOnEachCard(t, func(t *testing.T, r *rig) {
		l := r.line()
		first := l.work()
		early := first.beginWait(r.ctx)
		second := l.work()
		late := second.beginWait(r.ctx)
		assert.False(t, returned(early))

		first.finish()
		require.NoError(t, <-early)
		assert.True(t, first.Passed())
		assert.False(t, returned(late))
		assert.False(t, second.Passed())
		second.finish()
		require.NoError(t, <-late)
	})
}

func TestPollLeavesAMarkOnAStreamThatIsNeverIdle(t *testing.T) {
	runOnEachCard(t, func(t *testing.T, r *rig) {
		l := r.line()
		first := l.work()
		assert.False(t, first.polled())
		second := l.work()
		assert.False(t, first.polled())
		assert.Equal(t, 1, r.count(recordEvent))

		first.finish()
		assert.True(t, first.polled())
		assert.False(t, second.polled())
	})
}

func TestPollOfAnIdleStreamRecordsNothing(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		w := r.line().work()
		w.finish()
		assert.True(t, w.polled())
		assert.Zero(t, r.count(recordEvent))
	})
}

func TestWorkQueuedDuringARecordingGetsALaterStamp(t *testing.T) {
	runOnEachCard(t, func(t *testing.T, r *rig) {
		l := r.line()
		var during work
		r.after(recordEvent, func() { during = l.work() })
		before := l.marked()
		before.finish()
		require.NoError(t, before.Wait(r.ctx))
		assert.False(t, during.polled())
	})
}

func TestWorkQueuedDuringAStreamQueryGetsALaterStamp(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		l := r.line()
		var during work
		r.after(queryStream, func() { during = l.work() })
		before := l.work()
		before.finish()
		assert.True(t, before.polled())
		assert.False(t, during.polled())
	})
}

func TestWaitersShareOneEventAndOneThread(t *testing.T) {
	runOnEachCard(t, func(t *testing.T, r *rig) {
		w := r.line().work()
		var waits []<-chan error
		for range 50 {
			waits = append(waits, w.beginWait(r.ctx))
		}
		assert.Equal(t, 1, r.count(recordEvent))
		assert.Equal(t, 1, r.blocked(waitEvent))
		w.finish()
		for _, result := range waits {
			require.NoError(t, <-result)
		}
	})
}

func TestCancelledWaitPassesNothingAndLeavesTheOthers(t *testing.T) {
	runOnEachCard(t, func(t *testing.T, r *rig) {
		w := r.line().work()
		ctx, cancel := context.WithCancel(r.ctx)
		cancelled, patient := w.beginWait(ctx), w.beginWait(r.ctx)
		cancel()
		require.ErrorIs(t, <-cancelled, context.Canceled)
		assert.False(t, w.Passed())
		assert.False(t, returned(patient))
		w.finish()
		require.NoError(t, <-patient)
	})
}

func TestMarkDoesNothingOnceItsContextHasEnded(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		ctx, cancel := context.WithCancel(r.ctx)
		cancel()
		require.NoError(t, r.line().Mark(ctx, false))
		assert.Zero(t, r.count(recordEvent))
	})
}

func TestEventsAreRecordedAgain(t *testing.T) {
	runOnEachCard(t, func(t *testing.T, r *rig) {
		l := r.line()
		for range 100 {
			w := l.marked()
			w.finish()
			require.NoError(t, w.Wait(r.ctx))
			synctest.Wait()
		}
		assert.Equal(t, 2, r.count(newEvent), "only the two that the timeline was given")
	})
}

func TestALaterMarkAnswersForADroppedOne(t *testing.T) {
	for name, c := range map[string]struct {
		forHost bool
		kept    int
	}{"for streams": {false, 64}, "for the host": {true, 1024}} {
		t.Run(name, func(t *testing.T) {
			run(t, func(t *testing.T, r *rig) {
				l := r.line()
				var all []work
				for range c.kept + 50 {
					all = append(all, l.work())
					require.NoError(t, l.Mark(r.ctx, c.forHost))
				}
				assert.Equal(t, c.kept+1, r.liveEvents(), "one more is kept for Seal")

				for i, w := range all {
					assert.False(t, w.polled(), "work %d has yet to run", i)
					w.finish()
					assert.Equal(t, i < c.kept-1 || i == len(all)-1, w.polled(), "work %d", i)
				}
				assert.True(t, all[c.kept].Passed())
				assert.Equal(t, 64+1, r.liveEvents(), "spare events are bounded too")
			})
		})
	}
}

func TestAnAwaitedMarkIsNotDropped(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		l := r.line()
		for range 100 {
			l.marked()
		}
		w := l.work()
		result := w.beginWait(r.ctx)
		for range 100 {
			l.marked()
		}
		w.finish()
		require.NoError(t, <-result)
		assert.True(t, w.Passed())
	})
}

func TestMarksAreKeptWherePendingEventsCannotBeDestroyed(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		l := r.line()
		for range 100 {
			l.marked()
		}
		assert.Zero(t, r.count(destroyEvent))
	}, noDestroyPending)
}

func TestNoStampIsEverEarly(t *testing.T) {
	runOnEachCard(t, func(t *testing.T, r *rig) {
		lines := []*line{r.line(), r.line(), r.borrowed()}
		var users sync.WaitGroup
		for seed := range uint64(6) {
			users.Go(func() { useAtRandom(t, lines, seed) })
		}
		users.Wait()
	})
}

// useAtRandom checks each of the timelines' answers against the card's.
func useAtRandom(t *testing.T, lines []*line, seed uint64) {
	random := rand.New(rand.NewPCG(seed, 0))
	all := []work{lines[0].work()}
	for range 500 {
		l, w := lines[random.IntN(len(lines))], all[max(0, len(all)-1-random.IntN(8))]
		ctx, cancel := context.WithTimeout(context.Background(), 1)
		var err error
		switch random.IntN(8) {
		case 0:
			w.finish()
		case 1:
			err = w.Poll()
		case 2:
			err = l.Mark(ctx, false)
		case 3:
			err = w.Wait(ctx)
			assert.True(t, err != nil || w.hasRun(), "Wait returned early")
		case 4:
			err = l.Follow(ctx, w.Stamp)
			assert.True(t, err != nil || l.runsAfter(w), "Follow left the work unordered")
		default:
			all = append(all, l.work())
		}
		cancel()
		if err != nil {
			assert.ErrorIs(t, err, context.DeadlineExceeded)
		}
		assert.True(t, !w.Passed() || w.hasRun(), "a stamp passed early")
		assert.True(t, !l.Follows(w.Stamp) || l.runsAfter(w), "Follows claims an order that the card lacks")
	}
}
