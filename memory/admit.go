package memory

import (
	"context"
	"fmt"

	"github.com/sluice/sluice/internal/place"
)

// Admit makes a request directly in the pool; see [Scope.Admit].
func (p *Pool) Admit(ctx context.Context, bytes int64) (*Scope, error) {
	return p.tree.root.Admit(ctx, bytes)
}

// TryAdmit is Admit without the wait; see [Scope.TryAdmit].
func (p *Pool) TryAdmit(bytes int64) (*Scope, error) { return p.tree.root.TryAdmit(bytes) }

// Admit waits its turn, and returns a request: a child scope that may have bytes
// of device memory allocated at once, and that owns that much, and some headroom,
// until it is closed. docs/serving.md says how buffers are charged against it.
//
// Requests are admitted in order. One passes another only if it needs nothing
// that the other waits for: the other is held up by its own scope's limit, or this
// one lies within a guarantee. One that could never fit is [ErrTooLarge] at once.
//
// Within a request, Admit sets aside some of that request's bytes, and never waits.
func (sc *Scope) Admit(ctx context.Context, bytes int64) (*Scope, error) {
	if err := join(sc.checkAdmit(bytes), checkContext(ctx)); err != nil {
		return nil, err
	}
	if sc.heap.lease != nil {
		return sc.TryAdmit(bytes)
	}
	w, err := sc.enqueue(bytes)
	if err != nil {
		return nil, err
	}
	select {
	case <-w.done:
		return w.request, sc.pool.diagnose(w.err)
	case <-ctx.Done():
		err = ctx.Err()
	case <-sc.pool.stop:
		err = errPoolClosed
	case <-sc.pool.health.Lost():
		err = sc.pool.health.Err()
	}
	w.withdraw()
	return nil, err
}

// TryAdmit is Admit that fails with an [*OOMError] where that would wait. It
// passes nobody whom Admit would not pass.
func (sc *Scope) TryAdmit(bytes int64) (*Scope, error) {
	if err := sc.checkAdmit(bytes); err != nil {
		return nil, err
	}
	p := sc.pool
	if err := p.beginCall(); err != nil {
		return nil, err
	}
	defer p.calls.Done()
	p.tree.mu.Lock()
	err := sc.admissibleLocked(bytes)
	if err == nil && p.tree.behindLocked(sc, bytes, lastTicket) != nil {
		err = p.device.newOOM(CauseQueue, bytes)
	}
	p.tree.mu.Unlock()
	if err != nil {
		return nil, p.diagnose(err)
	}
	request, _, err := sc.grant(bytes)
	if err == nil && request.ownsLease() {
		p.device.pruneViews(0)
	}
	return request, p.diagnose(err)
}

func (sc *Scope) checkAdmit(bytes int64) error {
	if sc == nil || sc.pool == nil {
		return errNoScope
	}
	if bytes <= 0 {
		return fmt.Errorf("%w: size %d is not positive", ErrInvalid, bytes)
	}
	return nil
}

// admissibleLocked refuses what no wait would change.
func (sc *Scope) admissibleLocked(bytes int64) error {
	if err := sc.usable(); err != nil {
		return err
	}
	supply := sc.heap.supply
	if most := supply.limit - supply.padding; bytes > most {
		return sc.pool.tree.root.tooLarge(bytes, max(0, most))
	}
	return sc.impossibleLocked(bytes)
}

// grant makes a request if there is room now, whoever waits. If there is none, it
// also returns the scope that lacks it. The caller keeps the pool from closing.
func (sc *Scope) grant(bytes int64) (request, full *Scope, err error) {
	t := &sc.pool.tree
	h := sc.heap
	if h.lease == nil {
		h = sc.pool.newLease().heap
	}
	if full, err = sc.setAside(h, 0, bytes); err != nil {
		return nil, full, err
	}

	t.mu.Lock()
	sc.underWay -= bytes
	if err = sc.usable(); err == nil {
		request = sc.adoptLocked("", bytes, h)
		request.admitted = true
		request.countLocked(1, bytes)
	} else {
		sc.add(-bytes, 0)
		t.wake()
	}
	t.mu.Unlock()
	if err != nil && h != sc.heap {
		h.lease.end()
	}
	return request, nil, err
}

// setAside charges sc for a child in h that goes from one size to a larger, and
// brings the child's lease, if it has its own, up to that. With no error, the
// difference is left underWay.
func (sc *Scope) setAside(h *heap, from, to int64) (full *Scope, err error) {
	t := &sc.pool.tree
	t.mu.Lock()
	// Headroom is not worth a wait that no request's end would cut short, nor
	// should the lack of it break a guarantee.
	frugal := t.root.traffic.requests <= min(from, 1) || sc.reachLocked(to-from) != t.root
	if full = sc.charge(to-from, 0); full == nil {
		sc.underWay += to - from
	}
	t.mu.Unlock()
	if full != nil {
		return full, full.overQuota(to - from)
	}
	if h == sc.heap {
		return nil, nil
	}

	least, roomy, granular := sc.pool.leaseSize(to)
	if err = h.lease.growTo(sc, roomy, to-from, granular, false); isOOM(err) && frugal {
		err = h.lease.growTo(sc, least, to-from, granular, true)
	}
	if err == nil {
		return nil, nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	sc.underWay -= to - from
	sc.add(from-to, 0)
	return t.root, err
}

// reachLocked returns the highest scope in which bytes more in sc would count.
func (sc *Scope) reachLocked(bytes int64) *Scope {
	for ; sc.parent != nil; sc = sc.parent {
		if bytes = sc.passOn(bytes, sc.used.Load()+bytes); bytes == 0 {
			break
		}
	}
	return sc
}

// growTo brings the lease to size or leaves it as it was. The root has been
// charged for bytes more already.
func (l *lease) growTo(sc *Scope, size, bytes int64, granular, force bool) error {
	t, before := &sc.pool.tree, l.size()
	need := max(0, size-before)
	if granular { // what a small request had is no use for views
		need = max(0, size-l.granules())
	}
	if !t.addOverhead(l, need-bytes, force || need <= bytes) {
		return t.root.overQuota(bytes)
	}
	most := l.heap.supply.maxAlloc &^ (place.Page - 1)
	if granular || need <= l.heap.supply.maxAlloc || most == 0 {
		most = need
	}
	for left := need; left > 0; left -= most {
		if err := l.extend(sc, min(left, most), granular, 0); err != nil {
			if left < need {
				l.shrink(before)
			}
			t.addOverhead(l, bytes-need+l.size()-before, true)
			return err
		}
	}
	return nil
}

// granules returns how much of the lease is whole handles.
func (l *lease) granules() int64 {
	l.heap.lockAll()
	defer l.heap.unlockAll()
	return totalSize(l.heap.space.handles)
}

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
