package memory

import (
	"fmt"

	"github.com/sluice/sluice/internal/place"
)

// Resize changes the bytes of a request. It never waits, since requests that
// waited for more while they held some could wait for each other; and so that
// they can finish, it goes ahead of those that wait to be admitted.
//
// If more cannot be had now, or less is asked than the request uses, the error
// is an [*OOMError] and nothing changes. When it shrinks, the request gives back
// the surplus that no live buffer pins.
func (sc *Scope) Resize(bytes int64) error {
	if err := sc.checkAdmit(bytes); err != nil {
		return err
	}
	if !sc.admitted {
		return fmt.Errorf("%w: only a scope from Admit can be resized, and %q is not", ErrInvalid, sc.name)
	}
	p := sc.pool
	if err := p.beginCall(); err != nil {
		return err
	}
	defer p.calls.Done()
	sc.resizing.Lock()
	defer sc.resizing.Unlock()
	l := sc.heap.lease
	l.enter()
	defer l.exit()
	if err := sc.usable(); err != nil {
		return err
	}
	if old := sc.limit.Load(); bytes > old {
		return sc.failed(sc.enlarge(old, bytes))
	}
	return sc.failed(sc.reduce(bytes))
}

func (sc *Scope) enlarge(from, to int64) error {
	t := &sc.pool.tree
	t.mu.Lock()
	err := sc.parent.admissibleLocked(to)
	t.mu.Unlock()
	if err != nil {
		return err
	}
	b := bid{parent: sc.parent, asker: sc, from: from, to: to, known: new(refusal), commitLocked: func() {
		sc.limit.Store(to)
		sc.countLocked(0, to-from)
	}}
	if sc.ownsLease() {
		b.lease = sc.heap.lease
	}
	_, err = b.place()
	return err
}

func (sc *Scope) reduce(to int64) (err error) {
	t, l := &sc.pool.tree, sc.heap.lease
	t.exactly(func() {
		from, used := sc.limit.Load(), sc.used.Load()
		if err = sc.usable(); err == nil && used > to {
			oom := sc.heap.newOOM(CauseQuota, to)
			oom.Scope, oom.ScopeLimit, oom.ScopeCharged = sc.name, to, used
			err = oom
		} else if err == nil {
			sc.limit.Store(to)
			sc.parent.add(to-from, 0)
			sc.countLocked(0, to-from)
			if sc.ownsLease() { // the bytes stay counted until they have gone back
				l.moveOverheadLocked(overhead{l.overhead.loose, l.overhead.own + from - to})
			}
			t.wake()
		}
	})
	if err != nil || !sc.ownsLease() {
		return err
	}
	g := sc.pool.Granule()
	roomy, _, _ := sc.pool.termsFor(to, g)
	if !roomy.granular && g > 0 && l.granules() > 0 {
		roomy.size = place.RoundUp(roomy.size, g)
	}
	l.shrink(roomy.size)
	l.recount(0)
	t.wake()
	return nil
}
