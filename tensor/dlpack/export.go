package dlpack

import (
	"context"
	"fmt"
	"unsafe"

	"github.com/sluice/sluice/memory"
	"github.com/sluice/sluice/tensor"
)

// Export returns a DLManagedTensorVersioned*, in C memory, for a consumer whose
// stream is s. The consumer calls its deleter once, from any thread; if it is never
// handed on, call [Delete].
//
// Until then t is lent, as by [memory.Stream.Lend]: it may be freed, and its scope
// closed, at once. A tensor over a read-only buffer is exported read-only. For one
// in pinned memory, which the consumer may read on the host, Export waits for its work,
// until ctx ends. Nothing else waits.
func Export(ctx context.Context, s *memory.Stream, t tensor.Tensor) (unsafe.Pointer, error) {
	return exportVersioned(ctx, s, t, t.Buffer().ReadOnly())
}

// ExportReadOnly is Export with the read-only flag. The consumer is ordered as a reader.
func ExportReadOnly(ctx context.Context, s *memory.Stream, t tensor.Tensor) (unsafe.Pointer, error) {
	return exportVersioned(ctx, s, t, true)
}

func exportVersioned(ctx context.Context, s *memory.Stream, t tensor.Tensor, readOnly bool) (unsafe.Pointer, error) {
	e, where, err := export[versioned](ctx, s, t, readOnly)
	if err != nil {
		return nil, err
	}
	m := &e.managed
	m.version, m.deleter = version{majorVersion, minorVersion}, ourDeleter
	if readOnly {
		m.flags = flagReadOnly
	}
	e.describe(&m.tensor, t, where)
	return unsafe.Pointer(m), nil
}

// ExportLegacy is Export for a DLManagedTensor*. That has no flags, so a read-only
// buffer is [memory.ErrReadOnly].
func ExportLegacy(ctx context.Context, s *memory.Stream, t tensor.Tensor) (unsafe.Pointer, error) {
	if t.Buffer().ReadOnly() {
		return nil, fmt.Errorf("dlpack: %w, which the legacy struct cannot say", memory.ErrReadOnly)
	}
	e, where, err := export[legacy](ctx, s, t, false)
	if err != nil {
		return nil, err
	}
	e.managed.deleter = ourDeleter
	e.describe(&e.managed.tensor, t, where)
	return unsafe.Pointer(&e.managed), nil
}

// exported is all that the deleter frees, in one piece of C memory.
type exported[M versioned | legacy] struct {
	managed        M // first, so that its address is the allocation's
	shape, strides [tensor.MaxRank]int64
}

func export[M versioned | legacy](ctx context.Context, s *memory.Stream, t tensor.Tensor, readOnly bool) (_ *exported[M], where dlDevice, _ error) {
	switch {
	case errNoCgo != nil:
		return nil, where, errNoCgo
	case ctx == nil:
		return nil, where, invalid("nil context")
	case ctx.Err() != nil:
		return nil, where, ctx.Err()
	case s.Pool() == nil:
		return nil, where, errNoStream
	case t.IsZero():
		return nil, where, invalid("the zero Tensor")
	case t.Pool() != s.Pool():
		return nil, where, invalid("%s does not lie in the stream's pool", t)
	}
	where = deviceOf(t) // first, since a buffer that is freed meanwhile no longer says
	release, err := lend(ctx, s, t.Buffer(), readOnly)
	if err != nil {
		return nil, where, named(err)
	}
	return (*exported[M])(newManaged(unsafe.Sizeof(exported[M]{}), s.Pool().DeviceInfo().Spec(), release)), where, nil
}

func lend(ctx context.Context, s *memory.Stream, b memory.Buffer, readOnly bool) (release func(), err error) {
	if b == (memory.Buffer{}) { // an empty tensor's
		return func() {}, nil
	}
	if b.Kind() == memory.KindHost { // no stream can hold back a reader on the host
		if _, err := b.Bytes(ctx); err != nil {
			return nil, err
		}
	}
	if readOnly {
		return s.Lend(b.Read())
	}
	return s.Lend(b.Write())
}

func (e *exported[M]) describe(d *dlTensor, t tensor.Tensor, where dlDevice) {
	d.device, d.dtype, d.ndim = where, dataTypes[t.DType()], int32(t.Rank())
	d.shape, d.strides = &e.shape[0], &e.strides[0]
	stride := int64(1)
	for i := t.Rank() - 1; i >= 0; i-- {
		e.shape[i], e.strides[i] = t.Dim(i), stride
		stride *= max(1, t.Dim(i))
	}
	if t.Size() > 0 {
		// dlpack.h would have a view's start in byte_offset, but PyTorch ignores that in silence.
		d.data = uintptr(t.Addr())
	}
}
