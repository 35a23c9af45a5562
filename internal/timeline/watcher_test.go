package timeline_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/internal/timeline"
)

func (r *rig) watcher() *timeline.Watcher {
	return &timeline.Watcher{Info: r.info, Health: r.health, Report: func(err error) {
		if err != nil {
			r.reported <- err
		}
	}}
}

// neighbour watches on behalf of another card.
func (r *rig) neighbour() *timeline.Watcher {
	w := r.watcher()
	w.Info.Index++
	w.Health = timeline.NewHealth(w.Info, func(error) {})
	return w
}

func beginWaitAny(w *timeline.Watcher, wake timeline.Wakeup, stamps ...timeline.Stamp) <-chan error {
	if wake.Deadline.IsZero() {
		wake.Deadline = time.Now().Add(time.Hour)
	}
	return begin(func() error { return w.WaitAny(stamps, wake) })
}

func TestWatcherPollNotesProgressAndItsAbsence(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		moving, stalled := r.line().work(), r.line().work()
		stamps := timeline.Stamps{moving.Stamp, stalled.Stamp}
		require.NoError(t, r.watcher().Poll(stamps))
		time.Sleep(time.Second)
		moving.finish()
		require.NoError(t, r.watcher().Poll(stamps))
		assert.True(t, moving.Passed() && moving.Line.Moved(time.Minute))
		assert.Equal(t, time.Second, stalled.Line.Stalled())
	})
}

func TestWatcherOnlyReportsAnotherCardsFailure(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		stamps := timeline.Stamps{r.line().marked().Stamp}
		r.refuse(queryEvent, errDriver)
		require.ErrorIs(t, r.watcher().Poll(stamps), errDriver)
		assert.Empty(t, r.reports())
		require.NoError(t, r.neighbour().Poll(stamps))
		assert.Equal(t, []error{errDriver}, r.reports())
	})
}

func TestWatcherWritesOffAnotherCardThatIsLostButNotItsOwn(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		w := r.line().marked()
		own := beginWaitAny(r.watcher(), timeline.Wakeup{}, w.Stamp)
		neighbours := beginWaitAny(r.neighbour(), timeline.Wakeup{}, w.Stamp)
		r.refuse(waitEvent, errLost)
		require.NoError(t, <-neighbours)
		<-own
		assert.False(t, r.watcher().WrittenOff(w.Line))
		assert.True(t, r.neighbour().WrittenOff(w.Line))

		calls := r.allCalls()
		require.NoError(t, r.neighbour().Poll(timeline.Stamps{w.Stamp}))
		assert.Equal(t, calls, r.allCalls())
		assert.False(t, w.Passed())
	})
}

func TestWaitAnyIsNotHeldUpByAStuckOrAbandonedStream(t *testing.T) {
	runOnEachCard(t, func(t *testing.T, r *rig) {
		stuck, moving := r.line().work(), r.line().work()
		result := beginWaitAny(r.watcher(), timeline.Wakeup{}, timeline.Never(r.info, device.ErrDeviceLost), stuck.Stamp, moving.Stamp)
		require.False(t, returned(result))
		moving.finish()
		require.True(t, returned(result))
		require.NoError(t, <-result)
		assert.True(t, moving.Passed() && !stuck.Passed())
	})
}

func TestWaitAnyEndsOnEachWakeup(t *testing.T) {
	raised := make(chan struct{})
	close(raised)
	for name, c := range map[string]struct {
		wake timeline.Wakeup
		lost bool
		want time.Duration
	}{
		"deadline":                  {want: time.Minute},
		"cancel":                    {wake: timeline.Wakeup{Cancel: raised, Pause: time.Second}},
		"change":                    {wake: timeline.Wakeup{Changed: raised, Pause: time.Second}, want: time.Second},
		"deadline within the pause": {wake: timeline.Wakeup{Changed: raised, Pause: time.Hour}, want: time.Minute},
		"loss":                      {lost: true},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(t *testing.T, r *rig) {
				w, start := r.neighbour(), time.Now()
				if c.lost {
					_ = w.Health.Note(device.ErrDeviceLost)
				}
				c.wake.Deadline = start.Add(time.Minute)
				require.NoError(t, w.WaitAny(timeline.Stamps{r.line().work().Stamp}, c.wake))
				assert.Equal(t, c.want, time.Since(start))
			})
		})
	}
}

func TestWaitAnyReturnsAFailedWait(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		result := beginWaitAny(r.watcher(), timeline.Wakeup{}, r.line().work().Stamp)
		r.refuse(waitEvent, errDriver)
		assert.ErrorIs(t, <-result, errDriver)
	})
}

func TestWaitAnyPausesForACaptureAndLeavesItAlone(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		l, start := r.borrowed(), time.Now()
		w := l.work()
		l.capture(true)
		require.NoError(t, <-beginWaitAny(r.watcher(), timeline.Wakeup{}, w.Stamp))
		assert.Positive(t, time.Since(start))
		assert.Less(t, time.Since(start), time.Second)
		assert.Zero(t, r.count(recordEvent))
	})
}

func TestWaitAnyLeavesACallThatBlocksToReportLater(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		w, resume := r.line().work(), make(chan struct{})
		r.refuse(recordEvent, errDriver)
		r.after(recordEvent, func() { <-resume })
		require.NoError(t, <-beginWaitAny(r.watcher(), timeline.Wakeup{Deadline: time.Now().Add(time.Second)}, w.Stamp))
		close(resume)
		synctest.Wait()
		assert.Equal(t, []error{errDriver}, r.reports())
	})
}

func TestWithEarliestKeepsTheFirstStampOfEachLine(t *testing.T) {
	a, b := new(timeline.Timeline), new(timeline.Timeline)
	var set timeline.Stamps
	for _, st := range (timeline.Stamps{{a, 5}, {b, 7}, {a, 3}, {b, 9}}) {
		set = set.WithEarliest(st)
	}
	assert.Equal(t, timeline.Stamps{{a, 3}, {b, 7}}, set)
}
