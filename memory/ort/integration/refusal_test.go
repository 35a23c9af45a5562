package integration

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	onnx "github.com/yalue/onnxruntime_go"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/memory"
)

func TestARefusalFailsOneRunWithItsCause(t *testing.T) {
	m := newRig(t, memory.Config{}).serve("model", 512*kib, 1)
	weights := m.scope.Stats().Allocated

	err := m.check(600)
	oom, ok := errors.AsType[*memory.OOMError](err)
	require.True(t, ok, err)
	assert.Equal(t, memory.CauseQuota, oom.Cause)
	assert.Equal(t, "model", oom.Scope)
	assert.NotErrorIs(t, err, memory.ErrTooLarge)
	assert.ErrorContains(t, err, oom.Error())
	assert.Equal(t, weights, m.scope.Stats().Allocated)
	assert.NoError(t, m.check(10))

	assert.ErrorIs(t, m.check(2000), memory.ErrTooLarge)
	assert.NoError(t, m.check(10))
}

func TestONNXRuntimeIsAmongTheOwners(t *testing.T) {
	r := newRig(t, memory.Config{Limit: 4 * mib})
	m := r.serve("model", 0, 1)
	owner := memory.Owner{Scope: "model/onnxruntime", Allocated: m.scope.Stats().Allocated}
	_, err := r.pool.Alloc(r.stream, 4*mib)
	oom, ok := errors.AsType[*memory.OOMError](err)
	require.True(t, ok, err)
	assert.Equal(t, []memory.Owner{owner}, oom.Owners)

	// The other way round, Go has filled the pool.
	b, err := r.pool.Alloc(r.stream, 3*mib)
	require.NoError(t, err)
	oom, ok = errors.AsType[*memory.OOMError](m.check(4000))
	require.True(t, ok)
	assert.Equal(t, memory.CauseFull, oom.Cause)
	assert.Equal(t, []memory.Owner{{Allocated: 3 * mib}, owner}, oom.Owners)
	require.NoError(t, b.Free())
	assert.NoError(t, m.check(10))
}

func TestARefusalAtAnyPointOfLoadingLeavesNothing(t *testing.T) {
	r := newRig(t, memory.Config{})
	points := map[int64]bool{}
	for limit := int64(32 * kib); ; limit += 32 * kib {
		m := r.prepare("model", limit)
		err := m.load(1)
		if err == nil {
			assert.NoError(t, m.check(1))
			break
		}
		require.ErrorIs(t, err, memory.ErrQuota)
		require.Zero(t, r.pool.Stats().Allocated)
		points[m.allocator.Stats().Allocs] = true
	}
	assert.Len(t, points, layers)
}

// sweep leaves a model ever more room, until run has succeeded a few times. The
// runs after the first success take their tensors as one block.
func sweep(r rig, m *served, step int64, run func() error) (refusals int) {
	idle := m.scope.Stats()
	for room, successes := step, 0; successes < 3; room += step {
		filler, err := m.scope.Alloc(r.stream, idle.Limit-idle.Allocated-room)
		require.NoError(r, err)
		if err = run(); err == nil {
			successes++
		} else {
			require.ErrorIs(r, err, device.ErrOutOfMemory)
			refusals++
		}
		require.NoError(r, filler.Free())
		require.Equal(r, idle.Allocated, m.scope.Stats().Allocated)
	}
	return refusals
}

func TestARefusalAtAnyPointOfARunLeavesNothing(t *testing.T) {
	for _, mode := range []onnx.ExecutionMode{onnx.ExecutionModeSequential, onnx.ExecutionModeParallel} {
		r := newRig(t, memory.Config{})
		m := r.prepare("model", 4*mib)
		require.NoError(t, errors.Join(m.options.SetExecutionMode(mode), m.options.SetInterOpNumThreads(2), m.load(1)))
		assert.Greater(t, sweep(r, m, 8*rowBytes, func() error { return m.check(32) }), 4)
	}
}
