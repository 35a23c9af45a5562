package place

import (
	"iter"
	"math/rand/v2"
)

// Arena is the part of a Map that one owner can use without regard to the
// others. The zero Arena is empty and ready.
type Arena[T any] struct {
	free      [classes]index[T]
	recent    recent[T]
	held      list[T]
	heldBytes int64
	heldCount int

	spare *Block[T] // unused nodes, chained by next, so that splits do not allocate
}

// Alloc cuts the best fit for r from the arena's free blocks, or returns nil.
func (a *Arena[T]) Alloc(r Request) *Block[T] {
	reusesRecent := r.class == small || r.High()
	if r.Size <= recentMax && reusesRecent {
		if b := a.recent.pop(r.Size); b != nil {
			return b
		}
	}
	free := &a.free[r.class]
	b := free.fit(r)
	if b == nil && reusesRecent && a.recent.count > 0 {
		a.Settle()
		b = free.fit(r)
	}
	if b == nil {
		return nil
	}
	if r.High() && b.Size > r.Size {
		return a.CutAt(b, b.Addr+uint64(b.Size-r.Size), r.Size)
	}
	return a.cut(free, b, r.Size)
}

// AllocInUse is Alloc without r's rules, except that it leaves alone a segment
// that is wholly free.
func (a *Arena[T]) AllocInUse(r Request) *Block[T] {
	for c := range a.free {
		free := &a.free[c]
		for b := free.atLeast(r.Size); b != nil; b = free.following(b) {
			if b.Size < b.segment.Size {
				return a.cut(free, b, r.Size)
			}
		}
	}
	return nil
}

// cut makes the start of the Free block b Used.
func (a *Arena[T]) cut(free *index[T], b *Block[T], size int64) *Block[T] {
	free.remove(b)
	b.state = Used
	if b.Size > size {
		rest := a.Split(b, size)
		rest.state = Free
		free.insert(rest)
	}
	return b
}

// Split shortens the Used block b to size and returns the rest, also Used.
func (a *Arena[T]) Split(b *Block[T], size int64) *Block[T] {
	rest := a.newBlock()
	rest.Addr, rest.Size, rest.Stamp = b.Addr+uint64(size), b.Size-size, b.Stamp
	rest.segment = b.segment
	b.Size = size
	link(rest, b.next)
	link(b, rest)
	return rest
}

// Free makes a Used or Held block Free. The pointer is dead afterwards.
func (a *Arena[T]) Free(b *Block[T], stamp uint64) {
	a.unlist(b)
	var none T
	b.Data, b.Stamp = none, stamp
	free := &a.free[b.segment.class]
	if next := b.next; next != nil && next.state == Free {
		free.remove(next)
		a.absorb(b, next)
	}
	if prev := b.prev; prev.state == Free {
		free.remove(prev)
		a.absorb(prev, b)
		b = prev
	}
	b.state = Free
	free.insert(b)
}

// Hold makes a Used block Held.
func (a *Arena[T]) Hold(b *Block[T], data T) {
	b.Data = data
	a.enlist(b, Held)
}

// Held yields the Held blocks. The one just yielded may be freed.
func (a *Arena[T]) Held() iter.Seq[*Block[T]] { return a.held.all }

// HeldBytes returns the total size of the Held blocks.
func (a *Arena[T]) HeldBytes() int64 { return a.heldBytes }

// HeldCount returns their number.
func (a *Arena[T]) HeldCount() int { return a.heldCount }

// absorb extends low over high, its upper neighbour. Neither is listed.
func (a *Arena[T]) absorb(low, high *Block[T]) {
	low.Size += high.Size
	low.Stamp = max(low.Stamp, high.Stamp)
	link(low, high.next)
	a.recycle(high)
}

// enlist gives a Used block another state.
func (a *Arena[T]) enlist(b *Block[T], state State) {
	b.state = state
	switch state {
	case Free:
		a.free[b.segment.class].insert(b)
	case Held:
		a.held.push(b)
		a.heldBytes += b.Size
		a.heldCount++
	}
}

// unlist makes any block Used.
func (a *Arena[T]) unlist(b *Block[T]) {
	switch b.state {
	case Free:
		a.free[b.segment.class].remove(b)
	case Held:
		a.held.remove(b)
		a.heldBytes -= b.Size
		a.heldCount--
	}
	b.state = Used
}

// newBlock returns a Used block of this arena that is linked to nothing.
func (a *Arena[T]) newBlock() *Block[T] {
	if a.spare == nil {
		a.restock()
	}
	b := a.spare
	a.spare, b.next = b.next, nil
	return b
}

func (a *Arena[T]) recycle(b *Block[T]) {
	var none T
	b.Data, b.Stamp, b.state = none, 0, Used
	b.prev, b.segment, b.arena = nil, nil, a
	b.next, a.spare = a.spare, b
}

// restock makes nodes side by side, so that two arenas seldom share a cache line.
func (a *Arena[T]) restock() {
	nodes := make([]Block[T], 21) // fills a size class of the Go heap
	for i := range nodes {
		// Nodes move between arenas, so no two arenas may draw the same weights. They
		// shape a bin's tree, and never decide a fit.
		nodes[i].weight = rand.Uint32()
		a.recycle(&nodes[i])
	}
}
