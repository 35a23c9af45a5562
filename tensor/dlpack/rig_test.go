//go:build cgo

package dlpack

import (
	"context"
	"sync/atomic"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/memory"
	"github.com/sluice/sluice/tensor"
)

const mib = 1 << 20

// target is a device, with what DLPack should call its own memory and its pinned memory.
type target struct {
	name         string
	spec         func(*testing.T) string
	card, pinned deviceType
}

// The simulator adds its faces.
var targets = []target{{"host", func(*testing.T) string { return "host" }, deviceCPU, deviceCPU}}

// rig is a small pool with a stream of its own, and one that stands for the other library's.
type rig struct {
	target
	t            *testing.T
	ctx          context.Context
	dev          device.Device
	pool         *memory.Pool
	ours, theirs *memory.Stream
}

func newRig(t *testing.T, target target) *rig {
	dev, err := sluice.Open(target.spec(t))
	require.NoError(t, err)
	pool, err := memory.New(dev, memory.Config{Limit: 16 * mib, AllocTimeout: -1})
	require.NoError(t, err)
	ours, err := pool.NewStream(memory.StreamConfig{})
	require.NoError(t, err)
	handle, err := dev.NewStream(0)
	require.NoError(t, err)
	theirs, err := pool.BorrowStream(handle)
	require.NoError(t, err)
	// The deadline only turns a hang into a failure.
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	t.Cleanup(func() {
		cancel()
		assert.NoError(t, pool.Close(), "nothing is leaked or still lent")
		assert.NoError(t, dev.DestroyStream(handle))
		assert.NoError(t, dev.Close())
	})
	return &rig{target, t, ctx, dev, pool, ours, theirs}
}

func onEachDevice(t *testing.T, test func(*testing.T, *rig)) {
	for _, target := range targets {
		t.Run(target.name, func(t *testing.T) { test(t, newRig(t, target)) })
	}
}

// must ends the test if a call that returns a tensor fails.
func (r *rig) must(x tensor.Tensor, err error) tensor.Tensor {
	r.t.Helper()
	require.NoError(r.t, err)
	return x
}

// counting returns a float32 tensor of 0, 1, 2 and so on, which is freed at the end.
func (r *rig) counting(shape ...int64) tensor.Tensor {
	x := r.must(tensor.New(tensor.Queue{Stream: r.ours}, tensor.Float32, shape...))
	r.t.Cleanup(func() { _ = x.Free() }) // unless the test has
	data := make([]float32, x.Len())
	for i := range data {
		data[i] = float32(i)
	}
	require.NoError(r.t, tensor.Upload(r.ctx, r.ours, x, data))
	return x
}

func (r *rig) floats(x tensor.Tensor) []float32 {
	r.t.Helper()
	got, err := tensor.ToSlice[float32](r.ctx, r.ours, x)
	require.NoError(r.t, err)
	return got
}

// offer is another library's float32[2, 3], for a test to alter.
type offer struct {
	*exported[versioned]
	*versioned
	deletions atomic.Int32
	deleted   chan struct{}
}

func (r *rig) offer() *offer {
	x := r.counting(8)
	require.NoError(r.t, r.ours.Wait(r.ctx))
	o := &offer{deleted: make(chan struct{})}
	o.exported = (*exported[versioned])(newManaged(unsafe.Sizeof(*o.exported), "", func() {
		o.deletions.Add(1)
		close(o.deleted)
	}))
	o.versioned = &o.managed
	o.shape, o.strides = [tensor.MaxRank]int64{2, 3}, [tensor.MaxRank]int64{3, 1}
	o.managed = versioned{version: version{1, 0}, deleter: ourDeleter, tensor: dlTensor{
		data: uintptr(x.Addr()), device: dlDevice{r.card, int32(r.dev.Info().Index)},
		ndim: 2, dtype: dataType{codeFloat, 32, 1}, shape: &o.shape[0], strides: &o.strides[0],
	}}
	return o
}

func (o *offer) pointer() unsafe.Pointer { return unsafe.Pointer(o.versioned) }

func (r *rig) awaitDeletion(o *offer) {
	r.t.Helper()
	select {
	case <-o.deleted:
	case <-r.ctx.Done():
		require.FailNow(r.t, "the deleter was not called")
	}
}
