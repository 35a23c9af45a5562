package memory

import "sync/atomic"

// quota is a scope's account of device memory. It takes no lock, so that a hit
// in a scope is a hit like any other.
//
// A scope passes on to its parent only what goes past its guarantee, which the
// parent counts from the start. A request passes on nothing, since all its bytes
// are guaranteed. The allocated bytes are split over two counters in such a way
// that an allocation usually writes one at each level.
type quota struct {
	limit atomic.Int64
	// guarantee is what was promised, less what the overhead of the scope's requests
	// has spent of it. They change under tree.mu and lockAll.
	guarantee, promised, spent int64
	peak                       atomic.Int64
	_                          [88]byte

	used atomic.Int64 // what counts against limit
	rest atomic.Int64 // allocated, less used
	_    [112]byte
}

// allocated reads until the two counters belong together.
func (q *quota) allocated() int64 {
	for tries := 0; ; tries++ {
		used, rest := q.used.Load(), q.rest.Load()
		if q.used.Load() == used || tries == 8 {
			return max(0, used+rest)
		}
	}
}

// passOn returns how much of a change that brought used to total the parent sees.
func (sc *Scope) passOn(change, total int64) int64 {
	if sc.admitted {
		return 0
	}
	return max(sc.guarantee, total) - max(sc.guarantee, total-change)
}

// counts reports whether the scope keeps a quota.
func (sc *Scope) counts() bool { return sc.parent != nil || sc.pool.tree.guarded }

// refuser returns the first scope, from sc up, whose limit has no room for more.
// Like add, it needs tree.mu or the lock of some cache.
func (sc *Scope) refuser(more int64) *Scope {
	for ; sc != nil && more > 0 && sc.counts(); sc = sc.parent {
		total := sc.used.Load() + more
		if total > sc.limit.Load() {
			return sc
		}
		more = sc.passOn(more, total)
	}
	return nil
}

// add changes the accounts from sc up, whatever their limits. It returns the
// first scope that is then over its limit, and whether any is over its peak.
func (sc *Scope) add(used, allocated int64) (over *Scope, peaked bool) {
	for ; sc != nil && sc.counts(); sc = sc.parent {
		rest := allocated - used
		if sc.parent == nil { // the heap has the root's figures
			rest, allocated = 0, 0
		}
		// Whichever falls goes first, so that no reader sees too much.
		if rest < 0 {
			sc.rest.Add(rest)
		}
		if used != 0 {
			total := sc.used.Add(used)
			if used > 0 && over == nil && total > sc.limit.Load() {
				over = sc
			}
			used = sc.passOn(used, total)
		}
		if rest > 0 {
			sc.rest.Add(rest)
		}
		peaked = peaked || allocated > 0 && sc.used.Load()+sc.rest.Load() > sc.peak.Load()
	}
	return over, peaked
}

// tryAdd is add within the limits. It returns the scope that refuses, if any.
func (sc *Scope) tryAdd(used, allocated int64) (full *Scope, peaked bool) {
	// Looking first keeps a hopeless request from getting in the way of others.
	if full := sc.refuser(used); full != nil {
		return full, false
	}
	if full, peaked = sc.add(used, allocated); full != nil {
		sc.add(-used, -allocated)
	}
	return full, peaked
}

// chargeLocked needs lockAll, and so is exact.
func (sc *Scope) chargeLocked(used, allocated int64) *Scope {
	full, peaked := sc.tryAdd(used, allocated)
	if full == nil && peaked {
		sc.raisePeaks()
	}
	return full
}

// raisePeaks reports whether any, from sc up, was passed.
func (sc *Scope) raisePeaks() (raised bool) {
	for ; sc.parent != nil; sc = sc.parent {
		if now := min(sc.allocated(), sc.limit.Load()); now > sc.peak.Load() {
			raise(&sc.peak, now)
			raised = true
		}
	}
	return raised
}

// claim returns what the scope counts for in its parent.
func (sc *Scope) claim() int64 {
	if sc.admitted {
		return sc.limit.Load()
	}
	return max(sc.guarantee, sc.used.Load())
}

// guardLocked makes the root start keeping its quota. It needs tree.mu and lockAll.
func (t *tree) guardLocked() {
	if t.guarded {
		return
	}
	h := t.root.heap
	used := h.allocated.now.Load() + t.overhead
	for child := range t.root.children {
		used += child.claim() - child.allocated()
	}
	t.root.used.Store(used)
	t.guarded = true
	h.pool.detour.Store(true)
}

// heldBackFrom returns the unused guarantees that sc has no share in.
func (t *tree) heldBackFrom(sc *Scope) int64 {
	if !sc.pool.detour.Load() {
		return 0
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.guarantors) > 0 {
		t.root.heap.settle()
	}
	return t.unusedLocked(sc)
}

func (t *tree) unusedLocked(sc *Scope) (bytes int64) {
	for other := range t.guarantors {
		if !sc.within(other) {
			bytes += max(0, other.guarantee-other.used.Load())
		}
	}
	return bytes
}

// impossibleLocked refuses bytes that would not fit in sc even if every buffer
// were freed and every request had ended.
// In the pool itself they take extra more.
func (sc *Scope) impossibleLocked(bytes, extra int64) error {
	var others int64
	for below, a := (*Scope)(nil), sc; a != nil; below, a = a, a.parent {
		if others += a.guaranteedLocked(below); a.parent == nil {
			others += extra
		}
		if most := a.limit.Load() - others; bytes > most {
			return a.tooLarge(bytes, max(0, most))
		}
		if a.admitted {
			break
		}
	}
	return nil
}

// guaranteedLocked sums the guarantees of all children but one.
func (sc *Scope) guaranteedLocked(except *Scope) (bytes int64) {
	for g := range sc.pool.tree.guarantors {
		top := g.parent // the nearest scope above g that is sc or has a guarantee
		for top != nil && top != sc && top.promised == 0 {
			top = top.parent
		}
		if top == sc && (except == nil || !g.within(except)) {
			bytes += g.promised
		}
	}
	return bytes
}
