package memory

import (
	"cmp"
	"time"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/internal/observe"
	"github.com/sluice/sluice/internal/timeline"
)

// alloc turns the miss into a buffer.
func (m *miss) alloc(patience time.Duration) (Buffer, error) {
	b, err := m.supplyScope(patience)
	if err != nil {
		return Buffer{}, err
	}
	return m.issue(b)
}

// supplyScope is serve within the scope's limits, for which a request may overdraw.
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
	return m.supply.kind == KindDevice && (m.scope.parent != nil || m.pool.detour.Load())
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
		m.stream.sampler.Refresh()
		buf, check = m.issueLocked(m.stream, m.cache, b, m.view, m.size)
		m.tab.add(buf.record)
		if m.tracked && m.view != nil && m.view.max > 0 { // its size now says nothing of its weight later
			buf.record.sample = m.stream.sampler.TakeCertain()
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
	if m.supply.kind != KindDevice {
		m.scope.addOther(m.supply.kind, m.size)
		return nil
	}
	charged := m.scope.charged(m.view, m.size)
	if full := m.scope.chargeLocked(charged, m.size); full != nil {
		return full.overQuota(charged)
	}
	return nil
}

// issueLocked makes a buffer of a Used block in c. It needs the locks of c and s.
func (h *heap) issueLocked(s *Stream, c *cache, b *block, v *view, size int64) (_ Buffer, checkPeak bool) {
	if s.spare == nil {
		s.restock()
	}
	r := s.spare
	s.spare = r.next
	r.live, r.sample, r.heap, r.block, r.size = true, observe.Sample{}, h, b, size
	if h.tracked && s.sampler.Due(size) {
		r.sample = s.sampleLocked(size)
	}
	// The last owner's work counts as a write, so other streams wait for it.
	r.own = counts{write: b.Stamp, access: b.Stamp}
	b.Data.record = r
	c.buffers++
	c.allocs++
	addr := device.Addr(b.Addr)
	if v != nil {
		r.view = v
		addr = r.addr()
	}
	if h.lease != nil {
		b.Touch()
		if v != nil {
			v.touch()
		}
		h, c = h.top, &s.cache
	}
	if h.recorder != nil {
		h.recorder.allocated(r)
	} else {
		checkPeak = !c.credit.covers(size) && h.chargeLocked(c, size)
	}
	return Buffer{record: r, generation: r.generation, addr: addr, size: size}, checkPeak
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
