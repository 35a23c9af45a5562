package memory

import "slices"

// tab lists the live buffers that one scope has on one stream. It is guarded by
// the stream's lock.
type tab struct {
	scope  *Scope
	stream *Stream
	cache  *cache // the stream's, in the scope's heap
	first  *record
	closed bool
}

// findTabLocked returns nil if sc has not used the stream yet, or is closed.
func (s *Stream) findTabLocked(sc *Scope) *tab {
	if t := s.lastTab; t != nil && t.scope == sc {
		return t
	}
	s.lastTab = s.tabs[sc]
	return s.lastTab
}

// openTab finds or makes the tab for an entered stream. The root keeps none.
func (sc *Scope) openTab(s *Stream) (*tab, error) {
	if sc.parent == nil {
		return nil, nil
	}
	s.mu.Lock()
	t := s.findTabLocked(sc)
	s.mu.Unlock()
	if t != nil {
		return t, nil
	}
	t = &tab{scope: sc, stream: s, cache: &s.cache}
	if l := sc.heap.lease; l != nil {
		t.cache = l.cacheFor(s)
	}

	sc.pool.tree.mu.Lock()
	defer sc.pool.tree.mu.Unlock()
	if err := sc.usable(); err != nil {
		return nil, err
	}
	if len(sc.tabs) == cap(sc.tabs) { // a model outlives many streams
		sc.tabs = slices.DeleteFunc(sc.tabs, (*tab).spent)
		sc.tabs = slices.Grow(sc.tabs, len(sc.tabs))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if other := s.findTabLocked(sc); other != nil {
		return other, nil
	}
	if s.tabs == nil {
		s.tabs = make(map[*Scope]*tab)
	}
	s.tabs[sc], sc.tabs = t, append(sc.tabs, t)
	return t, nil
}

func (t *tab) spent() bool {
	t.stream.mu.Lock()
	defer t.stream.mu.Unlock()
	return t.stream.retired && t.first == nil
}

// add does nothing in the root.
func (t *tab) add(r *record) {
	if t == nil {
		return
	}
	r.tab, r.next = t, t.first
	if t.first != nil {
		t.first.prev = r
	}
	t.first = r
}

func (t *tab) remove(r *record) {
	if r.next != nil {
		r.next.prev = r.prev
	}
	if r.prev == nil {
		t.first = r.next
	} else {
		r.prev.next, r.prev = r.next, nil
	}
}

func (t *tab) close(closing *scopeClosing, left func(*record)) {
	s := t.stream
	capturing := s.borrowed && !t.scope.heldOutside && s.mayBeCapturing()
	s.mu.Lock()
	defer s.mu.Unlock()
	t.closed, s.lastTab = true, nil
	delete(s.tabs, t.scope)
	for t.first != nil {
		r := t.first
		left(r)
		closing.keepLocked(r)
		if t.scope.heldOutside {
			r.holdLocked(operation{holder: outsideOwner})
			s.pool.lends.Add(1)
		}
		if capturing {
			s.keepLocked(r)
		}
		r.freeLocked()
	}
	if !s.retired {
		s.cache.credit.turnTo(nil)
	}
}

// scope returns the one that the buffer came from.
func (r *record) scope() *Scope {
	if r.tab == nil {
		return r.stream.pool.tree.root
	}
	return r.tab.scope
}

// leaveScopeLocked takes a freed buffer off its scope's books.
func (r *record) leaveScopeLocked() {
	if r.tab != nil {
		r.tab.remove(r)
	}
	sc := r.scope()
	if r.heap.supply.kind == KindDevice {
		sc.add(-sc.charged(r.view, r.size), -r.size)
	} else {
		sc.addOther(r.heap.supply.kind, -r.size)
	}
}

// charged returns what a device buffer counts for against the scope's limit. A
// growable one that took its maximum at once pays for it, or no limit would hold.
func (sc *Scope) charged(v *view, size int64) int64 {
	if v != nil && len(v.handles) == 0 && sc.parent != nil {
		return v.max
	}
	return size
}

// addOther counts pinned memory or L3.
func (sc *Scope) addOther(k Kind, size int64) {
	for ; sc.parent != nil; sc = sc.parent {
		if k == KindHost {
			sc.host.Add(size)
		} else {
			sc.l3.Add(size)
		}
	}
}
