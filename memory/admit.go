package memory

import (
	"cmp"
	"context"
	"fmt"
)

// Admit makes a request directly in the pool; see [Scope.Admit].
func (p *Pool) Admit(ctx context.Context, bytes int64) (*Scope, error) {
	return p.root().Admit(ctx, bytes)
}

// TryAdmit is Admit without the wait; see [Scope.TryAdmit].
func (p *Pool) TryAdmit(bytes int64) (*Scope, error) { return p.root().TryAdmit(bytes) }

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
		return nil, sc.failed(err)
	}
	select {
	case <-w.done:
		return w.request, sc.failed(w.err)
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
// passes nobody whom Admit would not pass, except a caller whose first try is still to come.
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
	p.device.settle()
	err := sc.admissibleLocked(bytes)
	if err == nil && p.tree.behindLocked(sc, bytes, lastTicket) != nil {
		err = p.device.newOOM(CauseQueue, bytes)
	}
	still := p.tree.standstillLocked()
	p.tree.mu.Unlock()
	if err != nil {
		return nil, sc.failed(err)
	}
	request, _, err := sc.grant(bytes, new(refusal), false)
	if err != nil && still != (standstill{}) {
		p.tree.mu.Lock()
		err = cmp.Or(p.tree.hopelessLocked(&still, bytes, err), err)
		p.tree.mu.Unlock()
	}
	if err == nil && request.ownsLease() {
		p.device.pruneViews(0)
	}
	return request, sc.failed(err)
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
	root, supply := sc.pool.tree.root, sc.heap.supply
	if most := supply.limit - supply.padding; bytes > most {
		return root.tooLarge(bytes, max(0, most))
	}
	if sc.heap.lease != nil {
		return sc.impossibleLocked(bytes, 0)
	}
	if err := sc.impossibleLocked(bytes, supply.blockSize(bytes)-bytes); err != nil {
		return err
	}
	return sc.besideResidentsLocked(bytes)
}

// grant makes a request if there is room now, whoever waits. If there is none, it
// also returns the scope that lacks it. The caller keeps the pool from closing.
func (sc *Scope) grant(bytes int64, known *refusal, queued bool) (request, full *Scope, err error) {
	b := bid{parent: sc, asker: sc, to: bytes, known: known, queued: queued}
	h := sc.heap
	if h.lease == nil {
		b.lease = sc.newLease()
		h = b.lease.heap
	}
	b.commitLocked = func() {
		request = sc.adoptLocked("", bytes, h)
		request.admitted = true
		request.countLocked(1, bytes)
		if b.lease != nil {
			b.lease.request = request
		}
	}
	if full, err = b.place(); err != nil && b.lease != nil {
		b.lease.end()
	}
	return request, full, err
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
