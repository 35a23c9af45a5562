package tensor

import (
	"fmt"
	"math"
	"strconv"

	"github.com/sluice/sluice/memory"
)

// MaxRank is the most dimensions that a tensor has.
const MaxRank = 8

// Shape lists a tensor's dimensions, the outermost first. With none it is a
// scalar's. A dimension may be zero.
type Shape []int64

// String returns the form "[2, 3]".
func (s Shape) String() string {
	text := []byte{'['}
	for i, n := range s {
		if i > 0 {
			text = append(text, ", "...)
		}
		text = strconv.AppendInt(text, n, 10)
	}
	return string(append(text, ']'))
}

// Size returns the bytes of a tensor of this shape, or an error if there can be
// none. One that overflows matches [memory.ErrTooLarge] as well as
// [memory.ErrInvalid]. A zero does not excuse the other dimensions, so that no
// stride overflows either.
func (s Shape) Size(dtype DType) (int64, error) {
	size, empty := dtype.Size(), false
	if size == 0 {
		return 0, invalid("%s is no element type", dtype)
	}
	if len(s) > MaxRank {
		return 0, invalid("a shape of %d dimensions, where the most is %d", len(s), MaxRank)
	}
	for _, n := range s {
		switch {
		case n < 0:
			return 0, invalid("shape %s has a negative dimension", s.String())
		case n == 0:
			empty = true
		case size > math.MaxInt64/n:
			return 0, invalid("%w: the size of %s%s overflows 63 bits", memory.ErrTooLarge, dtype, s.String())
		default:
			size *= n
		}
	}
	if empty {
		return 0, nil
	}
	return size, nil
}

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %w", memory.ErrInvalid, fmt.Errorf(format, args...))
}
