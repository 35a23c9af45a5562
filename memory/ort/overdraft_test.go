//go:build fake && cgo

package ort_test

import (
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/internal/sim/raw"
	"github.com/sluice/sluice/memory"
	"github.com/sluice/sluice/memory/ort"
)

func TestARefusalInALoopWaitsForTheNextAllocationOutside(t *testing.T) {
	for name, c := range map[string]struct {
		refuse func(rig, *session) error
		want   error
	}{
		"quota":     {func(rig, *session) error { return nil }, memory.ErrTooLarge},
		"full pool": {func(r rig, _ *session) error { return fill(t, r) }, device.ErrOutOfMemory},
		"scope":     {func(r rig, _ *session) error { return r.scope.Close() }, memory.ErrClosed},
		"stream":    {func(r rig, _ *session) error { return r.stream.Close() }, memory.ErrClosed},
		"pool":      {func(r rig, _ *session) error { return r.pool.Close() }, memory.ErrClosed},
		"allocator": {func(_ rig, s *session) error { return s.Close() }, memory.ErrClosed},
	} {
		var limit int64
		if name == "quota" {
			limit = mib
		}
		r := newRig(t, "host", memory.Config{Limit: 4 * mib}, limit)
		s := r.newSession(t)
		require.NoError(t, c.refuse(r, s), name)

		block, err := s.call(allocInLoop, mib, 0)
		require.NoError(t, err, name)
		assert.Zero(t, block%256, name)
		assert.Equal(t, ort.Overdraft{Allocs: 1, Live: mib + 32, Peak: mib + 32}, s.Overdraft(), name)
		assert.ErrorIs(t, s.Err(), c.want, name)
		s.free(block)
		assert.NoError(t, s.Err(), name)
		assert.Zero(t, s.Overdraft().Live, name)

		_, err = s.alloc(1)
		assert.ErrorIs(t, ort.Explain(err), c.want, name)
		if name == "quota" {
			s.free(s.mustAlloc(t, 1))
		}
	}
}

func fill(t *testing.T, r rig) error {
	b, err := r.pool.Alloc(r.stream, 4*mib)
	t.Cleanup(func() { assert.NoError(t, b.Free()) })
	return err
}

func TestABuildWhoseLoopsCannotBeToldIsRefused(t *testing.T) {
	r, engine := newRig(t, "host", memory.Config{}, 0), loadStandIn(t)
	raw.Call(engine.resolve("standin_be_minimal"))
	a, err := ort.New(engine.path, r.scope, r.stream)
	require.NoError(t, err)
	assert.ErrorIs(t, a.Load(func() error { return nil }), device.ErrUnavailable)
	registered, references := engine.environment()
	assert.Zero(t, registered)
	assert.Zero(t, references)
	assert.NoError(t, a.Close())
}

// A kernel may keep a block until its loop is over, so another thread cannot wait for ever.
func TestAnOverdraftThatIsKeptHangsNoOtherThread(t *testing.T) {
	s := newRig(t, "host", memory.Config{}, mib).newSession(t)
	var blocks [3]device.Addr
	raw.Call(s.engine.resolve("standin_alloc_on_threads"), s.pointer, mib, uintptr(unsafe.Pointer(&blocks)), uintptr(len(blocks)))
	assert.EqualValues(t, 3*(mib+32), s.Overdraft().Live)
	for _, block := range blocks {
		s.free(block)
	}
	assert.Zero(t, s.Overdraft().Live)
}
