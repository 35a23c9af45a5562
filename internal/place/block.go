// Package place decides where in memory a request goes. It knows nothing of
// drivers, streams or locks.
//
// A [Map] holds segments, each cut into blocks. Every block belongs to one
// [Arena], and an arena's methods touch nothing outside it, so each arena can
// have its own lock. That works because a seam, a node of no size, stands
// between neighbours of different arenas: each side follows and rewrites only
// its own link to the seam. Map's methods cross seams and need every arena to
// be still.
package place

// State says what may be done with a block.
type State uint8

const (
	// Used blocks have been handed out.
	Used State = iota
	// Free blocks merge with their neighbours, and their arena hands them out.
	Free
	// Held blocks were given back but must not merge or be handed out by their
	// arena. Only [Map.Take] can take them.
	Held
	// A seam separates arenas, and heads each segment.
	seam
)

// Block is a range of one segment. T is what the caller keeps with it.
type Block[T any] struct {
	Addr uint64
	Size int64

	// left and right are a Free block's children in its bin, and chain the
	// lists of Held blocks and of seams. A search reads only down to here.
	left, right, parent *Block[T]
	weight              uint32 // keeps a bin's tree balanced
	state               State

	prev, next *Block[T] // address order within the segment
	segment    *Segment[T]
	arena      *Arena[T]

	// Stamp is the caller's mark on a free block. Both halves of a split keep
	// it, and a merge keeps the larger.
	Stamp uint64
	// Data is the caller's while the block is Used or Held.
	Data T
}

// State returns the block's state.
func (b *Block[T]) State() State { return b.state }

// Arena returns the arena that the block belongs to.
func (b *Block[T]) Arena() *Arena[T] { return b.arena }

// Segment returns the segment that the block lies in.
func (b *Block[T]) Segment() *Segment[T] { return b.segment }

// drop leaves a node to the collector. It may stay reachable through the others
// that it was made with, so it must keep nothing else alive.
func (b *Block[T]) drop() { *b = Block[T]{} }

// before returns the block just below b, across any seam, or nil.
func (b *Block[T]) before() *Block[T] {
	if b.prev.state == seam {
		return b.prev.prev
	}
	return b.prev
}

// after returns the block just above b, across any seam, or nil.
func (b *Block[T]) after() *Block[T] {
	if b.next != nil && b.next.state == seam {
		return b.next.next
	}
	return b.next
}

func link[T any](low, high *Block[T]) {
	low.next = high
	if high != nil {
		high.prev = low
	}
}

// list is an unordered set of blocks that are in no bin.
type list[T any] struct{ head *Block[T] }

func (l *list[T]) push(b *Block[T]) {
	b.left, b.right = nil, l.head
	if l.head != nil {
		l.head.left = b
	}
	l.head = b
}

func (l *list[T]) remove(b *Block[T]) {
	if b.left != nil {
		b.left.right = b.right
	} else {
		l.head = b.right
	}
	if b.right != nil {
		b.right.left = b.left
	}
	b.left, b.right = nil, nil
}

// all yields every member. The one just yielded may be removed.
func (l *list[T]) all(yield func(*Block[T]) bool) {
	for b := l.head; b != nil; {
		next := b.right
		if !yield(b) {
			return
		}
		b = next
	}
}
