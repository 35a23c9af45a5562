package place

import (
	"cmp"
	"iter"
	"slices"
)

// A segment of virtual memory starts as bare addresses. Those are the Free
// blocks of the Map's own Unmapped arena, and a range moves in and out of that
// arena as memory is mapped there and taken away.

// AddUnmapped adds a segment of bare addresses, for large requests.
func (m *Map[T]) AddUnmapped(s *Segment[T]) {
	s.Virtual = true
	m.Unmapped.Free(m.AddUsed(&m.Unmapped, s), 0)
}

// AddUsed adds a segment that is one Used block of a, for large requests.
func (m *Map[T]) AddUsed(a *Arena[T], s *Segment[T]) *Block[T] { return m.Add(a, s, Uniform(s.Size)) }

// Runs yields, in no order, the longest runs of usable blocks for large
// requests that have at least size bytes. They include bare addresses if
// Unmapped is among the arenas. If usable changes its mind meanwhile, as it does
// when work completes, runs can overlap: to take from several, use DisjointRuns.
func (m *Map[T]) Runs(arenas []*Arena[T], size int64, usable func(*Block[T]) bool) iter.Seq[Run[T]] {
	return func(yield func(Run[T]) bool) {
		bare := arenas[len(arenas)-1] == &m.Unmapped
		ok := func(b *Block[T]) bool {
			return b != nil && b.state != Used && b.segment.Virtual && (bare || b.arena != &m.Unmapped) && usable(b)
		}
		for _, a := range arenas {
			for b := range a.FreeAtLeast(size) {
				joinable := b.next != nil && b.next.state != Used
				if !joinable && ok(b) && !ok(b.before()) && !yield(Run[T]{b, b.Size}) {
					return
				}
			}
		}
		for run := range m.joinedRuns(arenas, ok) {
			if run.Size >= size && !yield(run) {
				return
			}
		}
	}
}

// DisjointRuns is Runs in address order, with no block in two of them.
func (m *Map[T]) DisjointRuns(arenas []*Arena[T], size int64, usable func(*Block[T]) bool) []Run[T] {
	return disjoint(slices.Collect(m.Runs(arenas, size, usable)))
}

func disjoint[T any](runs []Run[T]) []Run[T] {
	slices.SortFunc(runs, func(a, b Run[T]) int { return cmp.Compare(a.Addr(), b.Addr()) })
	var end uint64
	return slices.DeleteFunc(runs, func(r Run[T]) bool {
		if r.Addr() < end {
			return true
		}
		end = r.Addr() + uint64(r.Size)
		return false
	})
}

// Addr returns where the run starts.
func (r Run[T]) Addr() uint64 { return r.first.Addr }

// Arena returns the arena of the run's first block.
func (r Run[T]) Arena() *Arena[T] { return r.first.arena }

// From returns the blocks of the run from the one that holds addr. It still
// works after Take or TakeAt has taken other parts of the run.
func (r Run[T]) From(addr uint64) Run[T] {
	for r.first.Addr+uint64(r.first.Size) <= addr {
		r.Size -= r.first.Size
		r.first = r.first.after()
	}
	return r
}

// Whole returns a run that starts at b and claims to reach the segment's end.
func Whole[T any](b *Block[T]) Run[T] {
	return Run[T]{b, int64(b.segment.Addr-b.Addr) + b.segment.Size}
}

// TakeAt is Take for the size bytes at addr.
func (m *Map[T]) TakeAt(run Run[T], addr uint64, size int64, a *Arena[T]) *Block[T] {
	return m.Take(Run[T]{first: run.startAt(addr)}, size, a)
}

// startAt splits a block of the run if need be, and returns the one that starts at addr.
func (r Run[T]) startAt(addr uint64) *Block[T] {
	b := r.From(addr).first
	if b.Addr == addr {
		return b
	}
	owner, state := b.arena, b.state
	owner.unlist(b)
	upper := owner.Split(b, int64(addr-b.Addr))
	upper.Data = b.Data
	owner.enlist(b, state)
	owner.enlist(upper, state)
	return upper
}

// Following returns the run of usable blocks that starts just above b. It may be empty.
func Following[T any](b *Block[T], usable func(*Block[T]) bool) (run Run[T]) {
	run.first = b.after()
	for b = run.first; b != nil && b.state != Used && usable(b); b = b.after() {
		run.Size += b.Size
	}
	return run
}

// FreeAtLeast yields the Free blocks for large requests that have size bytes.
func (a *Arena[T]) FreeAtLeast(size int64) iter.Seq[*Block[T]] {
	return func(yield func(*Block[T]) bool) {
		free := &a.free[large]
		for b := free.atLeast(size); b != nil && yield(b); {
			b = free.following(b)
		}
	}
}

// CutAt makes Used the size bytes at addr, which lie in the Free block b or in
// what earlier cuts have left of it.
func (a *Arena[T]) CutAt(b *Block[T], addr uint64, size int64) *Block[T] {
	for b.Addr+uint64(b.Size) <= addr {
		b = b.next
	}
	a.unlist(b)
	if b.Addr < addr {
		upper := a.Split(b, int64(addr-b.Addr))
		a.enlist(b, Free)
		b = upper
	}
	if b.Size > size {
		a.enlist(a.Split(b, size), Free)
	}
	return b
}

// Join extends the Used block low over its Used upper neighbour.
func (a *Arena[T]) Join(low *Block[T]) { a.absorb(low, low.next) }
