package timeline_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/internal/timeline"
)

func TestNothingTouchesAStreamDuringItsCapture(t *testing.T) {
	runOnEachCard(t, func(t *testing.T, r *rig) {
		l, follower := r.borrowed(), r.line()
		w := l.work()
		require.NoError(t, l.CheckCapture())
		l.capture(true)
		for name, err := range map[string]error{
			"CheckCapture": l.CheckCapture(), "Mark": l.Mark(r.ctx, false), "Wait": w.Wait(r.ctx),
			"Follow": follower.Follow(r.ctx, w.Stamp), "Seal": l.Seal(), "Drain": l.Drain(),
		} {
			assert.ErrorIs(t, err, timeline.ErrCapturing, name)
		}
		assert.False(t, w.polled())
		for range 100 {
			require.NoError(t, l.Queued())
		}
		l.watchAfter(0)
		assert.Zero(t, l.watchAfter(limit), "a capture is not a stall")
		assert.Zero(t, r.count(recordEvent, queryStream, waitStream))

		l.capture(false)
		w.finish()
		require.NoError(t, w.Wait(r.ctx))
	})
}

func TestAMarkFromBeforeACaptureStillAnswers(t *testing.T) {
	runOnEachCard(t, func(t *testing.T, r *rig) {
		w := r.borrowed().marked()
		w.line.capture(true)
		w.finish()
		require.NoError(t, w.Wait(r.ctx))
	})
}

func TestAnEventThatWentIntoAGraphIsNotPublished(t *testing.T) {
	for name, stillCapturing := range map[string]bool{"capture goes on": true, "capture has ended": false} {
		t.Run(name, func(t *testing.T) {
			run(t, func(t *testing.T, r *rig) {
				l := r.borrowed()
				w := l.work()
				r.after(capturing, func() { l.capture(true) })
				r.after(recordEvent, func() { l.capture(stillCapturing) })
				require.ErrorIs(t, l.Mark(r.ctx, false), timeline.ErrCapturing)

				l.capture(false)
				assert.False(t, w.polled())
				w.finish()
				assert.True(t, w.polled())
			})
		})
	}
}

func TestAFailedCaptureCheckRecordsNothing(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		w := r.borrowed().work()
		r.refuse(capturing, errDriver)
		require.ErrorIs(t, w.Poll(), errDriver)
		assert.Zero(t, r.count(recordEvent))
	})
}

func TestOnlyABorrowedStreamIsAskedAboutCaptures(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		require.NoError(t, r.line().marked().line.CheckCapture())
		assert.Zero(t, r.count(capturing))
	})
}

func TestASealedStreamIsItsOwnersToDestroy(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		l := r.borrowed()
		require.NoError(t, l.Seal())
		l.destroy()
		before := r.count(capturing)
		require.NoError(t, l.CheckCapture())
		assert.Equal(t, before, r.count(capturing))
	})
}

func TestAnAbandonedStreamIsNeverNamedAgain(t *testing.T) {
	runOnEachCard(t, func(t *testing.T, r *rig) {
		l := r.borrowed()
		marked, unmarked := l.marked(), l.work()
		assert.False(t, l.Abandoned())
		l.Abandon(errDriver)
		l.destroy()
		l.finish()
		assert.True(t, l.Abandoned())
		require.NoError(t, l.CheckCapture())
		require.NoError(t, marked.Wait(r.ctx))
		require.NoError(t, marked.Poll())
		for name, err := range map[string]error{
			"Poll": unmarked.Poll(), "Wait": unmarked.Wait(r.ctx), "Seal": l.Seal(), "Drain": l.Drain(),
		} {
			assert.ErrorIs(t, err, errDriver, name)
		}
		assert.False(t, unmarked.Passed())
	})
}
