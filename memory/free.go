package memory

import (
	"github.com/sluice/sluice/internal/timeline"
)

// freeLocked ends the buffer. If it is pinned, its work may not be queued yet,
// so the last unpin gives the block back.
func (r *record) freeLocked() {
	r.generation += 2
	// The usual cases are spelt out, since the calls below would be a fifth of their cost.
	s, h := r.stream, r.heap
	if p := s.pool; r.pins == nil && r.view == nil && len(r.others) == 0 && !s.retired && p.device.recorder == nil {
		c := &s.cache
		if t := r.tab; t != nil {
			if c = t.cache; h == t.scope.heap && !h.mustGather(c, r.size) {
				t.remove(r)
				s.cache.credit.refundIn(t.scope, r.size)
				p.device.refundLocked(&s.cache, r.size)
				c.buffers--
				c.put(r.block, s.line.Now(), nil)
				r.live, r.block, r.tab, r.next, s.spare = false, nil, nil, s.spare, r
				h.freed.raise()
				return
			}
		} else if h == p.device && c.buffers > 1 && !h.mustGather(c, r.size) {
			if p.tree.guarded {
				c.credit.refundIn(p.tree.root, r.size)
			}
			h.refundLocked(c, r.size)
			c.buffers--
			c.arena.Release(r.block, s.line.Now())
			r.live, r.block, r.next, s.spare = false, nil, s.spare, r
			h.freed.raise()
			return
		}
	}
	c := r.lockCache()
	r.live = false
	r.leaveScopeLocked()
	switch h := h.top; {
	case h.recorder != nil:
		h.recorder.freed(r)
	case c.line == nil:
		h.refundLocked(&h.common, r.size)
	default:
		h.refundLocked(&s.cache, r.size)
	}
	c.buffers--
	if r.pins == nil {
		r.recycleLocked(c)
	} else {
		r.lingerLocked()
	}
	r.unlockCache(c)
}

// lockCache returns the cache that has the block. Its stream's is locked already.
func (r *record) lockCache() *cache {
	if r.heap.supply.kind != KindDevice || r.stream.retired {
		r.heap.common.mu.Lock()
		return &r.heap.common
	}
	if r.heap.lease != nil {
		return r.tab.cache
	}
	return &r.stream.cache
}

func (r *record) unlockCache(c *cache) {
	if c.line == nil {
		c.mu.Unlock()
	}
}

// recycleLocked gives the block back to c and the record to its stream.
func (r *record) recycleLocked(c *cache) {
	if len(r.others) > 0 && c.line != nil {
		r.forgetFollowed(c.line)
	}
	// The own stream's count is read last, so that it covers the waits that
	// forgetFollowed relied on, and any work that was queued undeclared.
	var own timeline.Stamp
	var all *timeline.Stamps
	if len(r.others) == 0 && c.line != nil {
		own = timeline.Stamp{Line: c.line, Count: c.line.Now()}
	} else {
		all = r.takeStamps()
	}
	switch {
	case r.heap.loans != nil:
		r.heap.endLoanLocked(r, *all)
		r.readOnly = false
	case r.view == nil:
		c.put(r.block, own.Count, all)
	default:
		r.view.vacate(c, r.heap.space, own, all)
		r.view = nil
	}
	if r.heap.mustGather(c, r.size) {
		r.heap.gatherer.Store(nil)
	}
	if r.lingering != uncounted {
		r.lingerLocked()
	}
	r.block, r.tab, r.next, r.stream.spare = nil, nil, r.stream.spare, r
	r.heap.freed.raise()
}

// put makes a block Held if there are stamps, and else Free as of count.
func (c *cache) put(b *block, count uint64, stamps *timeline.Stamps) {
	switch {
	case stamps != nil:
		c.arena.Hold(b, occupant{stamps: stamps})
	case c.buffers > 0:
		c.arena.Release(b, count)
	default: // between jobs, start afresh, so that the same job gets the same places
		c.arena.Free(b, count)
		c.arena.Settle()
	}
}
