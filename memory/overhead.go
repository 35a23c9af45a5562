package memory

// overhead is what a lease holds beyond its request's bytes. No scope's limit
// counts it, but the pool's does.
type overhead struct {
	loose int64 // comes from memory that is promised to nobody
	own   int64 // comes out of the guarantees of the scopes above the request
}

// setOverheadLocked reports false, and changes nothing, if that would eat into the
// guarantee of another scope, or of any unless spend is set. Like all here, it needs
// tree.mu and lockAll.
func (l *lease) setOverheadLocked(total int64, spend bool) bool {
	t, old := &l.parent.pool.tree, l.overhead
	more := max(0, total) - old.loose - old.own
	if more <= 0 {
		own := max(0, old.own+more)
		l.moveOverheadLocked(overhead{max(0, total) - own, own})
		return true
	}
	options := []overhead{{old.loose + more, old.own}, {old.loose, old.own + more}}
	if !spend {
		options = options[:1]
	}
	bound := max(t.root.limit.Load(), t.root.used.Load())
	for _, o := range options {
		if l.moveOverheadLocked(o); t.root.used.Load() <= bound {
			return true
		}
	}
	l.moveOverheadLocked(old)
	return false
}

func (l *lease) moveOverheadLocked(to overhead) {
	t := &l.parent.pool.tree
	own := to.own - l.overhead.own
	total := own + to.loose - l.overhead.loose
	for sc := l.parent; own != 0 && sc.parent != nil; sc = sc.parent {
		before := sc.claim()
		sc.spent += own
		sc.guarantee = max(0, sc.promised-sc.spent)
		sc.parent.add(sc.claim()-before, 0)
	}
	t.root.add(total, 0)
	t.overhead += total
	l.overhead = to
}

// recount brings the overhead up to date with a lease that is more bytes larger
// than it is, and reports whether that is allowed.
func (l *lease) recount(more int64) (ok bool) {
	l.parent.pool.tree.exactly(func() {
		ok = l.setOverheadLocked(l.size()+more-l.request.limit.Load(), true)
		l.heap.top.noteDemandLocked()
	})
	return ok
}
