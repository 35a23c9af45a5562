package tablelock

import (
	"runtime"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
)

// until returns once the lock's state meets the condition.
func (l *Lock) until(condition func() bool) {
	for met := false; !met; runtime.Gosched() {
		l.mu.Lock()
		met = condition()
		l.mu.Unlock()
	}
}

func TestReadersPassAWriterOnlyWhileAnOlderReaderDelaysIt(t *testing.T) {
	var l Lock
	var wrote atomic.Bool
	var wg sync.WaitGroup
	slow := l.RLock()
	wg.Go(func() {
		l.Lock()
		wrote.Store(true)
		l.Unlock()
	})
	l.until(func() bool { return l.older == 1 })
	passing := l.RLock()
	l.RUnlock(slow)

	l.until(func() bool { return l.closed })
	wg.Go(func() {
		defer l.RUnlock(l.RLock())
		assert.True(t, wrote.Load())
	})
	l.until(func() bool { return l.held == 1 })
	assert.False(t, wrote.Load())
	l.RUnlock(passing)
	wg.Wait()
}

func TestAWriterIsAlone(t *testing.T) {
	const writer = 1000
	var l Lock
	var inside atomic.Int64
	var wg sync.WaitGroup
	for worker := range 8 {
		wg.Go(func() {
			for round := range 500 {
				if (worker+round)%4 == 0 {
					l.Lock()
					assert.EqualValues(t, writer, inside.Add(writer))
					runtime.Gosched()
					inside.Add(-writer)
					l.Unlock()
					continue
				}
				ticket := l.RLock()
				assert.Less(t, inside.Add(1), int64(writer))
				runtime.Gosched()
				inside.Add(-1)
				l.RUnlock(ticket)
			}
		})
	}
	wg.Wait()
}
