package place

// The methods here join Free and Held blocks as a Map's do, but never cross a seam.
// So they need only their own arena to be still.

// LocalRuns returns, in address order, the longest runs of the arena's usable blocks
// for large requests that have at least size bytes.
func (a *Arena[T]) LocalRuns(size int64, usable func(*Block[T]) bool) (runs []Run[T]) {
	ok := func(b *Block[T]) bool {
		return b != nil && (b.state == Free || b.state == Held) && b.segment.class == large && usable(b)
	}
	from := func(first *Block[T]) {
		if !ok(first) || ok(first.prev) {
			return
		}
		run := Run[T]{first: first}
		for b := first; ok(b); b = b.next {
			run.Size += b.Size
		}
		if run.Size >= size {
			runs = append(runs, run)
		}
	}
	for b := range a.FreeAtLeast(size) {
		from(b)
	}
	for b := range a.held.all {
		from(b)
		if b.prev.state == Free && b.prev.Size < size {
			from(b.prev)
		}
	}
	return disjoint(runs)
}

// TakeLocal is [Map.TakeAt] for a run from LocalRuns.
func (a *Arena[T]) TakeLocal(run Run[T], addr uint64, size int64) *Block[T] {
	taken := run.startAt(addr)
	for b, need := taken, size; need > 0; b = taken.next {
		state := b.state
		a.unlist(b)
		if b.Size > need {
			rest := a.Split(b, need)
			rest.Data = b.Data
			a.enlist(rest, state)
		}
		need -= b.Size
		if b != taken {
			a.absorb(taken, b)
		}
	}
	var none T
	taken.Stamp, taken.Data = 0, none
	return taken
}

// Unused yields the arena's Free and Held blocks, in no order.
func (a *Arena[T]) Unused(yield func(*Block[T]) bool) {
	for c := range a.free {
		free := &a.free[c]
		for b := free.atLeast(MinAlignment); b != nil; b = free.following(b) {
			if !yield(b) {
				return
			}
		}
	}
	a.held.all(yield)
}
