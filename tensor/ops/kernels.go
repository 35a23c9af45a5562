package ops

import (
	"cmp"
	"slices"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/memory"
	"github.com/sluice/sluice/tensor"
)

// A kernel runs only if some output has an element, and after every shape is
// checked, so the sizes below divide evenly and cannot overflow.
func init() {
	ZerosKernels.RegisterPortable(zeros)
	CopyKernels.RegisterPortable(duplicate)
	ConcatKernels.RegisterPortable(concat)
	SplitKernels.RegisterPortable(split)
	PadStackKernels.RegisterPortable(padStack)
	GatherRowsKernels.RegisterPortable(gatherRows)
}

func zeros(s *memory.Stream, a ZerosArgs) error { return s.Fill(a.Out.Buffer(), 0) }

func duplicate(s *memory.Stream, a CopyArgs) error {
	if a.Out.Addr() == a.X.Addr() {
		// There is nothing to move, but the two may be separate borrows, whose work this orders.
		return s.Launch(func(device.Stream) error { return nil }, a.X.Buffer().Read(), a.Out.Buffer().Write())
	}
	return s.Copy(a.Out.Buffer(), a.X.Buffer())
}

func concat(s *memory.Stream, a ConcatArgs) error {
	return interleave(a.Out, a.Xs, a.Axis, func(whole, part span) error { return move(s, whole, part) })
}

func split(s *memory.Stream, a SplitArgs) error {
	return interleave(a.X, a.Parts, a.Axis, func(whole, part span) error { return move(s, part, whole) })
}

// interleave pairs each piece of the parts with its place in the whole.
func interleave(whole tensor.Tensor, parts []tensor.Tensor, axis int64, pair func(whole, part span) error) error {
	outer := int64(1)
	for _, n := range whole.Shape()[:axis] {
		outer *= n
	}
	if slices.ContainsFunc(parts, func(t tensor.Tensor) bool { return t.Size() == whole.Size() }) {
		outer = 1 // the others are empty
	}
	offset := int64(0)
	for i := range outer {
		for _, part := range parts {
			size := part.Size() / outer
			if err := pair(span{whole, offset, size}, span{part, i * size, size}); err != nil {
				return err
			}
			offset += size
		}
	}
	return nil
}

func padStack(s *memory.Stream, a PadStackArgs) error {
	slot := a.Out.Size() / int64(len(a.Xs))
	gaps := make([]span, len(a.Xs))
	for i, x := range a.Xs {
		start, gap := int64(i)*slot, slot-x.Size()
		place := span{a.Out, start, x.Size()}
		gaps[i] = span{a.Out, start + x.Size(), gap}
		if a.Left {
			place.offset, gaps[i].offset = start+gap, start
		}
		if err := move(s, place, span{x, 0, x.Size()}); err != nil {
			return err
		}
	}

	// The longest gap is padded first, and the others from it.
	slices.SortFunc(gaps, func(a, b span) int { return cmp.Compare(b.size, a.size) })
	if err := pad(s, gaps[0], a.Pad); err != nil {
		return err
	}
	for _, gap := range gaps[1:] {
		if err := move(s, gap, gaps[0].sub(0, gap.size)); err != nil {
			return err
		}
	}
	return nil
}

// pad sets every element of gap to value, or to zero if that is absent. A fill
// takes only a byte, so value is spread by doubling.
func pad(s *memory.Stream, gap span, value tensor.Tensor) error {
	if gap.size == 0 {
		return nil
	}
	if value.IsZero() {
		b, err := gap.buffer()
		if err != nil {
			return err
		}
		return s.Fill(b, 0)
	}
	err := move(s, gap.sub(0, value.Size()), span{value, 0, value.Size()})
	for done := value.Size(); done < gap.size && err == nil; done *= 2 {
		size := min(done, gap.size-done)
		err = move(s, gap.sub(done, size), gap.sub(0, size))
	}
	return err
}

func gatherRows(s *memory.Stream, a GatherRowsArgs) error {
	row := a.X.Size() / a.X.Dim(0)
	for start, end := 0, 1; start < len(a.Rows); start, end = end, end+1 {
		for end < len(a.Rows) && a.Rows[end] == a.Rows[end-1]+1 {
			end++
		}
		size := int64(end-start) * row
		if err := move(s, span{a.Out, int64(start) * row, size}, span{a.X, a.Rows[start] * row, size}); err != nil {
			return err
		}
	}
	return nil
}

// span is some of a tensor's bytes.
type span struct {
	of           tensor.Tensor
	offset, size int64
}

func (p span) sub(offset, size int64) span { return span{p.of, p.offset + offset, size} }

func (p span) buffer() (memory.Buffer, error) { return p.of.Buffer().Slice(p.offset, p.size) }

func move(s *memory.Stream, dst, src span) error {
	if dst.size == 0 { // an empty tensor has no buffer
		return nil
	}
	to, err := dst.buffer()
	if err != nil {
		return err
	}
	from, err := src.buffer()
	if err != nil {
		return err
	}
	return s.Copy(to, from)
}
