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
	"github.com/sluice/sluice/internal/backend/backendtest"
	"github.com/sluice/sluice/internal/sim"
	"github.com/sluice/sluice/internal/sim/raw"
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

func TestGoroutinesKeepTheirDevice(t *testing.T) {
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
func TestTheThreadKeepsItsDevice(t *testing.T) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	cardA, a := openSimulated(t)
	_, b := openSimulated(t)
	onA, onB := newStream(t, a), newStream(t, b)

	outer, err := a.Bind()
	require.NoError(t, err)
	assert.NoError(t, exercise(b, 1))
	assert.ErrorIs(t, backendtest.ErrOf(b.Alloc(1<<30)), device.ErrOutOfMemory)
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

func TestOldSymbolsAreNeverUsed(t *testing.T) {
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
	for _, err := range []error{err, <-waiter, backendtest.ErrOf(dev.Alloc(1)), dev.WaitStream(s)} {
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
	assert.ErrorIs(t, backendtest.ErrOf(dev.Alloc(1)), device.ErrUnavailable)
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

func TestCheckStreamRefusesPerThreadAndOtherCardsStreams(t *testing.T) {
	card, dev := openSimulated(t)
	otherCard, other := openSimulated(t)
	check, ours, theirs := dev.Capabilities().CheckStream, newStream(t, dev), newStream(t, other)
	assert.NoError(t, errors.Join(check(0), check(1), check(ours)))
	for s, why := range map[device.Stream]string{2: "a different stream on each thread", theirs: "another card"} {
		assert.ErrorIs(t, check(s), device.ErrInvalid)
		assert.ErrorContains(t, check(s), why)
	}
	endOurs, endTheirs := card.Capture(ours), otherCard.Capture(theirs)
	assert.NoError(t, errors.Join(check(ours), check(theirs)), "a capturing stream cannot be asked")
	assert.True(t, endOurs())
	assert.True(t, endTheirs())
}

func TestCapturing(t *testing.T) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	card, dev := openSimulated(t)
	s := newStream(t, dev)
	var blocking device.Stream
	binding, err := dev.Bind()
	require.NoError(t, err)
	require.Zero(t, raw.CUDA("cuStreamCreate", uintptr(unsafe.Pointer(&blocking)), 0))
	require.NoError(t, dev.Unbind(binding))
	capturing := func() (which []device.Stream) {
		for _, s := range []device.Stream{0, 1, s, blocking} {
			yes, err := dev.Capabilities().Capturing(s)
			require.NoError(t, err)
			if yes {
				which = append(which, s)
			}
		}
		return which
	}
	assert.Empty(t, capturing())

	end := card.Capture(blocking)
	assert.Equal(t, []device.Stream{0, 1, blocking}, capturing())
	assert.True(t, end())

	end = card.Capture(s)
	assert.Equal(t, []device.Stream{s}, capturing())
	assert.Error(t, dev.WaitStream(s))
	assert.Len(t, card.Violations(), 1)
	assert.Equal(t, []device.Stream{s}, capturing(), "a ruined capture still takes no work")
	assert.False(t, end())
	assert.Empty(t, capturing())
	assert.NoError(t, dev.DestroyStream(blocking))
}

func TestCheckAddr(t *testing.T) {
	card, dev := openSimulated(t)
	otherCard, other := openSimulated(t)
	caps, s := dev.Capabilities(), newStream(t, dev)
	v := caps.Virtual
	made := func(addr device.Addr, err error) device.Addr {
		require.NoError(t, err)
		return addr
	}
	later := func(undo func() error) { t.Cleanup(func() { assert.NoError(t, undo()) }) }
	alloc := func(dev device.Device) device.Addr {
		addr := made(dev.Alloc(unit))
		later(func() error { return dev.Free(addr, unit) })
		return addr
	}
	mapped := func() device.Addr {
		addr := made(v.Reserve(unit))
		p, err := v.Create(unit)
		require.NoError(t, errors.Join(err, v.Map(addr, unit, p), v.SetAccess(addr, unit), v.Release(p)))
		later(func() error { return errors.Join(v.Unmap(addr, unit), v.Unreserve(addr, unit)) })
		return addr
	}
	// Each kind has a neighbour, so an overrun lands in good memory.
	plain, pooled := alloc(dev), made(caps.StreamAlloc.Alloc(s, unit))
	later(func() error { return caps.StreamAlloc.Free(s, pooled) })
	virtual, _, last := mapped(), mapped(), alloc(dev)
	require.Equal(t, plain+4*unit, last)
	freed := made(dev.Alloc(unit))
	require.NoError(t, dev.Free(freed, unit))
	pinned, err := caps.Pinned.Alloc(8)
	require.NoError(t, err)
	later(func() error { return caps.Pinned.Free(pinned) })
	onHost := func(b []byte) device.Addr { return device.Addr(uintptr(unsafe.Pointer(&b[0]))) }

	end := card.Capture(s)
	for name, tc := range map[string]struct {
		addr device.Addr
		size int64
		says string
	}{
		"allocation":          {plain, unit, ""},
		"stream-ordered":      {pooled + 1, unit - 1, ""},
		"two reservations":    {virtual, 2 * unit, ""},
		"past an allocation":  {plain + 1, unit, "run past the end"},
		"past stream-ordered": {pooled, unit + 1, "run past the end"},
		"past the mappings":   {virtual, 2*unit + 1, "run past the end"},
		"freed":               {freed, 1, "not device memory"},
		"pageable":            {onHost(make([]byte, 8)), 8, "not device memory"},
		"pinned":              {onHost(pinned), 8, "are host memory"},
		"another card":        {alloc(other), 1, "are memory of " + otherCard.Spec()},
	} {
		if err := caps.CheckAddr(tc.addr, tc.size); tc.says == "" {
			assert.NoError(t, err, name)
		} else {
			assert.ErrorIs(t, err, device.ErrInvalid, name)
			assert.ErrorContains(t, err, tc.says, name)
		}
	}
	assert.True(t, end())
}

// Relaxed mode makes these legal, so a test of a capture has to look for them.
func TestCallsDuringACaptureAreOnRecord(t *testing.T) {
	card, dev := openSimulated(t)
	v := dev.Capabilities().Virtual
	addr, err := v.Reserve(unit)
	require.NoError(t, err)
	p, err := v.Create(unit)
	require.NoError(t, errors.Join(err, v.Map(addr, unit, p)))
	end, before, counted := card.Capture(newStream(t, dev)), len(card.Log()), card.Ledger().Calls
	require.NoError(t, errors.Join(exercise(dev, 1), v.Unmap(addr, unit), v.Release(p), v.Unreserve(addr, unit)))
	assert.True(t, end())

	logged := map[fake.Call]int64{}
	for _, r := range card.Log()[before:] {
		logged[r.Call]++
	}
	// Download waits for a stream too.
	for call, want := range map[fake.Call]int64{fake.Free: 1, fake.Unmap: 1, fake.Release: 1, fake.StreamWait: 2, fake.EventWait: 1, fake.EventQuery: 1} {
		assert.Equal(t, want, logged[call], call)
		assert.Equal(t, want, card.Ledger().Calls[call]-counted[call], call)
	}
}
