package memory

import (
	"errors"
	"fmt"
	"time"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/internal/place"
)

// AllocGrowable is Alloc for a buffer that [Buffer.Grow] can lengthen in place,
// up to maximum. With virtual memory it sets aside only addresses for that, and
// holds its size rounded up to the device's granule. Without, or with
// [Config.NoViews], it takes its maximum at once. Either way Allocated counts its size.
//
// It sets aside no more addresses than the pool's limit, and all pools together take at
// most half of the process's. Past that it takes its maximum at once, or is refused.
func (p *Pool) AllocGrowable(s *Stream, size, maximum int64) (Buffer, error) {
	return p.root().AllocGrowable(s, size, maximum)
}

// AllocGrowable is [Pool.AllocGrowable] in the scope. A buffer that takes its
// maximum at once counts for that against the scope's limit.
func (sc *Scope) AllocGrowable(s *Stream, size, maximum int64) (Buffer, error) {
	if sc == nil || sc.pool == nil {
		return Buffer{}, errNoScope
	}
	switch {
	case !sc.heap.accepts(s, size):
		return Buffer{}, sc.failed(sc.heap.refuse(s, size))
	case maximum < size:
		return Buffer{}, fmt.Errorf("%w: a maximum of %d bytes is less than the size, %d", ErrInvalid, maximum, size)
	}
	return sc.allocating(s, func(t *tab) (Buffer, error) { return sc.allocGrowable(s, t, size, maximum) })
}

func (sc *Scope) allocGrowable(s *Stream, t *tab, size, maximum int64) (Buffer, error) {
	p := sc.pool
	if p.Granule() == 0 || maximum <= p.Granule() {
		return sc.allocMaximum(s, t, size, maximum, p.config.AllocTimeout)
	}
	if maximum > maxRange {
		return Buffer{}, fmt.Errorf("%s: %w: a maximum of %d bytes, where the most is %d", p.info.Spec(), ErrTooLarge, maximum, int64(maxRange))
	}

	// A request that was admitted as one range has set the maximum aside there.
	if l := sc.heap.lease; l != nil && maximum <= l.size() && l.granules() == 0 {
		if whole, err := sc.allocMaximum(s, t, size, maximum, p.config.AllocTimeout); !isOOM(err) {
			return whole, err
		}
	}

	b, err := sc.allocView(s, t, size, maximum)
	if isMappingRefusal(err) && p.Granule() == 0 {
		return sc.allocMaximum(s, t, size, maximum, p.config.AllocTimeout)
	}
	if errors.Is(err, device.ErrOutOfMemory) {
		// There may be a hole for all of it, where whole handles or addresses lack.
		if whole, failure := sc.allocMaximum(s, t, size, maximum, 0); !errors.Is(failure, device.ErrOutOfMemory) {
			return whole, failure
		}
	}
	return b, err
}

func (sc *Scope) allocView(s *Stream, t *tab, size, maximum int64) (Buffer, error) {
	h, patience := sc.heap, sc.pool.config.AllocTimeout
	// It can never grow past the pool's limit, so more addresses would be wasted.
	r, err := h.reserveForView(h.granules(min(maximum, h.supply.largest)), patience)
	if errors.Is(err, device.ErrOutOfMemory) {
		oom := h.newOOM(CauseFull, size)
		oom.Refusal = fmt.Errorf("no addresses for its maximum of %d bytes: %w", maximum, err)
		return Buffer{}, oom
	} else if err != nil {
		return Buffer{}, err
	}
	m := sc.newExtension(s, t, &view{span: span{addr: r.addr}, addresses: r.size, max: maximum}, size, size)
	b, err := m.supplyScope(patience)
	if err != nil {
		h.pool.report(h.runChores([]chore{inOrder(0, h.space.letGo(m.extends))}))
		return Buffer{}, err
	}
	return m.issue(b)
}

func (sc *Scope) allocMaximum(s *Stream, t *tab, size, maximum int64, patience time.Duration) (Buffer, error) {
	if !sc.heap.accepts(s, maximum) {
		return Buffer{}, sc.heap.refuse(s, maximum)
	}
	m := sc.newMiss(sc.heap, s, t, maximum)
	m.plain = true
	b, err := m.supplyScope(patience)
	if err != nil {
		return Buffer{}, err
	}
	m.size, m.view = size, &view{span: span{addr: b.Addr}, parts: []*block{b}, max: maximum}
	return m.issue(b)
}

// Granule returns the unit in which growable buffers and requests take device
// memory, or zero if the pool cannot map memory as they need it.
func (p *Pool) Granule() int64 {
	if !p.made() {
		return 0
	}
	if s := p.device.space; p.device.growsVirtually() && s.views {
		return s.vm.Granularity
	}
	return 0
}

// granules returns how much must be mapped for a growable buffer of size.
func (h *heap) granules(size int64) int64 {
	return place.RoundUp(size+h.supply.padding, h.space.vm.Granularity)
}

// newExtension makes the miss that lets v hold size bytes, more of them new.
func (sc *Scope) newExtension(s *Stream, t *tab, v *view, size, more int64) miss {
	m := sc.newMiss(sc.heap, s, t, more)
	m.extends, m.request = v, place.Uniform(sc.heap.granules(size)-v.size)
	return m
}

// Grow returns the buffer lengthened to size, with the same address and bytes.
// It must come from [Pool.AllocGrowable], and its own stream must be open. Work
// may be pending on it. Earlier copies stay valid at their old size, and freeing
// any of them frees all.
//
// A size past the maximum matches both [ErrInvalid] and [ErrTooLarge]. With any
// error, Grow returns b as it was.
func (b Buffer) Grow(size int64) (Buffer, error) {
	r := b.record
	if r == nil {
		return b, errZeroBuffer
	}
	if err := b.check(); err != nil {
		return b, err
	}
	sc := b.Pool().tree.root
	err := r.stream.keeping(func(o operation) error {
		sc = r.scope()
		switch v := r.view; {
		case v == nil || v.max == 0 || b.generation&isSlice != 0:
			return fmt.Errorf("%w: Grow needs a whole buffer from AllocGrowable", ErrInvalid)
		case size < b.size:
			return fmt.Errorf("%w: a buffer of %d bytes cannot shrink to %d", ErrInvalid, b.size, size)
		case size > v.max:
			return fmt.Errorf("%w: %w: %d bytes, where the buffer's maximum is %d", ErrInvalid, ErrTooLarge, size, v.max)
		case size > r.heap.supply.largest:
			return r.heap.refuse(r.stream, size)
		}
		return r.grow(o, b, size)
	}, b)
	if err == nil {
		b.size = size
	}
	return b, sc.failed(err)
}

// grow needs b, which is r's, to be kept.
func (r *record) grow(o operation, b Buffer, size int64) error {
	h, s, v, sc := r.heap, r.stream, r.view, r.scope()
	v.growing.Lock()
	defer v.growing.Unlock()
	if len(v.handles) > 0 && h.granules(size) > v.size {
		if v.undoing.Load() > 0 {
			h.top.resume()
		}
		m := sc.newExtension(s, r.tab, v, size, size-r.size)
		part, err := m.supplyScope(h.pool.config.AllocTimeout)
		if err != nil {
			return err
		}
		s.mu.Lock()
		// As in a new buffer, the last owner's work counts as a write.
		r.own = counts{write: max(r.own.write, part.Stamp), access: max(r.own.access, part.Stamp)}
		s.mu.Unlock()
	}
	if h.tenure != nil {
		if err := sc.clear(o, b); err != nil {
			return err
		}
	}

	return r.lengthen(b, size)
}

// lengthen counts the buffer at a size that its memory already holds.
func (r *record) lengthen(b Buffer, size int64) error {
	h, s, sc := r.heap.top, r.stream, r.scope()
	s.mu.Lock()
	check, err := r.lengthenLocked(b, size, false)
	s.mu.Unlock()
	if errors.Is(err, errNoRoom) {
		h.lockAll()
		check, err = r.lengthenLocked(b, size, true)
		h.unlockAll()
	}
	if check {
		h.checkPeak(sc)
	}
	return err
}

// lengthenLocked believes a scope's refusal only if its counters are exact, as they
// are under lockAll. Otherwise that is errNoRoom.
func (r *record) lengthenLocked(b Buffer, size int64, exact bool) (checkPeak bool, err error) {
	more := size - r.size
	if err := b.checkLocked(); err != nil || more <= 0 {
		return false, err
	}
	h, c, sc := r.heap.top, &r.stream.cache, r.scope()
	switch used := sc.charged(r.view, size) - sc.charged(r.view, r.size); {
	case exact:
		if full := sc.chargeLocked(used, more); full != nil {
			return false, full.overQuota(more)
		}
	case used == 0: // it has paid for its maximum
		_, checkPeak = sc.add(0, more)
	case !c.credit.coversIn(sc, more):
		var paid bool
		if paid, checkPeak = h.chargeScopeLocked(c, sc, more); !paid {
			return false, errNoRoom
		}
	}
	if r.size = size; h.recorder != nil {
		h.recorder.grown(r, more)
		return checkPeak, nil
	}
	return !c.credit.covers(more) && h.chargeLocked(c, more) || checkPeak, nil
}
