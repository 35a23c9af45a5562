package integration

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	onnx "github.com/yalue/onnxruntime_go"

	"github.com/sluice/sluice/memory"
	"github.com/sluice/sluice/memory/ort"
)

func TestAModelRunsFromThePool(t *testing.T) {
	for _, config := range []memory.Config{{}, {NoVirtualMemory: true}} {
		r := newRig(t, config)
		m := r.serve("model", 0, 1)
		weights := m.scope.Stats().Allocated
		assert.GreaterOrEqual(t, weights, int64(weightBytes))
		assert.Less(t, weights, int64(weightBytes+kib))

		r.pool.ResetPeaks()
		// From the second Run of a shape on, ONNX Runtime takes one block for all.
		for _, rows := range []int{1, 200, 200, 200, 7} {
			require.NoError(t, m.check(rows))
			assert.Equal(t, weights, m.scope.Stats().Allocated)
		}
		assert.GreaterOrEqual(t, m.scope.Stats().PeakAllocated, weights+2*200*rowBytes)

		require.NoError(t, m.close())
		require.NoError(t, m.allocator.Err())
		require.NoError(t, r.pool.Trim(t.Context()))
		assert.Zero(t, r.pool.Stats().Allocated)
		assert.Zero(t, r.pool.Stats().Reserved)
	}
}

func TestTwoModelsKeepTheirOwnQuotas(t *testing.T) {
	const rows = 600
	r := newRig(t, memory.Config{})
	small, large := r.prepare("small", 512*kib), r.prepare("large", 16*mib)
	var work sync.WaitGroup
	work.Go(func() { assert.NoError(t, small.load(1)) })
	work.Go(func() { assert.NoError(t, large.load(2)) })
	work.Wait()
	require.False(t, t.Failed())
	weights := small.scope.Stats().Allocated
	assert.Equal(t, weights, large.scope.Stats().Allocated)

	for range 3 {
		work.Go(func() { assert.NoError(t, large.check(rows)) })
		work.Go(func() { assert.ErrorIs(t, small.check(rows), memory.ErrQuota) })
	}
	work.Wait()
	assert.NoError(t, small.check(10))
	assert.LessOrEqual(t, small.scope.Stats().PeakAllocated, int64(512*kib))
	assert.Greater(t, large.scope.Stats().PeakAllocated, int64(512*kib))

	require.NoError(t, small.close())
	assert.Equal(t, weights, r.pool.Stats().Allocated)
	assert.NoError(t, large.check(10))
	require.NoError(t, large.close())
	assert.Zero(t, r.pool.Stats().Allocated)
}

func TestOnTheHostBothUsersShareOnePeak(t *testing.T) {
	r := newRig(t, memory.Config{})
	m := r.prepare("model", 0)
	// Its one tensor is its weight, repeated to just under 70 MiB.
	const size, rows = 70 * mib, (70*mib - 2*kib) / 64
	require.NoError(t, m.loadModel(model(
		input("x", int64Type, 2), output("y", float32Type, 1, 1), matrix("w", 16, integers(1, 16)),
		node("Expand", []string{"w", "x"}, "large"), node("ReduceMax", []string{"large"}, "y"),
	), "x"))
	shape, err := onnx.NewTensor(onnx.NewShape(2), []int64{rows, 16})
	require.NoError(t, err)
	out := []onnx.Value{nil}
	require.NoError(t, m.session.Run([]onnx.Value{shape}, out))
	require.NoError(t, errors.Join(shape.Destroy(), out[0].Destroy(), m.close()))
	peak := r.pool.Stats().PeakReserved
	assert.InDelta(t, size, m.scope.Stats().PeakAllocated, 4*kib)

	mine, err := r.pool.NewStream(memory.StreamConfig{})
	require.NoError(t, err)
	b, err := r.pool.Alloc(mine, size)
	require.NoError(t, err)
	require.NoError(t, b.Free())
	assert.Equal(t, peak, r.pool.Stats().PeakReserved)
	assert.EqualValues(t, size+r.pool.Granule(), peak, "the weight has a granule of its own")
}

func TestAForgottenConfigEntryIsReported(t *testing.T) {
	m := newRig(t, memory.Config{}).prepare("model", 0)
	require.NoError(t, m.options.Destroy())
	var err error
	m.options, err = onnx.NewSessionOptions()
	require.NoError(t, err)

	err = m.load(1)
	assert.ErrorIs(t, err, ort.ErrUnused)
	assert.ErrorContains(t, err, "session.use_env_allocators")
	assert.NoError(t, m.check(10))
	assert.Zero(t, m.allocator.Stats().Allocs)
}

func TestALaterSessionDoesNotGetTheAllocator(t *testing.T) {
	m := newRig(t, memory.Config{}).serve("model", 0, 1)
	before := m.allocator.Stats()
	other, err := onnx.NewDynamicAdvancedSessionWithONNXData(m.network.onnx(), []string{"x"}, []string{"y"}, m.options)
	require.NoError(t, err)
	require.NoError(t, other.Destroy())
	assert.Equal(t, before, m.allocator.Stats())
}

func TestCloseUnderALiveSessionIsRefused(t *testing.T) {
	r := newRig(t, memory.Config{})
	m := r.serve("model", 0, 1)
	assert.ErrorIs(t, m.allocator.Close(), ort.ErrInUse)
	// These weights would land on the first model's, had they been freed.
	other := r.serve("other", 0, 2)
	assert.NoError(t, m.check(10))
	assert.NoError(t, other.check(10))
}

// docs/onnxruntime.md rests on this, which differs between versions.
func TestTheCPUProviderKeepsLargeWeightsThatItDoesNotPack(t *testing.T) {
	m := newRig(t, memory.Config{}).prepare("model", 0)
	require.NoError(t, m.loadModel(model(
		input("x", float32Type, width, width), output("y", float32Type, width, width),
		matrix("packed", width, integers(1, width*width)), node("MatMul", []string{"x", "packed"}, "product"),
		node("Relu", []string{"product"}, "positive"),
		matrix("kept", width, integers(2, width*width)), node("Mul", []string{"positive", "kept"}, "y"),
	), "x"))
	assert.InDelta(t, width*rowBytes, m.scope.Stats().Allocated, kib)
}

func TestAModelWithoutWeightsOutlivesItsAllocator(t *testing.T) {
	m := newRig(t, memory.Config{}).prepare("model", 0)
	relu := model(input("x", float32Type, 0, width), output("y", float32Type, 0, width), node("Relu", []string{"x"}, "y"))
	require.ErrorIs(t, m.loadModel(relu, "x"), ort.ErrUnused)
	_, err := m.run(make([]float32, width))
	require.NoError(t, err)
	assert.Positive(t, m.allocator.Stats().Allocs)

	require.NoError(t, m.allocator.Close())
	_, err = m.run(make([]float32, width))
	assert.ErrorIs(t, err, memory.ErrClosed)
}

func TestLoadsNest(t *testing.T) {
	r := newRig(t, memory.Config{})
	outer, inner := r.prepare("outer", 0), r.prepare("inner", 0)
	outer.network = newNetwork(1)
	require.NoError(t, outer.allocator.Load(func() (err error) {
		require.NoError(t, inner.load(2))
		outer.session, err = onnx.NewDynamicAdvancedSessionWithONNXData(outer.network.onnx(), []string{"x"}, []string{"y"}, outer.options)
		return err
	}))
	for _, m := range []*served{outer, inner} {
		assert.InDelta(t, weightBytes, m.scope.Stats().Allocated, kib)
		assert.NoError(t, m.check(10))
	}
}

func TestASessionThatOutlivesItsScopeNeverGivesAnotherAnswer(t *testing.T) {
	r := newRig(t, memory.Config{CloseTimeout: 50 * time.Millisecond})
	// With its output given, this session needs no memory beyond its packed weight.
	load := func(seed uint64) (*served, func() error) {
		m, weights := r.prepare("model", 0), integers(seed, width*width)
		require.NoError(t, m.loadModel(model(input("x", float32Type, 1, width), output("y", float32Type, 1, width),
			matrix("w", width, weights), node("MatMul", []string{"x", "w"}, "y")), "x"))
		return m, func() error {
			x, y := make([]float32, width), make([]float32, width)
			x[0] = 1
			in, err1 := onnx.NewTensor(onnx.NewShape(1, width), x)
			out, err2 := onnx.NewTensor(onnx.NewShape(1, width), y)
			require.NoError(t, errors.Join(err1, err2))
			err := errors.Join(m.session.Run([]onnx.Value{in}, []onnx.Value{out}), in.Destroy(), out.Destroy())
			if err == nil && !slices.Equal(y, weights[:width]) {
				return errWrongOutput
			}
			return err
		}
	}
	first, checkFirst := load(1)
	deep := r.serve("deep", 0, 3)
	check := func() {
		t.Helper()
		require.NoError(t, checkFirst())
		require.ErrorIs(t, deep.check(10), memory.ErrClosed)
	}

	require.NoError(t, errors.Join(first.scope.Close(), deep.scope.Close()))
	check()
	second, checkSecond := load(2)
	check()
	require.NoError(t, errors.Join(checkSecond(), second.close(), r.pool.Trim(t.Context())))
	check()
	require.ErrorIs(t, r.pool.Close(), context.DeadlineExceeded)
	check()
	require.Positive(t, r.pool.Stats().Reserved)

	for _, m := range []*served{first, deep} {
		require.NoError(t, m.session.Destroy())
		m.session = nil
		require.Zero(t, m.allocator.Stats().Live)
	}
	for errors.Is(r.pool.Close(), context.DeadlineExceeded) {
		runtime.Gosched()
	}
	require.Zero(t, r.pool.Stats().Reserved)
}
