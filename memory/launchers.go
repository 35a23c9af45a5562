package memory

import (
	"container/list"
	"sync"
)

// launchers orders the streams by the newest scope that there was at one of their Launches,
// so that a request which closes need not look at those that have had none since it began.
type launchers struct {
	mu     sync.Mutex
	recent list.List // of *launcher, the latest first
}

// launcher is a stream's entry. It is written under the locks of both the stream and the list.
type launcher struct {
	stream  *Stream
	scope   uint64
	element *list.Element
}

// noteLocked needs the stream's lock. It takes the list's only once for each new scope.
func (all *launchers) noteLocked(s *Stream) (newest uint64) {
	l, scopes := &s.launches.entry, &s.pool.scopes
	if newest = scopes.newest.Load(); l.scope == newest {
		return newest
	}
	all.mu.Lock()
	defer all.mu.Unlock()
	// It is read again, so that the list stays in order.
	l.stream, l.scope = s, scopes.newest.Load()
	if l.element == nil {
		l.element = all.recent.PushFront(l)
	} else {
		all.recent.MoveToFront(l.element)
	}
	return l.scope
}

// since returns the streams on which a Launch has begun or ended since a scope was made.
func (all *launchers) since(scope uint64) (streams []*Stream) {
	all.mu.Lock()
	defer all.mu.Unlock()
	for e := all.recent.Front(); e != nil; e = e.Next() {
		l, _ := e.Value.(*launcher)
		if l.scope < scope {
			break
		}
		streams = append(streams, l.stream)
	}
	return streams
}

// forget is for a stream whose work has all run.
func (all *launchers) forget(s *Stream) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if l := &s.launches.entry; l.element != nil {
		all.recent.Remove(l.element)
	}
}
