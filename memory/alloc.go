package memory

import (
	"fmt"

	"github.com/sluice/sluice/internal/place"
)

// Alloc returns size bytes of device memory, not cleared, with s as the
// buffer's own stream. Work on s may use it at once, declared or not; work on
// other streams must declare it. A size below one is [ErrInvalid]. For lack of
// memory the error is [ErrTooLarge] or an [*OOMError].
func (p *Pool) Alloc(s *Stream, size int64) (Buffer, error) {
	// A pool that has a stream came from New.
	if p == nil || s == nil || s.pool != p || s.borrowed || size <= 0 || size > p.device.supply.largest || p.detour.Load() {
		return p.root().Alloc(s, size)
	}
	// What follows is Scope.Alloc without the scope, spelt out since every call shows in a hit.
	h := p.device
	var r place.Request
	if h.space != nil { // request is too long to be inlined
		r = place.VirtualRequest(h.supply.blockSize(size))
	} else {
		r = h.request(size)
	}
	s.mu.Lock()
	if !s.closed && !s.stuck && !p.tree.guarded && !h.mustGather(&s.cache, size) {
		var v *view
		b := s.cache.arena.Alloc(r)
		if b == nil {
			b, v = h.secondChanceLocked(&s.cache, r)
		}
		if b != nil {
			buf, check := h.issueLocked(s, &s.cache, b, v, size)
			s.mu.Unlock()
			if check {
				h.checkPeak(nil)
			}
			return buf, nil
		}
	}
	s.mu.Unlock()
	return p.tree.root.allocSlowly(h, s, size)
}

// Alloc is [Pool.Alloc] for a buffer that counts against the scope and is freed
// with it. Past a limit, the error matches [ErrQuota].
func (sc *Scope) Alloc(s *Stream, size int64) (Buffer, error) {
	if sc == nil || sc.pool == nil {
		return Buffer{}, errNoScope
	}
	h, p := sc.heap, sc.pool
	if !h.accepts(s, size) {
		return Buffer{}, sc.failed(h.refuse(s, size))
	}
	var r place.Request
	switch { // request is too long to be inlined
	case h.lease != nil:
		r = place.TwoEnded(h.supply.blockSize(size))
	case h.space != nil:
		r = place.VirtualRequest(h.supply.blockSize(size))
	default:
		r = sc.request(h, size)
	}
	var t *tab
	c := &s.cache
	s.mu.Lock()
	if sc.parent != nil {
		if t, c = s.findTabLocked(sc), nil; t != nil {
			c = t.cache
		}
	}
	if c != nil && !s.closed && !s.stuck && h.tenure == nil && p.health.Err() == nil && !h.mustGather(c, size) {
		var v *view
		b := c.arena.Alloc(r)
		if b == nil {
			b, v = h.secondChanceLocked(c, r)
		}
		paid, checkScope := b != nil, false
		if paid && !s.cache.credit.coversIn(sc, size) {
			paid, checkScope = h.top.chargeScopeLocked(&s.cache, sc, size)
		}
		if paid {
			buf, check := h.issueLocked(s, c, b, v, size)
			t.add(buf.record)
			s.mu.Unlock()
			if check || checkScope {
				h.checkPeak(sc)
			}
			if s.borrowed {
				sc.keepIfCaptured(s, buf)
			}
			return buf, nil
		}
		if b != nil {
			h.putBackLocked(s, c, b, v)
		}
	}
	s.mu.Unlock()
	return sc.allocSlowly(h, s, size)
}

// secondChanceLocked is for the hits that a plain fit does not find.
func (h *heap) secondChanceLocked(c *cache, r place.Request) (*block, *view) {
	if len(c.views) > 0 && !r.Small() {
		if v := c.takeView(r.Size, h.space.vm.Granularity); v != nil {
			return v.parts[0], v
		}
	}
	if h.full.Load() {
		return c.arena.AllocInUse(r), nil
	}
	return nil, nil
}

// AllocHost is Alloc for host memory that the device can copy to and from
// without the host waiting; see [Buffer.Bytes]. It is pinned if the device can
// pin. No queued work still uses the memory that it returns.
func (p *Pool) AllocHost(s *Stream, size int64) (Buffer, error) {
	return p.root().AllocHost(s, size)
}

// AllocHost is [Pool.AllocHost] for a buffer that is freed with the scope. Only
// [Config.HostLimit] bounds it.
func (sc *Scope) AllocHost(s *Stream, size int64) (Buffer, error) {
	if sc == nil || sc.pool == nil {
		return Buffer{}, errNoScope
	}
	return sc.allocSlowly(sc.pool.host, s, size)
}

func (sc *Scope) allocSlowly(h *heap, s *Stream, size int64) (Buffer, error) {
	if !h.accepts(s, size) {
		return Buffer{}, sc.failed(h.refuse(s, size))
	}
	return sc.allocating(s, func(t *tab) (Buffer, error) {
		m := sc.newMiss(h, s, t, size)
		buf, err := m.alloc(sc.pool.config.AllocTimeout)
		if m.built {
			h.pruneViews(briefly)
		}
		return buf, err
	})
}

// allocating keeps the stream and the scope's lease in place while alloc runs.
func (sc *Scope) allocating(s *Stream, alloc func(*tab) (Buffer, error)) (Buffer, error) {
	if _, err := s.enter(); err != nil {
		return Buffer{}, err
	}
	defer s.exit()
	if l := sc.heap.lease; l != nil {
		l.enter()
		defer l.exit()
	}
	// Only now, since a lease that ends sees either its user or none that goes on.
	if err := sc.usable(); err != nil {
		return Buffer{}, err
	}
	t, err := sc.openTab(s)
	if err != nil {
		return Buffer{}, err
	}
	buf, err := alloc(t)
	if err == nil && sc.heap.tenure != nil {
		buf, err = sc.clearNew(s, buf)
	}
	if err == nil && s.borrowed {
		sc.keepIfCaptured(s, buf)
	}
	return buf, sc.failed(sc.pool.health.Note(err))
}

func (sc *Scope) request(h *heap, size int64) place.Request {
	if sc.shortLived {
		return h.request(size).ShortLived()
	}
	return h.request(size)
}

// accepts reports whether a request could ever succeed.
func (h *heap) accepts(s *Stream, size int64) bool {
	return s != nil && s.pool == h.pool && size > 0 && size <= h.supply.largest
}

// refuse explains why a request is bad whatever the heap holds.
func (h *heap) refuse(s *Stream, size int64) error {
	switch {
	case s == nil || s.pool == nil:
		return errNoStream
	case s.pool != h.pool:
		return fmt.Errorf("%w: the stream belongs to another pool", ErrInvalid)
	case size <= 0:
		return fmt.Errorf("%w: size %d is not positive", ErrInvalid, size)
	case h.pool.closed.Load():
		return errPoolClosed
	default:
		return h.pool.tree.root.tooLarge(size, max(0, h.supply.largest))
	}
}
