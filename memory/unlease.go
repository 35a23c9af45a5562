package memory

import (
	"cmp"
	"slices"

	"github.com/sluice/sluice/internal/place"
	"github.com/sluice/sluice/internal/timeline"
)

// end gives the lease back to main memory, with the stamps of its work on what it used.
// Its scopes are closed and their buffers freed, but a Launch or a consumer may still pin one.
func (l *lease) end() {
	l.ending.Store(true)
	if l.tryEnd() {
		return
	}
	l.heap.pool.calls.Go(func() {
		for freed := l.heap.freed.next(); !l.tryEnd(); freed = l.heap.freed.next() {
			<-freed
		}
	})
}

func (l *lease) tryEnd() bool {
	h, main := l.heap, l.heap.top
	if l.users.Load() > 0 {
		return false
	}
	if len(h.usedRecords()) > 0 {
		if h.lent.Load() > 0 { // which may last, so the rest goes back now
			l.outlived.Store(true)
			l.shrink(0)
			h.pool.tree.exactly(func() { l.setOverheadLocked(min(l.size(), l.overhead.loose+l.overhead.own), true) })
		}
		return false
	}
	main.lockAll()
	if _, ok := main.leases[l]; !ok { // it never got any memory
		main.unlockAll()
		return true
	}
	var stamps timeline.Stamps
	for b := range h.unusedLocked {
		for st := range h.stampsLocked(b) {
			stamps = stamps.With(st)
		}
	}
	l.surrenderViewsLocked(func(*view) bool { return true })
	for _, c := range l.chunks {
		if len(stamps) > 0 {
			l.punchUntouchedLocked(c)
		}
		l.returnLocked(c, stamps)
	}
	l.chunks = nil
	if h.space != nil {
		h.supply.mappings.promised.Add(-int64(len(h.space.handles)))
	}
	l.countLocked(-l.size())
	delete(main.leases, l)
	main.unlockAll()

	h.pool.tree.exactly(func() { l.moveOverheadLocked(overhead{}) })
	main.relieved()
	main.freed.raise()
	return true
}

func (l *lease) returnLocked(c *chunk, stamps timeline.Stamps) {
	main := l.heap.top
	stamps = slices.Clone(stamps).Union(c.past)
	if c.view != nil {
		c.view.parts = c.parts
		c.view.vacate(&main.common, main.space, timeline.Stamp{}, &stamps)
		return
	}
	for _, part := range c.parts {
		main.common.put(part, 0, &stamps)
	}
}

// surrenderViewsLocked leaves some of the lease's idle views to main memory, to
// be unmapped when their work has run, or before one of their handles goes.
func (l *lease) surrenderViewsLocked(which func(*view) bool) {
	s, main := l.heap.space, l.heap.top.space
	if s == nil {
		return
	}
	s.mu.Lock()
	views := slices.Clone(s.spent)
	s.spent = slices.DeleteFunc(s.spent, which)
	s.mu.Unlock()
	for _, c := range l.heap.caches {
		views = append(views, c.views...)
	}
	views = slices.DeleteFunc(views, func(v *view) bool { return len(v.parts) > 0 || !which(v) })
	for _, v := range views {
		s.forgetViewLocked(v)
		for i, h := range v.handles {
			v.handles[i], h.origin.views = h.origin, append(h.origin.views, v)
		}
	}
	main.mu.Lock()
	defer main.mu.Unlock()
	main.spent = append(main.spent, views...)
}

// shrink gives back idle memory, from the smallest chunk on, until keep bytes are
// left or there is no more.
func (l *lease) shrink(keep int64) {
	h := l.heap
	h.lockAll()
	defer h.unlockAll()
	slices.SortStableFunc(l.chunks, func(a, b *chunk) int { return cmp.Compare(a.segment.Size, b.segment.Size) })
	for _, c := range l.chunks {
		unit := l.unitOf(c)
		for _, idle := range c.idleRanges() {
			// The top goes, so that what stays lies next to the large buffers.
			base := c.segment.Addr
			end := int64(idle.end()-base) &^ (unit - 1)
			size := min(end-place.RoundUp(int64(idle.addr-base), unit), (l.size()-keep)&^(unit-1))
			if size > 0 {
				l.punchLocked(c, idle.run, span{base + uint64(end-size), size})
			}
		}
	}
	l.chunks = slices.DeleteFunc(l.chunks, func(c *chunk) bool {
		if len(c.parts) == 0 {
			h.blocks.Remove(c.segment)
			l.returnLocked(c, nil)
		}
		return len(c.parts) == 0
	})
	l.overdraft.Store(min(l.overdraft.Load(), max(0, l.size()-keep)))
	h.top.relieved()
	h.top.freed.raise()
}

// unitOf returns the size in which a chunk can be given back.
func (l *lease) unitOf(c *chunk) int64 {
	if c.segment.Virtual {
		return l.heap.space.vm.Granularity
	}
	return l.heap.supply.unit
}

// untouched returns the part of s that no buffer of the request has had. It may be empty.
func (l *lease) untouched(c *chunk, s span) span {
	addr, size := c.segment.Untouched(l.unitOf(c))
	start, end := max(addr, s.addr), min(addr+uint64(size), s.end())
	if start >= end {
		return span{addr: s.addr}
	}
	return span{start, int64(end - start)}
}

// punchUntouchedLocked gives back what the request never used. Free blocks merge, so
// that memory has the stamps of its neighbours, and a stuck stream would strand it.
func (l *lease) punchUntouchedLocked(c *chunk) {
	for _, idle := range c.idleRanges() {
		if hole := l.untouched(c, idle.span); hole.size > 0 {
			l.punchLocked(c, idle.run, hole)
		}
	}
}

// idleRanges returns the shortest first, so that a long one lasts.
func (c *chunk) idleRanges() (runs idleRuns) {
	for b := range c.segment.Blocks() {
		if n := len(runs); b.State() == place.Used {
			continue
		} else if n > 0 && runs[n-1].end() == b.Addr {
			runs[n-1].size += b.Size
		} else {
			runs = append(runs, idleRun{span{b.Addr, b.Size}, place.Whole(b)})
		}
	}
	slices.SortStableFunc(runs, func(a, b idleRun) int { return cmp.Compare(a.size, b.size) })
	return runs
}

// punchLocked gives back an idle range within r. In the lease it stays Used for good.
func (l *lease) punchLocked(c *chunk, r run, hole span) {
	h := l.heap
	stamps := h.withStampsLocked(nil, r, hole)
	h.blocks.TakeAt(r, hole.addr, hole.size, &h.common.arena)
	c.past = c.past.Union(stamps)
	l.countLocked(-hole.size)
	fresh, inherited := l.untouched(c, hole), c.inherited
	stampsOf := func(s span) *timeline.Stamps {
		if fresh.addr <= s.addr && s.end() <= fresh.end() {
			return &inherited
		}
		return &stamps
	}
	if !c.segment.Virtual {
		below, above := span{hole.addr, int64(fresh.addr - hole.addr)}, span{fresh.end(), int64(hole.end() - fresh.end())}
		for _, s := range [...]span{below, fresh, above} {
			if s.size > 0 {
				c.giveBack(h.top, s, stampsOf(s))
			}
		}
		return
	}
	handles := h.space.within(hole)
	l.surrenderViewsLocked(func(v *view) bool {
		return slices.ContainsFunc(v.handles, func(h *handle) bool { return hole.addr <= h.addr && h.addr < hole.end() })
	})
	for _, handle := range handles {
		c.giveBack(h.top, handle.origin.span, stampsOf(handle.span))
	}
	h.supply.mappings.promised.Add(-int64(len(handles)))
	i := h.space.index(hole.addr)
	h.space.handles = slices.Delete(h.space.handles, i, i+len(handles))
}

// giveBack cuts a range of main memory out of the chunk's parts.
func (c *chunk) giveBack(main *heap, home span, stamps *timeline.Stamps) {
	a := &main.common.arena
	i := slices.IndexFunc(c.parts, func(b *block) bool { return b.Addr <= home.addr && home.addr < b.Addr+uint64(b.Size) })
	b := c.parts[i]
	var left []*block
	if b.Addr < home.addr {
		left, b = append(left, b), a.Split(b, int64(home.addr-b.Addr))
	}
	if b.Size > home.size {
		left = append(left, a.Split(b, home.size))
	}
	a.Hold(b, occupant{stamps: stamps})
	c.parts = slices.Replace(c.parts, i, i+1, left...)
	if c.view != nil {
		c.view.parts = c.parts
	}
}
