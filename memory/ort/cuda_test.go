//go:build fake && cgo

package ort_test

import (
	"bytes"
	"errors"
	"fmt"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/fake"
	"github.com/sluice/sluice/memory"
	"github.com/sluice/sluice/memory/ort"
)

// onCard runs fn as ONNX Runtime would: with the card current, and unknown to the pool.
func onCard(t *testing.T, spec string, fn func(dev device.Device) error) {
	dev, err := sluice.Open(spec)
	require.NoError(t, err)
	defer func() { require.NoError(t, dev.Close()) }()
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	binding, err := dev.Bind()
	require.NoError(t, err)
	assert.NoError(t, fn(dev))
	require.NoError(t, dev.Unbind(binding))
}

func TestEveryArgumentArrivesOnCardOne(t *testing.T) {
	r := newRig(t, "cuda:1", memory.Config{}, 0)
	s := r.newSession(t)
	require.NotZero(t, s.stream)
	assert.Equal(t, "Cuda 1", s.info())
	assert.Equal(t, "1", s.ProviderOptions()["device_id"])
	assert.Equal(t, fmt.Sprint(uintptr(s.stream)), s.ProviderOptions()["user_compute_stream"])

	for _, how := range []entry{alloc, reserve, allocOnStream} {
		size := 12345 + int64(how)
		block, err := s.call(how, uintptr(size), s.stream)
		require.NoError(t, err)
		assert.Equal(t, size, r.scope.Stats().Allocated)
		assert.Zero(t, block%256, "ONNX Runtime's kernels count on this alignment")
		onCard(t, "cuda:1", func(dev device.Device) error {
			require.NoError(t, fake.Kernel(s.stream, func(mem [][]byte) { mem[0][size-1] = byte(size) }, fake.Write(block, size)))
			last := make([]byte, 1)
			require.NoError(t, errors.Join(dev.WaitStream(s.stream), dev.Download(last, block+device.Addr(size-1))))
			assert.Equal(t, byte(size), last[0])
			return nil
		})
		s.free(block)
		assert.Zero(t, r.scope.Stats().Allocated)
	}
	assert.NoError(t, s.Err())
}

func TestAnotherComputeStreamIsRefused(t *testing.T) {
	r := newRig(t, fake.New(t, fake.Config{}).Spec(), memory.Config{}, 0)
	s := r.newSession(t)
	other, err := r.pool.NewStream(memory.StreamConfig{})
	require.NoError(t, err)

	_, err = s.call(allocOnStream, mib, other.Handle())
	assert.ErrorIs(t, ort.Explain(err), memory.ErrInvalid)
	assert.ErrorContains(t, err, fmt.Sprintf("stream %#x, not on %#x", uintptr(other.Handle()), uintptr(s.stream)))
	assert.Zero(t, r.scope.Stats().PeakAllocated)
}

func TestOnTheCardBothUsersShareOnePeak(t *testing.T) {
	const size = 70 * mib
	for seed := range uint64(4) {
		sim := fake.New(t, fake.Config{Memory: 100 * mib, Seed: seed})
		r := newRig(t, sim.Spec(), memory.Config{}, 0)
		s := r.newSession(t)
		mine, err := r.pool.NewStream(memory.StreamConfig{})
		require.NoError(t, err)

		// The simulator reports a race unless the fill follows this kernel.
		// Opening the card takes a granule for a moment, so that comes before the block.
		onCard(t, sim.Spec(), func(device.Device) error {
			block := s.mustAlloc(t, size)
			defer s.free(block)
			return fake.Kernel(s.stream, nil, fake.Write(block, size))
		})
		b, err := r.pool.Alloc(mine, size)
		require.NoError(t, err)
		require.NoError(t, mine.Fill(b, 1))
		require.NoError(t, mine.Wait(t.Context()))
		require.NoError(t, b.Free())
		assert.EqualValues(t, size, sim.Ledger().PeakBytes)
	}
}

func TestABlockWithoutAStreamIsIdle(t *testing.T) {
	for _, how := range []entry{alloc, reserve, allocOnStream} {
		sim := fake.New(t, fake.Config{})
		s := newRig(t, sim.Spec(), memory.Config{}, 0).newSession(t)
		tensor := s.mustAlloc(t, mib)
		onCard(t, sim.Spec(), func(device.Device) error { return fake.Kernel(s.stream, nil, fake.Write(tensor, mib)) })
		s.free(tensor)

		weight, err := s.call(how, mib, 0)
		require.NoError(t, err)
		require.Equal(t, tensor, weight)
		onCard(t, sim.Spec(), func(dev device.Device) error { return dev.Upload(weight, bytes.Repeat([]byte{7}, mib)) })
		s.free(weight)
		sim.Drain()
		assert.Empty(t, sim.Violations())
	}
}

func TestTheComputeStreamNeverWaits(t *testing.T) {
	sim := fake.New(t, fake.Config{})
	s := newRig(t, sim.Spec(), memory.Config{}, 0).newSession(t)
	defer sim.Pause()()
	for range 10 {
		block := s.mustAlloc(t, mib)
		onCard(t, sim.Spec(), func(device.Device) error { return fake.Kernel(s.stream, nil, fake.Write(block, mib)) })
		s.free(block)
	}
	assert.GreaterOrEqual(t, sim.Ledger().Pending, 10)
}

func TestAFailedWaitGivesTheBlockBack(t *testing.T) {
	sim := fake.New(t, fake.Config{})
	s := newRig(t, sim.Spec(), memory.Config{}, 0).newSession(t)
	s.free(s.mustAlloc(t, mib))
	heal := sim.Inject(fake.Fault{Call: fake.EventRecord, Nth: 1})
	_, err := s.call(reserve, mib, 0)
	heal()
	assert.ErrorAs(t, ort.Explain(err), new(*device.Error))
	assert.Zero(t, s.Stats().Live)
}

func TestTheComputeStreamLastsUntilTheAllocatorCloses(t *testing.T) {
	sim := fake.New(t, fake.Config{})
	r := newRig(t, sim.Spec(), memory.Config{}, 0)
	s := r.newSession(t)
	weight := s.mustAlloc(t, mib)
	require.NoError(t, r.stream.Close())

	// A Run whose tensors are all bound allocates nothing, so it cannot be refused.
	onCard(t, sim.Spec(), func(device.Device) error { return fake.Kernel(s.stream, nil, fake.Write(weight, mib)) })
	s.free(weight)
	other, err := r.pool.NewStream(memory.StreamConfig{})
	require.NoError(t, err)
	b, err := r.pool.Alloc(other, mib)
	require.NoError(t, errors.Join(err, other.Fill(b, 1), b.Free(), other.Close()))

	require.NoError(t, errors.Join(s.Close(), r.pool.Close()))
}
