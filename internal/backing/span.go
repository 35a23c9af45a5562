package backing

import (
	"cmp"
	"slices"
	"sync"
)

// Span is a range of addresses.
type Span struct {
	Addr uint64
	Size int64
}

// Between returns the span from one address up to another.
func Between(from, to uint64) Span { return Span{from, int64(to - from)} }

// End returns the first address past the span.
func (s Span) End() uint64 { return s.Addr + uint64(s.Size) }

// Contains reports whether all of other lies in s.
func (s Span) Contains(other Span) bool { return s.Addr <= other.Addr && other.End() <= s.End() }

// Intersect returns what the spans share. Its size is zero if that is nothing.
func (s Span) Intersect(other Span) Span {
	from := max(s.Addr, other.Addr)
	return Between(from, max(from, min(s.End(), other.End())))
}

// spanSet is a set of spans that do not overlap, in address order.
type spanSet struct {
	mu    sync.Mutex
	spans []Span
}

func (set *spanSet) search(addr uint64) (int, bool) {
	return slices.BinarySearchFunc(set.spans, addr, func(s Span, addr uint64) int { return cmp.Compare(s.Addr, addr) })
}

// add adds s, unless it overlaps a member, which it then returns.
func (set *spanSet) add(s Span) (overlapped Span, ok bool) {
	set.mu.Lock()
	defer set.mu.Unlock()
	i, _ := set.search(s.Addr)
	for _, other := range set.spans[max(0, i-1):min(i+1, len(set.spans))] {
		if other.Intersect(s).Size > 0 {
			return other, false
		}
	}
	set.spans = slices.Insert(set.spans, i, s)
	return Span{}, true
}

func (set *spanSet) meets(s Span) bool {
	set.mu.Lock()
	defer set.mu.Unlock()
	i, _ := set.search(s.End())
	return i > 0 && set.spans[i-1].End() > s.Addr
}

func (set *spanSet) remove(addr uint64) {
	set.mu.Lock()
	defer set.mu.Unlock()
	if i, ok := set.search(addr); ok {
		set.spans = slices.Delete(set.spans, i, i+1)
	}
}

func (set *spanSet) total() (size int64) {
	set.mu.Lock()
	defer set.mu.Unlock()
	for _, s := range set.spans {
		size += s.Size
	}
	return size
}
