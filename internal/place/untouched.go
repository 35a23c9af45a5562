package place

import "sync/atomic"

// touched is how far in from each end of a segment blocks have been used. Both only
// rise, so owners of different arenas can note their blocks with no common lock.
type touched struct{ low, high atomic.Int64 }

// Touch notes that the Used block b is about to be used.
func (b *Block[T]) Touch() {
	s := b.segment
	start := int64(b.Addr - s.Addr)
	fromLow, fromHigh := start+b.Size, s.Size-start
	for {
		low, high := s.touched.low.Load(), s.touched.high.Load()
		switch {
		case fromLow <= low || fromHigh <= high:
			return
		case fromLow-low <= fromHigh-high:
			s.touched.low.CompareAndSwap(low, fromLow)
		default:
			s.touched.high.CompareAndSwap(high, fromHigh)
		}
	}
}

// Untouched returns a range of the segment in which no block was ever touched. It has
// whole units from the segment's start, a power of two, and may be empty.
func (s *Segment[T]) Untouched(unit int64) (addr uint64, size int64) {
	start := RoundUp(s.touched.low.Load(), unit)
	end := (s.Size - s.touched.high.Load()) &^ (unit - 1)
	return s.Addr + uint64(start), max(0, end-start)
}
