package memory

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/place"
	"github.com/sluice/sluice/internal/timeline"
)

// lease is the memory that a request owns: Used blocks of main memory, with a
// heap of their own inside. Nothing that others do can then cut into it.
//
// With virtual memory it consists of whole handles of one granule, so that the
// request can string its own idle ones together in views.
type lease struct {
	heap      *heap
	users     atomic.Int64 // misses in progress
	overdraft atomic.Int64

	// Guarded by lockAll.
	chunks []*chunk

	// Guarded by tree.mu.
	wanting  int   // misses that wait to borrow
	overhead int64 // what it holds beyond the request's bytes, as the root has counted it
}

// chunk is what one miss in main memory brought: a segment of the lease's heap.
type chunk struct {
	segment *segment
	view    *view           // that joins the parts, if they are scattered
	parts   []*block        // of main memory, less what was given back
	past    timeline.Stamps // on what was given back, which the view must outlast too
}

func (p *Pool) newLease() *lease {
	main := p.device
	l := &lease{heap: p.newHeap(main.supply, main)}
	l.heap.lease = l
	if p.Granule() > 0 {
		l.heap.space = &space{vm: main.space.vm, supply: main.supply, views: true}
	}
	return l
}

// leaseSize returns the least that holds a request of bytes, what it gets with
// headroom, and whether those are whole granules. Rounding a small request up to
// a granule would waste most of it.
func (p *Pool) leaseSize(bytes int64) (least, roomy int64, granular bool) {
	supply := p.device.supply
	least = supply.blockSize(bytes)
	unit, headroom := supply.unit, max(min(bytes, place.Page), bytes/64)
	if g := p.Granule(); g > 0 && bytes >= g && place.RoundUp(least, g) <= supply.limit {
		unit, headroom, granular = g, max(g, headroom), true
	}
	least = place.RoundUp(least, unit)
	return least, max(least, place.RoundUp(bytes+headroom, unit)), granular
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

// extend takes size bytes more for sc, without waiting for the device's work.
func (l *lease) extend(sc *Scope, size int64, granular bool, patience time.Duration) error {
	main := l.heap.top
	m := sc.newMiss(main, nil, nil, size)
	m.request, m.granular, m.plain = main.blockRequest(size), granular, !granular
	b, err := m.serve(patience)
	if err != nil {
		return err
	}
	c := &chunk{segment: &segment{Addr: b.Addr, Size: size, Virtual: granular}, view: m.view, parts: []*block{b}}

	main.lockAll()
	defer main.unlockAll()
	h := l.heap
	if v := c.view; v != nil {
		c.segment.Addr, c.parts = v.addr, v.parts
	}
	var handles []*handle
	for _, part := range c.parts {
		home := span{part.Addr, part.Size}
		main.tenure.set(home, nobody)
		if !granular {
			continue
		}
		for _, origin := range main.space.within(home) {
			at := span{c.segment.Addr + uint64(len(handles))*uint64(origin.size), origin.size}
			handles = append(handles, &handle{span: at, segment: c.segment, physical: origin.physical, origin: origin})
		}
	}
	if granular {
		h.space.handles = slices.Insert(h.space.handles, h.space.index(c.segment.Addr), handles...)
	}
	h.tenure.set(span{c.segment.Addr, size}, nobody)
	inherited := m.inherited
	h.common.arena.Hold(h.blocks.AddUsed(&h.common.arena, c.segment), tenant{stamps: &inherited})
	l.chunks = append(l.chunks, c)
	l.countLocked(size)
	if main.leases == nil {
		main.leases = make(map[*lease]struct{})
	}
	main.leases[l] = struct{}{}
	h.freed.raise()
	return nil
}

func (l *lease) countLocked(bytes int64) {
	l.heap.leased.add(bytes)
	l.heap.top.leased.add(bytes)
}

func (l *lease) size() int64 { return l.heap.leased.now.Load() }

// cacheFor returns the cache of an entered stream.
func (l *lease) cacheFor(s *Stream) *cache {
	h := l.heap
	h.lockAll()
	defer h.unlockAll()
	c := h.cacheOfLocked(s)
	if c == nil {
		c = &cache{line: s.line, mu: &s.mu}
		h.attachLocked(c)
	}
	return c
}

func (l *lease) enter() { l.users.Add(1) }

func (l *lease) exit() {
	l.users.Add(-1)
	l.heap.freed.raise()
}

// addOverhead counts in the root memory that l holds beyond its request's bytes.
// Unless forced, it refuses to eat into a guarantee.
func (t *tree) addOverhead(l *lease, bytes int64, force bool) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if force || !t.guarded {
		t.root.add(bytes, 0)
	} else if t.root.promiseLocked(bytes) != nil {
		return false
	}
	t.overhead += bytes
	l.overhead += bytes
	return true
}
