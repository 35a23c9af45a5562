package notify_test

import (
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"

	"github.com/sluice/sluice/internal/notify"
)

func TestRaiseWakesOnlyThoseWhoCameBefore(t *testing.T) {
	var s notify.Signal
	s.Raise()
	first, second := s.Next(), s.Next()
	assert.False(t, notify.Closed(first))
	s.Raise()
	assert.True(t, notify.Closed(first) && notify.Closed(second))
	assert.False(t, notify.Closed(s.Next()))
	assert.False(t, notify.Closed(nil))
}

// A lost wakeup would leave both goroutines blocked, which fails a synctest bubble.
func TestWaiterThatLooksAfterNextMissesNoChange(t *testing.T) {
	synctest.Test(t, func(*testing.T) {
		var s notify.Signal
		var turn atomic.Int64
		play := func(first int64) {
			for mine := first; mine < 20_000; mine += 2 {
				for changed := s.Next(); turn.Load() != mine; changed = s.Next() {
					<-changed
				}
				turn.Add(1)
				s.Raise()
			}
		}
		go play(0)
		play(1)
	})
}
