// Package chunked has a list that grows without copying. Appending to a slice of
// millions leaves several times its size as garbage.
package chunked

import "slices"

const chunk = 1 << 14

// List is empty when zero.
type List[T any] struct {
	chunks [][]T
	n      int
}

// Len returns the number of items.
func (l *List[T]) Len() int { return l.n }

// At returns item i. The pointer is valid until Add.
func (l *List[T]) At(i int) *T { return &l.chunks[i/chunk][i%chunk] }

// Add appends an item and returns its index.
func (l *List[T]) Add(item T) int {
	switch {
	case l.n == 0:
		l.chunks = [][]T{nil} // most lists stay short
	case l.n%chunk == 0:
		l.chunks = append(l.chunks, make([]T, 0, chunk))
	}
	last := &l.chunks[len(l.chunks)-1]
	*last = append(*last, item)
	l.n++
	return l.n - 1
}

// Slice returns a copy of the items.
func (l *List[T]) Slice() []T { return slices.Concat(l.chunks...) }
