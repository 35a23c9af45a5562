package tensor

import (
	"context"
	"errors"
	"unsafe"

	"github.com/sluice/sluice/memory"
)

// Upload queues a copy of data into dst, whose type and number of elements it
// must have. data may be reused as soon as Upload returns.
func Upload[T Element](ctx context.Context, s *memory.Stream, dst Tensor, data []T) error {
	if err := checkTransfer[T](s, dst, int64(len(data))); err != nil || len(data) == 0 {
		return err
	}
	return s.Upload(ctx, dst.buffer, bytesOf(data))
}

// Download fills out from src, whose type and number of elements it must have, and
// waits until that is done or ctx ends. Either way it never touches out afterwards.
func Download[T Element](ctx context.Context, s *memory.Stream, out []T, src Tensor) error {
	if err := checkTransfer[T](s, src, int64(len(out))); err != nil || len(out) == 0 {
		return err
	}
	raw := bytesOf(out)
	err := s.Download(ctx, raw, src.buffer)
	if src.dtype == Bool { // a kernel's true may be any byte, but Go's must be 1
		for i, b := range raw {
			raw[i] = min(b, 1)
		}
	}
	return err
}

// FromSlice allocates a tensor of the given shape and uploads data into it.
func FromSlice[T Element](ctx context.Context, q Queue, data []T, shape ...int64) (Tensor, error) {
	t, size, err := q.describe(DTypeOf[T](), shape)
	if err == nil && size != int64(len(bytesOf(data))) {
		err = invalid("%d elements for %s", len(data), t.String())
	}
	if err == nil {
		t, err = New(q, t.dtype, shape...)
	}
	if err != nil {
		return Tensor{}, err
	}
	if err := Upload(ctx, q.Stream, t, data); err != nil {
		return Tensor{}, errors.Join(err, t.Free())
	}
	return t, nil
}

// ToSlice downloads src into a new slice.
func ToSlice[T Element](ctx context.Context, s *memory.Stream, src Tensor) ([]T, error) {
	if err := checkTransfer[T](s, src, src.Len()); err != nil {
		return nil, err
	}
	out := make([]T, src.Len())
	if err := Download(ctx, s, out, src); err != nil {
		return nil, err
	}
	return out, nil
}

func checkTransfer[T Element](s *memory.Stream, t Tensor, n int64) error {
	switch dtype := DTypeOf[T](); {
	case t.IsZero():
		return errZeroTensor
	case s.Pool() != t.pool:
		return invalid("%s does not lie in the stream's pool", t.String())
	case dtype != t.dtype:
		return invalid("a slice of %s for %s; Bitcast first", dtype, t.String())
	case n != t.Len():
		return invalid("%d elements for %s", n, t.String())
	}
	return nil
}

func bytesOf[T Element](data []T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(data))), len(data)*int(unsafe.Sizeof(*new(T))))
}

// Elements returns the whole elements in b, with no copy, for a kernel written in
// Go. b must be aligned for T, as a tensor's bytes are.
func Elements[T Element](b []byte) []T {
	n := len(b) / int(unsafe.Sizeof(*new(T)))
	if n == 0 {
		return nil
	}
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(b))), n)
}
