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

	// Guarded by stream.cache.mu. While the record has a pin, heap and block
	// stay as they are and may be read without it.
	generation uint64 // rises by two at Free, leaving room for isSlice
	live       bool
	lingering  bool // counted in heap.lingering
	heap       *heap
	block      *block
	size       int64
	own        counts // on the buffer's own stream
	others     []use
	pins       []pin
	next       *record
}

// counts are a stream's stamps of its last write, and its last access of any kind.
type counts struct{ write, access uint64 }

type use struct {
	line *timeline.Timeline
	counts
}

// issueLocked makes a buffer of a Used block in c. It needs the locks of c and s.
func (h *heap) issueLocked(s *Stream, c *cache, b *block, size int64) Buffer {
	r := s.spare
	if r == nil {
		r = &record{stream: s}
	} else {
		s.spare = r.next
	}
	r.live, r.heap, r.block, r.size = true, h, b, size
	// The last owner's work counts as a write, so other streams wait for it.
	r.own = counts{write: b.Stamp, access: b.Stamp}
	b.Data.record = r
	c.buffers++
	h.allocated.add(size)
	return Buffer{record: r, generation: r.generation, addr: device.Addr(b.Addr), size: size}
}

// freeLocked ends the buffer. If it is pinned, its work may not be queued yet,
// so the last unpin gives the block back.
func (r *record) freeLocked() {
	c := r.lockCache()
	r.generation += 2
	r.live = false
	r.heap.allocated.sub(r.size)
	c.buffers--
	if len(r.pins) == 0 {
		r.recycleLocked(c)
	} else if !slices.ContainsFunc(r.pins, func(p pin) bool { return p.by.launch }) {
		r.lingering = true
		r.heap.lingering.Add(r.size)
	}
	r.unlockCache(c)
}

// lockCache returns the cache that has the block. Its stream's is locked already.
func (r *record) lockCache() *cache {
	if r.heap.supply.kind != mainMemory || r.stream.retired {
		r.heap.common.mu.Lock()
		return &r.heap.common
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
	if len(r.others) == 0 && c.line != nil {
		c.arena.Free(r.block, c.line.Now())
	} else {
		c.arena.Hold(r.block, tenant{stamps: r.takeStamps()})
	}
	if r.lingering {
		r.lingering = false
		r.heap.lingering.Add(-r.size)
	}
	r.block, r.next, r.stream.spare = nil, r.stream.spare, r
	r.heap.freed.raise()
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
