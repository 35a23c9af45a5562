//go:build cgo && fake

package cuda

import (
	"bytes"
	"errors"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/fake"
	"github.com/sluice/sluice/internal/sim"
)

func ordinal(t *testing.T, card *fake.Sim) int {
	index, err := strconv.Atoi(strings.TrimPrefix(card.Spec(), "cuda:"))
	require.NoError(t, err)
	return index
}

func openSimulated(t *testing.T) (*fake.Sim, device.Device) {
	card := fake.New(t, fake.Config{Memory: 100 << 20})
	dev, err := Open(ordinal(t, card))
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, dev.Close()) })
	return card, dev
}

func newStream(t *testing.T, dev device.Device) device.Stream {
	s, err := dev.NewStream(0)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, dev.DestroyStream(s)) })
	return s
}

// exercise makes, uses and frees one of everything, yielding between calls.
func exercise(dev device.Device, value byte) (err error) {
	const size = 64
	var (
		addr device.Addr
		s    device.Stream
		e    device.Event
	)
	caps, got := dev.Capabilities(), make([]byte, size)
	for _, step := range []func(){
		func() { addr, err = dev.Alloc(size) },
		func() { s, err = dev.NewStream(0) },
		func() { e, err = dev.NewEvent() },
		func() { err = caps.Fill(s, addr, value, size) },
		func() { err = dev.RecordEvent(e, s) },
		func() { _, err = caps.QueryEvent(e) },
		func() { err = dev.WaitEvent(e) },
		func() { err = dev.WaitStream(s) },
		func() { err = dev.Download(got, addr) },
		func() { err = dev.DestroyEvent(e) },
		func() { err = dev.DestroyStream(s) },
		func() { err = dev.Free(addr, size) },
	} {
		if step(); err != nil {
			return err
		}
		runtime.Gosched()
	}
	if !bytes.Equal(got, bytes.Repeat([]byte{value}, size)) {
		return errors.New("the fill was lost")
	}
	return nil
}

func TestS33_GoroutinesKeepTheirDevice(t *testing.T) {
	const goroutines, rounds = 64, 20
	var cards [2]*fake.Sim
	var devs [2]device.Device
	for i := range cards {
		cards[i], devs[i] = openSimulated(t)
	}
	var wg sync.WaitGroup
	for g := range goroutines {
		wg.Go(func() {
			for range rounds {
				assert.NoError(t, exercise(devs[min(g%4, 1)], byte(g)))
			}
		})
	}
	wg.Wait()
	for i, share := range []int{goroutines / 4, goroutines * 3 / 4} {
		assert.Empty(t, cards[i].Violations())
		assert.EqualValues(t, share*rounds, cards[i].Ledger().Calls[fake.Malloc])
	}
}

// A kernel launches only while its stream's card is current, which shows
// what an engine that shares the thread would find.
func TestS33_TheThreadKeepsItsDevice(t *testing.T) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	cardA, a := openSimulated(t)
	_, b := openSimulated(t)
	onA, onB := newStream(t, a), newStream(t, b)

	outer, err := a.Bind()
	require.NoError(t, err)
	assert.NoError(t, exercise(b, 1))
	assert.ErrorIs(t, errOf(b.Alloc(1<<30)), device.ErrOutOfMemory)
	assert.NoError(t, fake.Kernel(onA, nil), "after calls on another card")

	inner, err := b.Bind()
	require.NoError(t, err)
	assert.NoError(t, fake.Kernel(onB, nil))
	assert.NoError(t, b.Unbind(inner))
	assert.NoError(t, fake.Kernel(onA, nil), "after a nested pair")
	assert.NoError(t, a.Unbind(outer))

	assert.NoError(t, errors.Join(a.WaitStream(onA), b.WaitStream(onB)))
	assert.Error(t, fake.Kernel(onA, nil), "no card is left current")
	assert.Len(t, cardA.Violations(), 1)
}

func TestS39_OldSymbolsAreNeverUsed(t *testing.T) {
	for _, symbol := range symbols {
		assert.NotZero(t, sim.LookupCUDA(symbol), symbol)
		assert.Zero(t, sim.LookupCUDA(symbol+"_v2"), "%s is the old name", symbol)
	}
	card, dev := openSimulated(t)
	assert.NoError(t, exercise(dev, 1))
	assert.Empty(t, card.Violations())

	// The old function is there to be found, and would have been noticed.
	d, err := newDriver(func(symbol string) unsafe.Pointer {
		return sim.LookupCUDA(strings.Replace(symbol, "cuMemFree_v2", "cuMemFree", 1))
	})
	require.NoError(t, err)
	mistaken, err := d.open(ordinal(t, card))
	require.NoError(t, err)
	addr, err := mistaken.Alloc(1)
	require.NoError(t, err)
	assert.Error(t, mistaken.Free(addr, 1))
	assert.Len(t, card.Violations(), 1)
	assert.NoError(t, errors.Join(dev.Free(addr, 1), mistaken.Close()))
}

func TestStickyErrorLosesOnlyItsDevice(t *testing.T) {
	card, dev := openSimulated(t)
	_, healthy := openSimulated(t)
	s, err := dev.NewStream(0)
	require.NoError(t, err)
	e, err := dev.NewEvent()
	require.NoError(t, err)
	card.Pause()
	require.NoError(t, dev.RecordEvent(e, s))
	waiter := make(chan error)
	go func() { waiter <- dev.WaitEvent(e) }()

	card.Inject(fake.Fault{Call: fake.EventQuery, Nth: 1, Code: 719, Sticky: true})
	done, err := dev.Capabilities().QueryEvent(e)
	assert.False(t, done)
	assert.EqualError(t, err, card.Spec()+": cuEventQuery: CUDA_ERROR_LAUNCH_FAILED: a kernel faulted (code 719)")
	for _, err := range []error{err, <-waiter, errOf(dev.Alloc(1)), dev.WaitStream(s)} {
		assert.ErrorIs(t, err, device.ErrDeviceLost)
	}
	assert.NoError(t, exercise(healthy, 1))
}

func TestCloseDoesNotWaitForAStuckCall(t *testing.T) {
	card, dev := openSimulated(t)
	entered, release := card.Stall(fake.MemInfo)
	stuck := make(chan error)
	go func() {
		_, _, err := dev.Capabilities().MemoryInfo()
		stuck <- err
	}()
	<-entered

	require.NoError(t, dev.Close())
	assert.ErrorIs(t, errOf(dev.Alloc(1)), device.ErrUnavailable)
	assert.Zero(t, card.Ledger().Calls[fake.Close], "the call still needs the context")
	release()
	assert.NoError(t, <-stuck)
	assert.EqualValues(t, 1, card.Ledger().Calls[fake.Close])
}

func TestCloseRacesWithCalls(t *testing.T) {
	card := fake.New(t, fake.Config{})
	const rounds = 200
	for range rounds {
		dev, err := Open(ordinal(t, card))
		require.NoError(t, err)
		var wg sync.WaitGroup
		for range 4 {
			wg.Go(func() {
				var err error
				for i := 0; err == nil; i++ {
					if _, _, err = dev.Capabilities().MemoryInfo(); i == 20 {
						assert.NoError(t, dev.Close())
					}
				}
				assert.ErrorContains(t, err, "it was closed")
			})
		}
		wg.Wait()
	}
	assert.EqualValues(t, rounds, card.Ledger().Calls[fake.Close])
}

func TestAnotherThreadsCaptureSurvives(t *testing.T) {
	card, dev := openSimulated(t)
	end := card.Capture(newStream(t, dev))
	assert.NoError(t, exercise(dev, 1))
	assert.True(t, end())
}
