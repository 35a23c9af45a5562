package memory

import (
	"slices"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/internal/timeline"
)

// record is the state behind a Buffer. It is used again and again, but always
// by one stream, so that even a stale Buffer knows which lock to take.
type record struct {
	stream *Stream

	// Guarded by stream.mu. While the record has a pin, heap, block
	// and view stay as they are and may be read without it.
	generation uint64 // rises by two at Free, leaving room for isSlice
	live       bool   // written under the lock of its block's cache too
	readOnly   bool
	lingering  lingering
	sample     sample
	heap       *heap
	block      *block
	view       *view // if set, block is the first of its parts
	size       int64
	own        counts // on the buffer's own stream
	others     []use
	pins       *pin
	tab        *tab    // of its scope, if it has one
	prev, next *record // in the tab while it is live; next also chains the spares
}

// counts are a stream's stamps of its last write, and its last access of any kind.
type counts struct{ write, access uint64 }

type use struct {
	line *timeline.Timeline
	counts
}

// issueLocked makes a buffer of a Used block in c. It needs the locks of c and s.
func (h *heap) issueLocked(s *Stream, c *cache, b *block, v *view, size int64) (_ Buffer, checkPeak bool) {
	if s.spare == nil {
		s.restock()
	}
	r := s.spare
	s.spare = r.next
	r.live, r.sample, r.heap, r.block, r.size = true, sample{}, h, b, size
	if h.tracked && s.sampler.due(size) {
		r.sample = s.sampler.take(size, h.pool.config.Tracking)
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
		h, c = h.top, &s.cache
	}
	if h.recorder != nil {
		h.recorder.allocated(r)
	} else {
		checkPeak = !c.credit.covers(size) && h.chargeLocked(c, size)
	}
	return Buffer{record: r, generation: r.generation, addr: addr, size: size}, checkPeak
}

// restock makes records side by side, so that two streams seldom share a cache line.
func (s *Stream) restock() {
	records := make([]record, 31) // fills a size class of the Go heap
	for i := range records {
		records[i].stream, records[i].next, s.spare = s, s.spare, &records[i]
	}
}

func (r *record) addr() device.Addr {
	if v := r.view; v != nil {
		return device.Addr(v.addr) + device.Addr(v.offset)
	}
	return device.Addr(r.block.Addr)
}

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
	if r.heap.supply.kind != mainMemory || r.stream.retired {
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
		r.heap.endLoanLocked(r.block, *all)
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
		c.arena.Hold(b, tenant{stamps: stamps})
	case c.buffers > 0:
		c.arena.Release(b, count)
	default: // between jobs, start afresh, so that the same job gets the same places
		c.arena.Free(b, count)
		c.arena.Settle()
	}
}

// takeStamps returns all the work that may touch the buffer, and forgets it.
func (r *record) takeStamps() *timeline.Stamps {
	own := r.stream.now()
	if r.heap == r.stream.pool.staging {
		own.Count = r.own.access // users never see it, so all its work is declared
	}
	stamps := make(timeline.Stamps, 0, 1+len(r.others)).With(own)
	for _, u := range r.others {
		stamps = stamps.With(timeline.Stamp{Line: u.line, Count: u.access})
	}
	clear(r.others)
	r.others = r.others[:0]
	return &stamps
}

// forgetFollowed drops the uses that a new stamp on line will stand for.
func (r *record) forgetFollowed(line *timeline.Timeline) {
	r.others = slices.DeleteFunc(r.others, func(u use) bool {
		return line.Follows(timeline.Stamp{Line: u.line, Count: u.access})
	})
}

// withEarlier adds to set the work that an access must come after.
func (r *record) withEarlier(set timeline.Stamps, m mode) timeline.Stamps {
	set = set.With(r.own.conflicting(r.stream.line, m))
	for _, u := range r.others {
		set = set.With(u.conflicting(u.line, m))
	}
	return set
}

func (c counts) conflicting(line *timeline.Timeline, m mode) timeline.Stamp {
	if m == write {
		return timeline.Stamp{Line: line, Count: c.access}
	}
	return timeline.Stamp{Line: line, Count: c.write}
}

// stamp notes an access that has just been queued on line.
func (r *record) stamp(line *timeline.Timeline, m mode) {
	if m == write {
		r.forgetFollowed(line)
	}
	c := r.countsOn(line)
	c.access = line.Now()
	if m == write {
		c.write = c.access
	}
}

func (r *record) countsOn(line *timeline.Timeline) *counts {
	if line == r.stream.line {
		return &r.own
	}
	if i := slices.IndexFunc(r.others, func(u use) bool { return u.line == line }); i >= 0 {
		return &r.others[i].counts
	}
	// Weights are read by one short-lived stream after another.
	r.others = slices.DeleteFunc(r.others, func(u use) bool {
		return timeline.Stamp{Line: u.line, Count: u.access}.Passed()
	})
	r.others = append(r.others, use{line: line})
	return &r.others[len(r.others)-1].counts
}
