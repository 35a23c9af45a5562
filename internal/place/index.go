package place

import "math/bits"

// index orders free blocks by size and then address, so that the first one
// that is large enough is the best fit at the lowest address.
//
// There are 64 bins to each doubling of size, and two levels of bitmap
// find the next one in use. Each bin is a treap, so that thousands of like
// holes cost a logarithm and not a scan. The newest member waits outside the
// bins, because a block that was just split or merged is the likeliest to
// change again.
type index[T any] struct {
	newest    *Block[T]
	rowsInUse uint64
	binsInUse [64]uint64
	rows      [64]*[64]bin[T]
}

type bin[T any] struct{ root, first *Block[T] }

// binOf needs a size of at least 64.
func binOf(size int64) (row, col uint) {
	row = uint(bits.Len64(uint64(size))-1) & 63
	return row, uint(size>>((row-6)&63)) & 63
}

func precedes[T any](a, b *Block[T]) bool {
	return a.Size < b.Size || a.Size == b.Size && a.Addr < b.Addr
}

// insert with nil only moves the newest member into its bin.
func (x *index[T]) insert(b *Block[T]) {
	if x.newest != nil {
		x.link(x.newest)
	}
	x.newest = b
}

func (x *index[T]) remove(b *Block[T]) {
	if b == x.newest {
		x.newest = nil
	} else {
		x.unlink(b)
	}
}

// fit returns the first block that r allows, or nil.
func (x *index[T]) fit(r Request) *Block[T] {
	b := x.binnedAtLeast(r.Size)
	for b != nil && b.segment.Size > r.maxSegment {
		b = x.following(b)
	}
	if n := x.newest; n != nil && n.Size >= r.Size && (b == nil || precedes(n, b)) && n.segment.Size <= r.maxSegment {
		return n
	}
	return b
}

func (x *index[T]) link(b *Block[T]) {
	row, col := binOf(b.Size)
	if x.rows[row] == nil {
		x.rows[row] = new([64]bin[T])
	}
	bin := &x.rows[row][col]
	switch first := bin.first; {
	case first == nil:
		x.rowsInUse |= 1 << row
		x.binsInUse[row] |= 1 << col
		bin.root, bin.first = b, b
		return
	case precedes(b, first):
		bin.first, first.left, b.parent = b, b, first
	default:
		var parent *Block[T]
		slot := &bin.root
		for *slot != nil {
			if parent = *slot; precedes(b, parent) {
				slot = &parent.left
			} else {
				slot = &parent.right
			}
		}
		*slot, b.parent = b, parent
	}
	for b.parent != nil && b.weight > b.parent.weight {
		rotateUp(&bin.root, b)
	}
}

func (x *index[T]) unlink(b *Block[T]) {
	row, col := binOf(b.Size)
	bin := &x.rows[row][col]
	if b == bin.first {
		if bin.first = b.parent; b.right != nil {
			bin.first = leftmost(b.right)
		}
	}
	root := &bin.root
	for b.left != nil && b.right != nil {
		if b.left.weight > b.right.weight {
			rotateUp(root, b.left)
		} else {
			rotateUp(root, b.right)
		}
	}
	child := b.left
	if child == nil {
		child = b.right
	}
	*slotOf(root, b) = child
	if child != nil {
		child.parent = b.parent
	}
	b.left, b.right, b.parent = nil, nil, nil

	if *root == nil {
		if x.binsInUse[row] &^= 1 << col; x.binsInUse[row] == 0 {
			x.rowsInUse &^= 1 << row
		}
	}
}

// slotOf returns the pointer through which the tree reaches b.
func slotOf[T any](root **Block[T], b *Block[T]) **Block[T] {
	switch p := b.parent; {
	case p == nil:
		return root
	case p.left == b:
		return &p.left
	default:
		return &p.right
	}
}

// rotateUp makes b its parent's parent.
func rotateUp[T any](root **Block[T], b *Block[T]) {
	p := b.parent
	*slotOf(root, p) = b
	var moved *Block[T]
	if p.left == b {
		moved, b.right = b.right, p
		p.left = moved
	} else {
		moved, b.left = b.left, p
		p.right = moved
	}
	if moved != nil {
		moved.parent = p
	}
	b.parent, p.parent = p.parent, b
}

// atLeast returns the first block of size or more, or nil.
func (x *index[T]) atLeast(size int64) *Block[T] {
	x.insert(nil)
	return x.binnedAtLeast(size)
}

func (x *index[T]) binnedAtLeast(size int64) *Block[T] {
	row, col := binOf(size)
	if x.binsInUse[row]>>col&1 != 0 {
		bin := &x.rows[row][col]
		if bin.first.Size >= size {
			return bin.first
		}
		var best *Block[T]
		for b := bin.root; b != nil; {
			if b.Size >= size {
				best, b = b, b.left
			} else {
				b = b.right
			}
		}
		if best != nil {
			return best
		}
	}
	return x.firstAbove(row, col)
}

// following returns the block that comes after b in the bins, or nil.
func (x *index[T]) following(b *Block[T]) *Block[T] {
	if b.right != nil {
		return leftmost(b.right)
	}
	for ; b.parent != nil; b = b.parent {
		if b.parent.left == b {
			return b.parent
		}
	}
	return x.firstAbove(binOf(b.Size))
}

// firstAbove returns the first block of any later bin, or nil.
func (x *index[T]) firstAbove(row, col uint) *Block[T] {
	bins := x.binsInUse[row] & (^uint64(1) << col)
	if bins == 0 {
		rows := x.rowsInUse & (^uint64(1) << row)
		if rows == 0 {
			return nil
		}
		row = uint(bits.TrailingZeros64(rows))
		bins = x.binsInUse[row]
	}
	return x.rows[row&63][bits.TrailingZeros64(bins)&63].first
}

// largest returns the size of the last block, or zero.
func (x *index[T]) largest() int64 {
	x.insert(nil)
	if x.rowsInUse == 0 {
		return 0
	}
	row := bits.Len64(x.rowsInUse) - 1
	b := x.rows[row][bits.Len64(x.binsInUse[row])-1].root
	for b.right != nil {
		b = b.right
	}
	return b.Size
}

func leftmost[T any](b *Block[T]) *Block[T] {
	for b.left != nil {
		b = b.left
	}
	return b
}
