package place

// recentMax is the largest size that is kept for exact reuse. Keeping larger
// blocks from merging would cost memory.
const recentMax = 64 << 10

// recent holds freed small blocks as they are, in a stack for each size, since
// most are asked for again. They look Used until Settle.
type recent[T any] struct {
	stacks [recentMax/MinAlignment + 1]*Block[T] // chained by left
	count  int
}

// KeepRecent lets the small blocks in the top size bytes of a segment for large ones wait
// for reuse too. They are then reused in any order, which can waste that much and no more.
func (s *Segment[T]) KeepRecent(size int64) { s.recentFrom = s.Addr + uint64(s.Size-size) }

// Release is Free, except that a small block may wait for a request of its size.
func (a *Arena[T]) Release(b *Block[T], stamp uint64) {
	if b.Size > recentMax || b.Addr < b.segment.recentFrom {
		a.Free(b, stamp)
		return
	}
	var none T
	top := &a.recent.stacks[b.Size/MinAlignment]
	b.Data, b.Stamp, b.left, *top = none, stamp, *top, b
	a.recent.count++
}

func (r *recent[T]) pop(size int64) *Block[T] {
	top := &r.stacks[size/MinAlignment]
	b := *top
	if b != nil {
		*top, b.left = b.left, nil
		r.count--
	}
	return b
}

// Settle frees the blocks that Release kept. It must come before any use of the
// arena's Map.
func (a *Arena[T]) Settle() {
	for size := int64(MinAlignment); a.recent.count > 0; size += MinAlignment {
		for b := a.recent.pop(size); b != nil; b = a.recent.pop(size) {
			a.Free(b, b.Stamp)
		}
	}
}
