package dlpack

import (
	"math"
	"unsafe"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/memory"
	"github.com/sluice/sluice/tensor"
)

// Import makes a tensor of a DLManagedTensorVersioned*, as by [tensor.Borrow]. s is
// the producer's stream: the work queued on it so far counts as the last write.
//
// Import takes p over whether or not it succeeds, so never delete p afterwards. If
// it fails, it has called the deleter. Otherwise that runs on a goroutine of its
// own, once the tensor is freed and the work on it has run.
func Import(s *memory.Stream, p unsafe.Pointer) (tensor.Tensor, error) {
	return take(p, Delete, func(release func()) (tensor.Tensor, error) {
		m := (*versioned)(p)
		if m.version.major != majorVersion { // nothing but the deleter may then be read
			return tensor.Tensor{}, unsupported("version %d.%d, where the major version must be %d", m.version.major, m.version.minor, majorVersion)
		}
		// A flag of a later version could change what the bytes mean.
		if unknown := m.flags &^ (flagReadOnly | flagCopied | flagSubBytePadded); unknown != 0 {
			return tensor.Tensor{}, unsupported("unknown flags %#x", unknown)
		}
		return m.tensor.borrow(s, exportedFrom(p), m.flags&flagReadOnly != 0, release)
	})
}

// ImportLegacy is Import for a DLManagedTensor*.
func ImportLegacy(s *memory.Stream, p unsafe.Pointer) (tensor.Tensor, error) {
	return take(p, DeleteLegacy, func(release func()) (tensor.Tensor, error) {
		return (*legacy)(p).tensor.borrow(s, exportedFrom(p), false, release)
	})
}

// take sees to it that p is deleted once: by the tensor's release, or else here.
func take(p unsafe.Pointer, remove func(unsafe.Pointer), borrow func(release func()) (tensor.Tensor, error)) (tensor.Tensor, error) {
	if errNoCgo != nil {
		return tensor.Tensor{}, errNoCgo
	}
	if p == nil {
		return tensor.Tensor{}, errNull
	}
	t, err := borrow(func() { remove(p) })
	if err != nil {
		remove(p)
	}
	return t, err
}

func (d *dlTensor) borrow(s *memory.Stream, origin string, readOnly bool, release func()) (tensor.Tensor, error) {
	if s.Pool() == nil {
		return tensor.Tensor{}, errNoStream
	}
	if err := d.device.checkOn(s.Pool().DeviceInfo(), origin); err != nil {
		return tensor.Tensor{}, err
	}
	dtype, err := d.dtype.parse()
	if err != nil {
		return tensor.Tensor{}, err
	}
	shape, err := d.dims()
	if err != nil {
		return tensor.Tensor{}, err
	}
	size, err := shape.Size(dtype)
	if err != nil {
		return tensor.Tensor{}, named(err)
	}
	if size > 0 {
		if err := d.checkData(shape); err != nil {
			return tensor.Tensor{}, err
		}
	}
	borrow := tensor.Borrow
	if readOnly {
		borrow = tensor.BorrowReadOnly
	}
	t, err := borrow(s, device.Addr(uint64(d.data)+d.byteOffset), release, dtype, shape...)
	return t, named(err)
}

// dims returns a copy, since the deleter may free the original at any moment.
func (d *dlTensor) dims() (tensor.Shape, error) {
	switch {
	case d.ndim < 0:
		return nil, invalid("ndim is negative (%d)", d.ndim)
	case d.ndim > tensor.MaxRank:
		return nil, unsupported("%d dimensions, where the most is %d", d.ndim, tensor.MaxRank)
	case d.ndim == 0:
		return nil, nil
	case d.shape == nil:
		return nil, invalid("a NULL shape for %d dimensions", d.ndim)
	}
	return append(tensor.Shape(nil), unsafe.Slice(d.shape, d.ndim)...), nil
}

// checkData is for a tensor that has elements, and whose size does not overflow.
func (d *dlTensor) checkData(shape tensor.Shape) error {
	if d.data == 0 {
		return invalid("NULL data for shape %s", shape)
	}
	if d.byteOffset > math.MaxUint64-uint64(d.data) {
		return invalid("byte_offset %d overflows address %#x", d.byteOffset, d.data)
	}
	if len(shape) == 0 || d.strides == nil { // before version 1.2, NULL meant dense
		return nil
	}
	strides, dense := unsafe.Slice(d.strides, len(shape)), int64(1)
	for i := len(shape) - 1; i >= 0; i-- {
		if shape[i] != 1 && strides[i] != dense {
			return unsupported("strides %s are not dense and row-major for shape %s; have the producer make it contiguous", tensor.Shape(strides), shape)
		}
		dense *= shape[i]
	}
	return nil
}
