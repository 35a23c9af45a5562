//go:build cgo && fake

package cuda

import (
	"bytes"
	"errors"
	"runtime"
	"sync"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/fake"
	"github.com/sluice/sluice/internal/sim/raw"
)

// roundTrip uses all three synchronous copies, on 16 bytes at addr.
func roundTrip(dev device.Device, addr device.Addr, value byte) error {
	want, got := bytes.Repeat([]byte{value}, 8), make([]byte, 8)
	if err := errors.Join(dev.Upload(addr, want), dev.Copy(addr+8, addr, 8), dev.Download(got, addr+8)); err != nil {
		return err
	}
	if !bytes.Equal(want, got) {
		return errors.New("the bytes changed")
	}
	return nil
}

// blockingStream makes a stream as an engine does, ordered with the legacy stream.
func blockingStream(t *testing.T, dev device.Device) (s device.Stream) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	binding, err := dev.Bind()
	require.NoError(t, err)
	require.Zero(t, raw.CUDA("cuStreamCreate", uintptr(unsafe.Pointer(&s)), 0))
	require.NoError(t, dev.Unbind(binding))
	t.Cleanup(func() { assert.NoError(t, dev.DestroyStream(s)) })
	return s
}

func TestCopiesLeaveAnEnginesCaptureIntact(t *testing.T) {
	card, dev := openSimulated(t)
	addr := allocate(t, dev, 16)
	end := card.Capture(blockingStream(t, dev))
	assert.NoError(t, roundTrip(dev, addr, 1))
	assert.True(t, end())
}

func TestCopiesDoNotWaitForTheDefaultStream(t *testing.T) {
	card := fake.New(t, fake.Config{Manual: true})
	dev := openWithout(t, card)
	addr := allocate(t, dev, 17)
	require.NoError(t, dev.Capabilities().Fill(0, addr+16, 1, 1))
	assert.NoError(t, roundTrip(dev, addr, 1))
	assert.Equal(t, 1, card.Ledger().Pending)
	card.Drain()
	assert.NoError(t, dev.WaitStream(0))
}

// stuckCopy starts a copy whose stream is held until release is called.
func stuckCopy(t *testing.T, card *fake.Sim, dev device.Device) (release func()) {
	addr := allocate(t, dev, 1)
	require.NoError(t, dev.Upload(addr, []byte{1}))
	log := card.Log()
	resume, done := card.PauseStream(log[len(log)-1].Stream), make(chan error)
	go func() { done <- dev.Upload(addr, []byte{2}) }()
	for card.Ledger().Pending == 0 {
		runtime.Gosched()
	}
	return func() {
		resume()
		assert.NoError(t, <-done)
	}
}

func TestStuckCopyHoldsUpNoOther(t *testing.T) {
	card, dev := openSimulated(t)
	release := stuckCopy(t, card, dev)
	assert.NoError(t, roundTrip(dev, allocate(t, dev, 16), 1))
	release()
}

func TestCopiesTakeTurnsOnACardTooFullForAStream(t *testing.T) {
	card := fake.New(t, fake.Config{HandleBytes: 1 << 20})
	dev := openWithout(t, card)
	addr := allocate(t, dev, 16)
	release := stuckCopy(t, card, dev)
	card.Occupy(1 << 40)
	before, done := card.Ledger().Calls[fake.StreamCreate], make(chan error, 1)
	go func() { done <- roundTrip(dev, addr, 1) }()
	for card.Ledger().Calls[fake.StreamCreate] == before && len(done) == 0 {
		runtime.Gosched()
	}
	release()
	assert.NoError(t, <-done)
	assert.Equal(t, 1, card.Ledger().Streams)
}

func TestCardThatIsFullWhenOpenedCopiesLater(t *testing.T) {
	card := fake.New(t, fake.Config{HandleBytes: 1 << 20})
	leave := card.Occupy(1 << 40)
	dev := openWithout(t, card)
	leave()
	addr := allocate(t, dev, 16)
	card.Occupy(1 << 40)
	assert.NoError(t, roundTrip(dev, addr, 1))
}

func TestBurstOfCopiesLeavesFewStreams(t *testing.T) {
	const callers = 32
	card, dev := openSimulated(t)
	addr := allocate(t, dev, 16*callers)
	_, release := card.Stall(fake.Copy)
	var wg sync.WaitGroup
	for i := range callers {
		wg.Go(func() { assert.NoError(t, roundTrip(dev, addr+16*device.Addr(i), byte(i))) })
	}
	for card.Ledger().Calls[fake.Copy] < callers {
		runtime.Gosched()
	}
	release()
	wg.Wait()
	assert.LessOrEqual(t, card.Ledger().Streams, 4)
}
