// Package notify wakes the goroutines that wait for some state to change.
package notify

import (
	"sync"
	"sync/atomic"
)

// Signal is ready in its zero value. Raising it
// while nobody waits costs one load.
type Signal struct {
	armed atomic.Bool
	mu    sync.Mutex
	ch    chan struct{}
}

// Next returns a channel that the next Raise closes. Take it before looking at
// the state, or under the state's lock.
func (s *Signal) Next() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ch == nil {
		s.ch = make(chan struct{})
		s.armed.Store(true)
	}
	return s.ch
}

// Raise wakes all who wait.
func (s *Signal) Raise() {
	if s.armed.Load() {
		s.wake()
	}
}

func (s *Signal) wake() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ch != nil {
		close(s.ch)
		s.ch = nil
		s.armed.Store(false)
	}
}

// Closed reports whether ch is closed. A nil channel never is.
func Closed(ch <-chan struct{}) bool {
	select {
	case <-ch:
		return true
	default:
		return false
	}
}
