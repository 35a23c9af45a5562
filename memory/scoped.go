package memory

import (
	"cmp"
	"math"
	"time"

	"github.com/sluice/sluice/internal/place"
	"github.com/sluice/sluice/internal/timeline"
)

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
	if c != nil && !s.closed && h.tenure == nil && p.health.Err() == nil && !h.mustGather(c, size) {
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
			return buf, nil
		}
		if b != nil {
			h.putBackLocked(s, c, b, v)
		}
	}
	s.mu.Unlock()
	return sc.allocSlowly(h, s, size)
}

// AllocHost is [Pool.AllocHost] for a buffer that is freed with the scope. Only
// [Config.HostLimit] bounds it.
func (sc *Scope) AllocHost(s *Stream, size int64) (Buffer, error) {
	if sc == nil || sc.pool == nil {
		return Buffer{}, errNoScope
	}
	h := sc.pool.host
	if !h.accepts(s, size) {
		return Buffer{}, sc.failed(h.refuse(s, size))
	}
	return sc.allocSlowly(h, s, size)
}

func (sc *Scope) allocSlowly(h *heap, s *Stream, size int64) (Buffer, error) {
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
	return buf, sc.failed(sc.pool.health.Note(err))
}

func (sc *Scope) request(h *heap, size int64) place.Request {
	if sc.shortLived {
		return h.request(size).ShortLived()
	}
	return h.request(size)
}

// newMiss begins a search in h. With no stream, it is for a lease.
func (sc *Scope) newMiss(h *heap, s *Stream, t *tab, size int64) miss {
	m := miss{heap: h, scope: sc, stream: s, tab: t, cache: &h.common, size: size, request: sc.request(h, size), refused: math.MaxInt64}
	if h == sc.pool.device {
		m.heldBack = sc.pool.tree.heldBackFrom(sc)
	}
	if s != nil && h.supply.kind != hostMemory {
		m.line = s.line
	}
	if h.lease != nil {
		m.cache = t.cache
	} else if s != nil && h.supply.kind == mainMemory {
		m.cache = &s.cache
	}
	return m
}

// alloc turns the miss into a buffer.
func (m *miss) alloc(patience time.Duration) (Buffer, error) {
	b, err := m.supplyScope(patience)
	if err != nil {
		return Buffer{}, err
	}
	return m.issue(b)
}

// supplyScope is serve within the scope's limits, for which a request may borrow.
func (m *miss) supplyScope(patience time.Duration) (*block, error) {
	if m.isCounted() {
		m.lockAll()
		full := m.scope.refuser(m.size)
		m.unlockAll()
		if full != nil {
			return nil, full.overQuota(m.size)
		}
	}
	if m.lease == nil {
		return m.serve(patience)
	}
	deadline := time.Now().Add(patience)
	b, err := m.serve(patience)
	if isOOM(err) {
		return m.serveOverdrawn(deadline, err)
	}
	return b, err
}

// isCounted reports whether some quota may count the miss.
func (m *miss) isCounted() bool {
	return m.supply.kind == mainMemory && (m.scope.parent != nil || m.pool.detour.Load())
}

// issue makes a buffer of b, unless the scope has closed or filled meanwhile.
func (m *miss) issue(b *block) (Buffer, error) {
	counted, common := m.isCounted(), m.cache == &m.common
	if counted {
		m.lockAll()
	} else if m.stream.mu.Lock(); common {
		m.common.mu.Lock()
	}
	var buf Buffer
	var check bool
	err := m.payLocked()
	if err == nil {
		m.stream.sampler.refresh()
		buf, check = m.issueLocked(m.stream, m.cache, b, m.view, m.size)
		m.tab.add(buf.record)
		if m.tracked && m.view != nil && m.view.max > 0 { // its size now says nothing of its weight later
			buf.record.sample = sample{site: m.stream.sampler.callSite()}
		}
	} else {
		m.putBackLocked(m.stream, m.cache, b, m.view)
	}
	if common {
		m.common.mu.Unlock()
	}
	if counted {
		m.unlockAll()
	} else {
		m.stream.mu.Unlock()
	}
	if check {
		m.checkPeak(nil)
	}
	return buf, err
}

func (m *miss) payLocked() error {
	if m.tab != nil && m.tab.closed {
		return cmp.Or(m.scope.usable(), errScopeClosed)
	}
	if m.supply.kind != mainMemory {
		m.scope.addOther(m.supply.kind, m.size)
		return nil
	}
	charged := m.scope.charged(m.view, m.size)
	if full := m.scope.chargeLocked(charged, m.size); full != nil {
		return full.overQuota(charged)
	}
	return nil
}

// putBackLocked frees a block that was taken for s but never issued.
func (h *heap) putBackLocked(s *Stream, c *cache, b *block, v *view) {
	var all *timeline.Stamps
	own := s.now()
	if c.line == nil {
		all = &timeline.Stamps{own}
	}
	if v == nil {
		c.put(b, own.Count, all)
	} else {
		v.vacate(c, h.space, own, all)
	}
	h.freed.raise()
}
