package tensor

import (
	"slices"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/memory"
)

// Tensor is a dense, row-major array in a [memory.Buffer]. It is a value that
// never changes: copy it freely, and free one copy once.
//
// The zero Tensor is no tensor, and stands for an optional input that is absent.
// An empty one, which has a dimension of zero, is a tensor that needs no memory.
type Tensor struct {
	buffer memory.Buffer
	pool   *memory.Pool
	dims   [MaxRank]int64 // not a slice, so that a view costs nothing on the Go heap
	rank   uint8
	dtype  DType
}

var errZeroTensor = invalid("the zero Tensor")

// describe returns a tensor that lacks only its memory, and the size of that.
func describe(pool *memory.Pool, dtype DType, shape Shape) (Tensor, int64, error) {
	size, err := shape.Size(dtype)
	if err != nil {
		return Tensor{}, 0, err
	}
	t := Tensor{pool: pool, dtype: dtype, rank: uint8(len(shape))}
	copy(t.dims[:], shape)
	return t, size, nil
}

// FromBuffer makes a tensor of all of b, which must be of the right size and
// aligned for dtype. Freeing either frees both.
func FromBuffer(b memory.Buffer, dtype DType, shape ...int64) (Tensor, error) {
	t, size, err := describe(b.Pool(), dtype, shape)
	if err != nil {
		return Tensor{}, err
	}
	if _, err := b.Slice(0, 0); err != nil {
		return Tensor{}, err
	}
	if size != b.Size() {
		return Tensor{}, invalid("%s takes %d bytes, and the buffer has %d", t.String(), size, b.Size())
	}
	if err := checkAlignment(b.Addr(), dtype); err != nil {
		return Tensor{}, err
	}
	t.buffer = b
	return t, nil
}

func checkAlignment(addr device.Addr, dtype DType) error {
	if uint64(addr)%uint64(dtype.Size()) != 0 {
		return invalid("address %#x is not aligned for %s", uint64(addr), dtype)
	}
	return nil
}

// IsZero reports whether t is the zero Tensor.
func (t Tensor) IsZero() bool { return t.pool == nil }

// DType returns the type of the elements.
func (t Tensor) DType() DType { return t.dtype }

// Shape returns a copy of the dimensions.
func (t Tensor) Shape() Shape { return append(make(Shape, 0, MaxRank), t.dims[:t.rank]...) }

// HasShape reports whether these are the dimensions.
func (t Tensor) HasShape(shape ...int64) bool {
	return !t.IsZero() && slices.Equal(t.dims[:t.rank], shape)
}

// Rank returns the number of dimensions.
func (t Tensor) Rank() int { return int(t.rank) }

// Dim returns the length along an axis. A negative axis counts from the last,
// which is -1. For an axis that t lacks it returns zero.
func (t Tensor) Dim(axis int) int64 {
	if axis < 0 {
		axis += t.Rank()
	}
	if axis < 0 || axis >= t.Rank() {
		return 0
	}
	return t.dims[axis]
}

// Len returns the number of elements.
func (t Tensor) Len() int64 { return t.Size() / max(1, t.dtype.Size()) }

// Size returns the length in bytes.
func (t Tensor) Size() int64 { return t.buffer.Size() }

// Addr returns the address of the first element. That of an empty tensor may be zero.
func (t Tensor) Addr() device.Addr { return t.buffer.Addr() }

// Buffer returns the tensor's bytes, for [memory.Stream.Launch] and
// [memory.Stream.Copy]. That of an empty tensor may be the zero Buffer, which
// those refuse.
func (t Tensor) Buffer() memory.Buffer { return t.buffer }

// Pool returns the pool that the tensor lies in, or nil for the zero Tensor.
func (t Tensor) Pool() *memory.Pool { return t.pool }

// Free is [memory.Buffer.Free]: it is right at any time, and ends every copy and
// view of t. Freeing the zero Tensor does nothing. Freeing a view from Rows or
// Row is [memory.ErrInvalid].
func (t Tensor) Free() error { return t.buffer.Free() }

// String returns the form "float32[2, 3]".
func (t Tensor) String() string {
	if t.IsZero() {
		return "no tensor"
	}
	return t.dtype.String() + Shape(t.dims[:t.rank]).String()
}
