//go:build cgo && fake

package xpu

import (
	"errors"
	"runtime"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/fake"
	"github.com/sluice/sluice/internal/backend/backendtest"
	"github.com/sluice/sluice/internal/sim/raw"
)

func freeMemory(t *testing.T, dev device.Device) int64 {
	free, total, err := dev.Capabilities().MemoryInfo()
	require.NoError(t, err)
	require.Equal(t, dev.Info().Memory, total)
	return free
}

func TestFreeMemoryCountsOtherProcesses(t *testing.T) {
	eachGeneration(t, func(t *testing.T, cfg fake.Config) {
		sim, dev := openSimulated(t, cfg)
		_, other := openSimulated(t, cfg)
		alloc(t, dev, 10<<20)
		sim.Occupy(20 << 20)
		assert.EqualValues(t, 70<<20, freeMemory(t, dev))
		assert.EqualValues(t, 100<<20, freeMemory(t, other))
	})
}

// The simulator's XPUML has the default cards at indexes that are neither their
// numbers nor their ids.
func TestFreeMemoryIsThatOfTheCardWithTheSameID(t *testing.T) {
	var cards [2]device.Device
	for i := range cards {
		dev, err := Open(i)
		require.NoError(t, err)
		t.Cleanup(func() { assert.NoError(t, dev.Close()) })
		cards[i] = dev
	}
	before := [2]int64{freeMemory(t, cards[0]), freeMemory(t, cards[1])}
	alloc(t, cards[1], gib)
	assert.Equal(t, [2]int64{before[0], before[1] - gib}, [2]int64{freeMemory(t, cards[0]), freeMemory(t, cards[1])})
}

func TestACompanionThatDoesNotAnswerIsAbsent(t *testing.T) {
	for call, lacks := range map[fake.Call][]string{fake.MemInfo: {"MemoryInfo"}, fake.Capture: {"Capturing", "WaitDevice"}} {
		sim := fake.New(t, fake.Config{Face: fake.XPU5})
		sim.Inject(fake.Fault{Call: call})
		dev := openCard(t, sim)
		assert.ElementsMatch(t, offeredByWholeXRE5, append(backendtest.Offered(dev), lacks...))
		assert.NoError(t, exercise(dev, 1))
	}
}

func TestCompanionsFailuresNameTheCall(t *testing.T) {
	sim, dev := openSimulated(t, fake.Config{Face: fake.XPU5})
	ask := func() (memory, capture error) {
		_, _, memory = dev.Capabilities().MemoryInfo()
		return memory, backendtest.ErrOf(dev.Capabilities().Capturing(0))
	}
	stop := sim.Inject(fake.Fault{})
	memory, capture := ask()
	assert.ErrorContains(t, memory, sim.Spec()+": xpumlDeviceGetMemoryInfo: XPUML_ERROR_UNKNOWN")
	assert.ErrorContains(t, capture, sim.Spec()+": cuStreamIsCapturing: CUDA_ERROR_UNKNOWN")
	assert.NotErrorIs(t, errors.Join(memory, capture), device.ErrDeviceLost)
	stop()

	sim.Inject(fake.Fault{Sticky: true})
	memory, capture = ask()
	assert.ErrorIs(t, memory, device.ErrDeviceLost)
	assert.ErrorIs(t, capture, device.ErrDeviceLost)
}

func TestCapturingFollowsOneStreamsCapture(t *testing.T) {
	sim, dev := openSimulated(t, fake.Config{Face: fake.XPU5})
	s, other := newStream(t, dev), newStream(t, dev)
	capturing := func(s device.Stream) bool {
		answer, err := dev.Capabilities().Capturing(s)
		require.NoError(t, err)
		return answer
	}
	end := sim.Capture(s)
	assert.Equal(t, []bool{true, false, false}, []bool{capturing(s), capturing(other), capturing(0)})
	assert.ErrorContains(t, dev.WaitStream(s), "STREAM_CAPTURE_UNSUPPORTED")
	assert.Len(t, sim.Violations(), 1)
	assert.True(t, capturing(s), "a ruined capture still takes the stream's work")
	assert.False(t, end())
	assert.False(t, capturing(s))
}

func TestAnotherThreadsCaptureSurvives(t *testing.T) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	sim, dev := openSimulated(t, fake.Config{Face: fake.XPU5})
	caps, own := dev.Capabilities(), newStream(t, dev)
	end := sim.Capture(newStream(t, dev))
	assert.NoError(t, exercise(dev, 1))
	host, err := caps.Pinned.Alloc(1)
	require.NoError(t, err)
	e, err := dev.NewEvent()
	require.NoError(t, err)
	assert.NoError(t, errors.Join(caps.Pinned.Free(host), dev.RecordEvent(e, own), backendtest.ErrOf(caps.QueryEvent(e)), dev.DestroyEvent(e)))
	assert.True(t, end())

	var mode int32 // global
	require.Zero(t, raw.CUDA("cuThreadExchangeStreamCaptureMode", uintptr(unsafe.Pointer(&mode))))
	assert.Zero(t, mode, "the thread has its own capture mode back")
}
