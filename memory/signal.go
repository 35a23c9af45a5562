package memory

import (
	"sync"
	"sync/atomic"
)

// signal wakes the goroutines that wait for some state to change. Raising it
// while nobody waits costs one load.
type signal struct {
	armed atomic.Bool
	mu    sync.Mutex
	ch    chan struct{}
}

// next returns a channel that the next raise closes. Take it before looking at
// the state, or under the state's lock.
func (s *signal) next() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ch == nil {
		s.ch = make(chan struct{})
		s.armed.Store(true)
	}
	return s.ch
}

func (s *signal) raise() {
	if s.armed.Load() {
		s.wake()
	}
}

func (s *signal) wake() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ch != nil {
		close(s.ch)
		s.ch = nil
		s.armed.Store(false)
	}
}
