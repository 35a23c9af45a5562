//go:build fake && cgo

package ort_test

import (
	"errors"
	"math"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/fake"
	"github.com/sluice/sluice/memory"
	"github.com/sluice/sluice/memory/hook"
	"github.com/sluice/sluice/memory/ort"
)

func TestNewRefusesBadInput(t *testing.T) {
	r, other := newRig(t, "host", memory.Config{}, 0), newRig(t, "host", memory.Config{}, 0)
	xpu := newRig(t, fake.New(t, fake.Config{Face: fake.XPU5}).Spec(), memory.Config{}, 0)
	for name, c := range map[string]struct {
		library string
		scope   *memory.Scope
		stream  *memory.Stream
		want    error
	}{
		"no scope":              {"libc.so.6", nil, r.stream, memory.ErrInvalid},
		"no stream":             {"libc.so.6", r.scope, nil, memory.ErrInvalid},
		"another pool's stream": {"libc.so.6", r.scope, other.stream, memory.ErrInvalid},
		"XPU":                   {"libc.so.6", xpu.scope, xpu.stream, device.ErrUnsupported},
		"no name":               {"", r.scope, r.stream, device.ErrUnavailable},
		"no such file":          {t.TempDir() + "/libonnxruntime.so", r.scope, r.stream, device.ErrUnavailable},
		"another library":       {"libc.so.6", r.scope, r.stream, device.ErrUnavailable},
	} {
		_, err := ort.New(c.library, c.scope, c.stream)
		assert.ErrorIs(t, err, c.want, name)
	}
	assert.Zero(t, r.pool.Stats().PeakReserved)
}

func TestNewRefusesAnOldLibrary(t *testing.T) {
	r, engine := newRig(t, "host", memory.Config{}, 0), loadStandIn(t)
	engine.configure(22, false)
	_, err := ort.New(engine.path, r.scope, r.stream)
	assert.ErrorIs(t, err, device.ErrUnavailable)
	assert.ErrorContains(t, err, "1.22.2, and 1.23 or later")
}

func TestLoadLeavesTheEnvironmentAsItWas(t *testing.T) {
	s := newRig(t, "host", memory.Config{}, 0).newSession(t)
	untouched := func() {
		t.Helper()
		registered, references := s.engine.environment()
		assert.Zero(t, registered)
		assert.Zero(t, references)
	}
	assert.NoError(t, s.Load(func() error {
		s.free(s.mustAlloc(t, 1))
		return nil
	}))
	untouched()
	broken := errors.New("broken model")
	assert.Same(t, broken, s.Load(func() error { return broken }))
	untouched()
	assert.Panics(t, func() { _ = s.Load(func() error { panic(broken) }) })
	untouched()
	assert.ErrorIs(t, s.Load(nil), memory.ErrInvalid)
	s.engine.configure(24, true)
	assert.ErrorContains(t, s.Load(func() error { return broken }), "RegisterAllocator: no allocators today")
	untouched()
}

func TestHostBlocksSuitTheCPUProvider(t *testing.T) {
	r := newRig(t, "host", memory.Config{}, 0)
	s := r.newSession(t)
	assert.Equal(t, "Cpu 0", s.info())
	assert.Nil(t, s.ProviderOptions())
	for _, size := range []uintptr{1, 63, 257, 4097, 2 * mib} {
		before := r.scope.Stats().Allocated
		block := s.mustAlloc(t, size)
		defer s.free(block)
		assert.Zero(t, block%256)
		assert.GreaterOrEqual(t, r.scope.Stats().Allocated-before, int64(size+30), "kernels read past the end")
	}
}

func TestSizesAtTheEdges(t *testing.T) {
	s := newRig(t, "host", memory.Config{}, 0).newSession(t)
	for _, how := range []entry{alloc, reserve, allocOnStream} {
		block, err := s.call(how, 0, s.stream)
		assert.NoError(t, err)
		assert.Zero(t, block)
		for _, size := range []uintptr{math.MaxInt64, math.MaxUint64 - 8, math.MaxUint64} {
			_, err = s.call(how, size, s.stream)
			assert.ErrorIs(t, ort.Explain(err), memory.ErrTooLarge)
		}
	}
	assert.Zero(t, s.Stats().Allocs)
}

func TestRefusalsAtOnceEachKeepTheirOwnCause(t *testing.T) {
	s := newRig(t, fake.New(t, fake.Config{}).Spec(), memory.Config{}, mib).newSession(t)
	defer s.free(s.mustAlloc(t, mib))
	var threads sync.WaitGroup
	for thread := range int64(8) {
		threads.Go(func() {
			for i := range int64(50) {
				size := 1000*thread + i + 1
				_, err := s.alloc(uintptr(size))
				if oom, ok := errors.AsType[*memory.OOMError](ort.Explain(err)); assert.True(t, ok, err) {
					assert.Equal(t, size, oom.Requested)
				}
			}
		})
	}
	threads.Wait()
	assert.ErrorIs(t, s.Err(), memory.ErrQuota)
	assert.NoError(t, s.Err())
}

func TestBadFreesHarmNothing(t *testing.T) {
	r := newRig(t, "host", memory.Config{}, 0)
	s := r.newSession(t)
	mine, err := r.scope.Alloc(r.stream, mib)
	require.NoError(t, err)
	kept, freed := s.mustAlloc(t, mib), s.mustAlloc(t, mib)
	s.free(freed)
	s.free(0)
	require.NoError(t, s.Err())

	before := r.pool.Stats()
	for name, block := range map[string]device.Addr{"second": freed, "unknown": 0x1234, "inner": kept + 256, "Go's": mine.Addr()} {
		s.free(block)
		assert.ErrorIs(t, s.Err(), memory.ErrInvalid, name)
		assert.Equal(t, before, r.pool.Stats(), name)
	}
	s.free(kept)
	assert.NoError(t, s.Err())
	assert.NoError(t, mine.Free())
	assert.Equal(t, hook.Stats{Allocs: 2, Frees: 2, Failures: 4}, s.Stats())
}

func TestCallsAfterClose(t *testing.T) {
	s := newRig(t, fake.New(t, fake.Config{}).Spec(), memory.Config{}, 0).newSession(t)
	block := s.mustAlloc(t, mib)
	assert.ErrorIs(t, s.Close(), ort.ErrInUse)
	assert.EqualValues(t, mib, s.Stats().Live)
	s.free(block)
	require.NoError(t, s.Close())

	for _, how := range []entry{alloc, reserve, allocOnStream} {
		_, err := s.call(how, mib, s.stream)
		assert.ErrorIs(t, ort.Explain(err), memory.ErrClosed)
		assert.ErrorIs(t, s.Err(), memory.ErrClosed)
	}
	s.free(block)
	assert.ErrorIs(t, s.Err(), memory.ErrClosed)
	assert.Contains(t, s.info(), "Cuda")
	assert.ErrorIs(t, s.Load(func() error { return nil }), memory.ErrClosed)
	assert.Equal(t, hook.Stats{Allocs: 1, Frees: 1}, s.Stats())
}

func TestTheScopeClosesFirst(t *testing.T) {
	r := newRig(t, "host", memory.Config{}, 0)
	s := r.newSession(t)
	block := s.mustAlloc(t, mib)
	require.NoError(t, r.scope.Close())
	_, err := s.alloc(mib)
	assert.ErrorIs(t, ort.Explain(err), memory.ErrClosed)
	assert.ErrorIs(t, s.Err(), memory.ErrClosed)
	assert.ErrorIs(t, s.Close(), ort.ErrInUse)
	assert.EqualValues(t, mib+32, s.Stats().Live)
	s.free(block)
	assert.NoError(t, s.Err())
	assert.NoError(t, s.Close())
}

func TestCloseWaitsForAnAllocationUnderWay(t *testing.T) {
	sim := fake.New(t, fake.Config{NoVirtualMemory: true})
	s := newRig(t, sim.Spec(), memory.Config{}, 0).newSession(t)
	entered, release := sim.Stall(fake.Malloc)
	blocks, closed := make(chan device.Addr), make(chan error)
	go func() {
		block, err := s.alloc(mib)
		assert.NoError(t, err)
		blocks <- block
	}()
	<-entered
	go func() {
		go release()
		closed <- s.Close()
	}()
	assert.ErrorIs(t, <-closed, ort.ErrInUse)
	s.free(<-blocks)
}
