package memory

import (
	"context"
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
func (p *Pool) AllocGrowable(s *Stream, size, maximum int64) (Buffer, error) {
	h := p.device
	switch {
	case !h.accepts(s, size):
		return Buffer{}, h.refuse(s, size)
	case maximum < size:
		return Buffer{}, fmt.Errorf("%w: a maximum of %d bytes is less than the size, %d", ErrInvalid, maximum, size)
	}
	if _, err := s.enter(); err != nil {
		return Buffer{}, err
	}
	defer s.exit()
	if h.space == nil || !h.space.views || maximum <= h.space.vm.Granularity {
		return h.allocMaximum(s, size, maximum, p.config.AllocTimeout)
	}
	if maximum > maxRange {
		return Buffer{}, fmt.Errorf("%s: %w: a maximum of %d bytes, where the most is %d", p.info.Spec(), ErrTooLarge, maximum, int64(maxRange))
	}

	b, err := h.allocView(s, size, maximum)
	if errors.Is(err, device.ErrOutOfMemory) {
		// There may be a hole for all of it, where whole handles or addresses lack.
		if whole, failure := h.allocMaximum(s, size, maximum, 0); !errors.Is(failure, device.ErrOutOfMemory) {
			return whole, failure
		}
	}
	return b, err
}

func (h *heap) allocView(s *Stream, size, maximum int64) (Buffer, error) {
	patience := h.pool.config.AllocTimeout
	busy := h.pruneViews(briefly)
	r, err := h.space.reserve(h.granules(maximum))
	if errors.Is(err, device.ErrOutOfMemory) { // freed buffers may still have the addresses
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		if err := busy.Wait(ctx); err != nil && ctx.Err() == nil {
			return Buffer{}, err
		}
		h.pruneViews(grace)
		r, err = h.space.reserve(h.granules(maximum))
	}
	if err != nil {
		return Buffer{}, err
	}
	m := h.newExtension(s, &view{span: span{addr: r.addr}, addresses: r.size, max: maximum}, size, size)
	b, err := m.issue(m.serve(patience))
	if err != nil {
		h.pool.report(h.runChores([]chore{inOrder(0, h.space.unreserve(r))}))
	}
	return b, err
}

func (h *heap) allocMaximum(s *Stream, size, maximum int64, patience time.Duration) (Buffer, error) {
	if !h.accepts(s, maximum) {
		return Buffer{}, h.refuse(s, maximum)
	}
	m := h.newMiss(s, maximum)
	m.plain = true
	b, err := m.serve(patience)
	if err != nil {
		return Buffer{}, err
	}
	m.size, m.view = size, &view{span: span{addr: b.Addr}, parts: []*block{b}, max: maximum}
	return m.issue(b, nil)
}

// granules returns how much must be mapped for a growable buffer of size.
func (h *heap) granules(size int64) int64 {
	return place.RoundUp(size+h.supply.padding, h.space.vm.Granularity)
}

// newExtension makes the miss that lets v hold size bytes, more of them new.
func (h *heap) newExtension(s *Stream, v *view, size, more int64) miss {
	m := h.newMiss(s, more)
	m.extends, m.request = v, place.Uniform(h.granules(size)-v.size)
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
	err := r.stream.keeping(func(operation) error {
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
		return r.grow(b, size)
	}, b)
	if err == nil {
		b.size = size
	}
	return b, err
}

// grow needs b, which is r's, to be kept.
func (r *record) grow(b Buffer, size int64) error {
	h, s, v := r.heap, r.stream, r.view
	v.growing.Lock()
	defer v.growing.Unlock()
	var stamp uint64
	if len(v.handles) > 0 && h.granules(size) > v.size {
		m := h.newExtension(s, v, size, size-r.size)
		part, err := m.serve(h.pool.config.AllocTimeout)
		if err != nil {
			return err
		}
		stamp = part.Stamp
	}

	s.cache.mu.Lock()
	// As in a new buffer, the last owner's work counts as a write.
	r.own = counts{write: max(r.own.write, stamp), access: max(r.own.access, stamp)}
	err, check := b.checkLocked(), false
	if err == nil && size > r.size {
		check = !s.cache.credit.covers(size-r.size) && h.chargeLocked(&s.cache, size-r.size)
		r.size = size
	}
	s.cache.mu.Unlock()
	if check {
		h.checkPeak()
	}
	return err
}
