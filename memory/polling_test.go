package memory_test

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/internal/addressonly"
	"github.com/sluice/sluice/memory"
)

func TestPollingOfStuckStreamsSlowsDown(t *testing.T) {
	streams := int64(5000)
	if testing.Short() {
		streams = 1000
	}
	synctest.Test(t, func(t *testing.T) {
		dev := &timedDevice{Device: addressonly.New(1 << 30), unstuck: make(chan struct{})}
		pool, err := memory.New(dev, memory.Config{StuckTimeout: time.Hour})
		require.NoError(t, err)
		ctx, cancel := context.WithCancel(t.Context())
		var waits sync.WaitGroup
		defer func() {
			cancel()
			close(dev.unstuck)
			require.NoError(t, pool.Close())
		}()
		for range streams {
			s, err := pool.NewStream(memory.StreamConfig{Priority: stuckPriority})
			require.NoError(t, err)
			waits.Go(func() { assert.ErrorIs(t, s.Wait(ctx), context.Canceled) })
		}
		pollsInASecond := func(after time.Duration) int64 {
			time.Sleep(after)
			before := dev.polls.Load()
			time.Sleep(time.Second)
			return dev.polls.Load() - before
		}
		// A poll takes some microseconds, so these are a small part of a core.
		require.Less(t, pollsInASecond(time.Second), int64(15_000))
		late := pollsInASecond(30 * time.Second)
		require.Positive(t, late)
		require.Less(t, late, int64(3000))

		cancel()
		waits.Wait()
		require.Zero(t, pollsInASecond(time.Millisecond), "nobody is waiting")
	})
}
