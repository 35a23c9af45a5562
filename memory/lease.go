package memory

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/timeline"
)

// lease is the memory that a request owns: Used blocks of main memory, with a
// heap of their own inside. Nothing that others do can then cut into it.
//
// With virtual memory it consists of whole handles of one granule, so that the
// request can string its own idle ones together in views.
type lease struct {
	heap      *heap
	parent    *Scope       // of the request
	users     atomic.Int64 // misses in progress
	overdraft atomic.Int64
	ending    atomic.Bool // its scopes are closed, and their buffers freed
	launched  launchedWork
	outlived  atomic.Bool // it would have ended, but for buffers that were lent

	// Guarded by lockAll.
	request  *Scope // nil until it is admitted
	chunks   []*chunk
	overhead overhead

	wanting int // guarded by tree.mu; misses that wait for an overdraft
}

// chunk is what one miss in main memory brought: a segment of the lease's heap.
type chunk struct {
	segment *segment
	view    *view           // that joins the parts, if they are scattered
	parts   []*block        // of main memory, less what was given back
	past    timeline.Stamps // on what was given back, which the view must outlast too
	// inherited is the work that came with the memory, and all that can touch the part
	// which no buffer of the request has had.
	inherited timeline.Stamps
}

func (sc *Scope) newLease() *lease {
	p, main := sc.pool, sc.pool.device
	l := &lease{heap: p.newHeap(main.supply, main), parent: sc}
	l.heap.lease = l
	if p.Granule() > 0 {
		l.heap.space = &space{vm: main.space.vm, supply: main.supply, views: true, inRequest: true}
	}
	return l
}

// lacks returns how much the lease must grow to meet terms.
func (l *lease) lacks(o terms) int64 {
	if o.granular { // what a small request had is no use for views
		return max(0, o.size-l.granules())
	}
	return max(0, o.size-l.size())
}

// granules returns how much of the lease is whole handles.
func (l *lease) granules() int64 {
	l.heap.lockAll()
	defer l.heap.unlockAll()
	return totalSize(l.heap.space.handles)
}

// extend takes size bytes more for sc, without waiting for the device's work.
func (l *lease) extend(sc *Scope, size int64, granular bool, patience time.Duration, hasty bool, known *refusal) error {
	main := l.heap.top
	m := sc.newMiss(main, nil, nil, size)
	m.request, m.granular, m.plain, m.hasty = main.blockRequest(size), granular, !granular, hasty
	if known.err != nil && time.Since(known.at) < refusalLife {
		m.refusal, m.unavailable = known.err, max(0, main.supply.limit-known.reserved)
	}
	var granules int64
	if granular {
		granules = size / main.space.vm.Granularity
		if err := main.promiseMappings(granules); isMappingRefusal(err) {
			oom := main.newOOM(CauseFull, size)
			oom.Refusal = err
			return oom
		} else if err != nil {
			return err
		}
	}
	b, err := m.serve(patience)
	if err != nil {
		main.supply.mappings.promised.Add(-granules)
		if m.refusedAt > 0 {
			*known = refusal{m.refusal, m.refusedAt - 1, time.Now()}
		}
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
	c.inherited = inherited
	h.common.arena.Hold(h.blocks.AddUsed(&h.common.arena, c.segment), occupant{stamps: &inherited})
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
