package memory

import (
	"slices"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/internal/observe"
	"github.com/sluice/sluice/internal/timeline"
)

// record is the state behind a Buffer. It is used again and again, but always
// by one stream, so that even a stale Buffer knows which lock to take.
type record struct {
	stream *Stream

	// Guarded by stream.mu. While the record has a pin, heap, block, view
	// and tab stay as they are and may be read without it.
	generation uint64 // rises by two at Free, leaving room for isSlice
	live       bool   // written under the lock of its block's cache too
	readOnly   bool
	lingering  lingering
	sample     observe.Sample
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
	r.stampAt(timeline.Stamp{Line: line, Count: line.Now()}, m)
}

// stampAt notes an access among the work that st stands for.
func (r *record) stampAt(st timeline.Stamp, m mode) {
	c := r.countsOn(st.Line)
	c.access = max(c.access, st.Count)
	if m == write {
		c.write = max(c.write, st.Count)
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
