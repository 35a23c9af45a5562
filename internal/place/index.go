package place

import "math/bits"

// index orders free blocks by size and then address, so that the first one
// that is large enough is the best fit at the lowest address.
//
// There are sixteen bins to each doubling of size, and two levels of bitmap
// find the next one in use. Each bin is a treap, so that thousands of like
// holes cost a logarithm and not a scan.
type index[T any] struct {
	rowsInUse uint64
	binsInUse [64]uint16
	rows      [64]*[16]*Block[T]
}

// binOf needs a size of at least 16.
func binOf(size int64) (row, col uint) {
	row = uint(bits.Len64(uint64(size))-1) & 63
	return row, uint(size>>((row-4)&63)) & 15
}

func (x *index[T]) insert(b *Block[T]) {
	row, col := binOf(b.Size)
	if x.rows[row] == nil {
		x.rows[row] = new([16]*Block[T])
	}
	x.rowsInUse |= 1 << row
	x.binsInUse[row] |= 1 << col

	root := &x.rows[row][col]
	slot := root
	for *slot != nil {
		p := *slot
		b.parent = p
		if b.Size < p.Size || b.Size == p.Size && b.Addr < p.Addr {
			slot = &p.left
		} else {
			slot = &p.right
		}
	}
	*slot = b
	for b.parent != nil && b.weight > b.parent.weight {
		rotateUp(root, b)
	}
}

func (x *index[T]) remove(b *Block[T]) {
	row, col := binOf(b.Size)
	root := &x.rows[row][col]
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
	row, col := binOf(size)
	if x.binsInUse[row]>>col&1 != 0 {
		var best *Block[T]
		for b := x.rows[row][col]; b != nil; {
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

// following returns the block that comes after b in the order, or nil.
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
	bins := x.binsInUse[row] & (0xfffe << col)
	if bins == 0 {
		rows := x.rowsInUse & (^uint64(1) << row)
		if rows == 0 {
			return nil
		}
		row = uint(bits.TrailingZeros64(rows))
		bins = x.binsInUse[row]
	}
	return leftmost(x.rows[row][bits.TrailingZeros16(bins)])
}

// largest returns the size of the last block, or zero.
func (x *index[T]) largest() int64 {
	if x.rowsInUse == 0 {
		return 0
	}
	row := bits.Len64(x.rowsInUse) - 1
	b := x.rows[row][bits.Len16(x.binsInUse[row])-1]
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
