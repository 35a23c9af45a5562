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
		return p.diagnose(sc.enlarge(old, bytes))
	}
	return p.diagnose(sc.reduce(bytes))
}

func (sc *Scope) enlarge(from, to int64) error {
	t := &sc.pool.tree
	t.mu.Lock()
	err := sc.parent.admissibleLocked(to)
	t.mu.Unlock()
	if err != nil {
		return err
	}
	if _, err := sc.parent.setAside(sc.heap, from, to); err != nil {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	sc.parent.underWay -= to - from
	if err := sc.usable(); err != nil {
		sc.parent.add(from-to, 0)
		t.wake()
		return err
	}
	sc.limit.Store(to)
	sc.countLocked(0, to-from)
	return nil
}

func (sc *Scope) reduce(to int64) error {
	t, h := &sc.pool.tree, sc.heap
	t.mu.Lock()
	h.lockAll() // so that no allocation slips in between
	from, err := sc.limit.Load(), sc.usable()
	if used := sc.used.Load(); err == nil && used > to {
		oom := h.newOOM(CauseQuota, to)
		oom.Scope, oom.ScopeLimit, oom.ScopeCharged = sc.name, to, used
		err = oom
	} else if err == nil {
		sc.limit.Store(to)
		sc.parent.add(to-from, 0)
		sc.countLocked(0, to-from)
		t.wake()
	}
	h.unlockAll()
	t.mu.Unlock()
	if err != nil || !sc.ownsLease() {
		return err
	}
	_, keep, granular := sc.pool.leaseSize(to)
	if g := sc.pool.Granule(); !granular && g > 0 && h.lease.granules() > 0 {
		keep = place.RoundUp(keep, g)
	}
	t.addOverhead(h.lease, from-to-h.lease.shrink(keep), true)
	h.top.freed.raise()
	return nil
}
