//go:build cgo && fake

package xpu

import (
	"bytes"
	"errors"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/device/devicetest"
	"github.com/sluice/sluice/fake"
	"github.com/sluice/sluice/internal/backend/backendtest"
)

const gib = 1 << 30

func eachGeneration(t *testing.T, test func(t *testing.T, cfg fake.Config)) {
	t.Run("XRE4", func(t *testing.T) { test(t, fake.Config{Face: fake.XPU4, Memory: 100 << 20, Seed: 4}) })
	t.Run("XRE5", func(t *testing.T) { test(t, fake.Config{Face: fake.XPU5, Memory: 100 << 20, Seed: 5}) })
}

func openCard(t *testing.T, sim *fake.Sim) device.Device {
	index, err := strconv.Atoi(strings.TrimPrefix(sim.Spec(), "xpu:"))
	require.NoError(t, err)
	dev, err := Open(index)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, dev.Close()) })
	return dev
}

func openSimulated(t *testing.T, cfg fake.Config) (*fake.Sim, device.Device) {
	sim := fake.New(t, cfg)
	return sim, openCard(t, sim)
}

func newStream(t *testing.T, dev device.Device) device.Stream {
	s, err := dev.NewStream(0)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, errors.Join(dev.WaitStream(s), dev.DestroyStream(s))) })
	return s
}

func alloc(t *testing.T, dev device.Device, size int64) device.Addr {
	addr, err := dev.Alloc(size)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, dev.Free(addr, size)) })
	return addr
}

func read(t *testing.T, dev device.Device, addr device.Addr, size int) string {
	got := make([]byte, size)
	require.NoError(t, dev.Download(got, addr))
	return string(got)
}

// launch queues a kernel that sets size bytes to value.
func launch(dev device.Device, s device.Stream, addr device.Addr, value byte, size int64) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	b, err := dev.Bind()
	if err != nil {
		return err
	}
	fill := func(mem [][]byte) { copy(mem[0], bytes.Repeat([]byte{value}, int(size))) }
	return errors.Join(fake.Kernel(s, fill, fake.Write(addr, size)), dev.Unbind(b))
}

func TestEachGenerationConforms(t *testing.T) {
	eachGeneration(t, func(t *testing.T, cfg fake.Config) {
		sims := []*fake.Sim{fake.New(t, cfg), fake.New(t, cfg)}
		dev := openCard(t, sims[0])
		assert.True(t, dev.Info().Simulated)
		assert.ElementsMatch(t, map[fake.Face][]string{fake.XPU4: offeredByWholeXRE4, fake.XPU5: offeredByWholeXRE5}[cfg.Face], backendtest.Offered(dev))

		opens := 0
		devicetest.Run(t, func(t *testing.T) device.Device {
			if !strings.HasSuffix(t.Name(), "SecondOpen") {
				opens++
			}
			return openCard(t, sims[opens%2])
		})
	})
}

func TestListShowsTheDefaultCards(t *testing.T) {
	cards, err := List()
	require.NoError(t, err)
	require.Len(t, cards, 2)
	assert.Equal(t, "xpu:1", cards[1].Spec())
	assert.True(t, cards[1].Simulated)
	_, err = Open(2)
	assert.ErrorIs(t, err, device.ErrUnavailable)
	assert.ErrorContains(t, err, "found xpu:0, xpu:1")
}

// XRE 4 has no queued work of its own, so the suite cannot see its waits.
func TestWaitsCoverKernels(t *testing.T) {
	eachGeneration(t, func(t *testing.T, cfg fake.Config) {
		_, dev := openSimulated(t, cfg)
		addr, first, second := alloc(t, dev, 4), newStream(t, dev), newStream(t, dev)
		e, err := dev.NewEvent()
		require.NoError(t, err)

		require.NoError(t, errors.Join(launch(dev, first, addr, 'a', 4), dev.WaitStream(first)))
		assert.Equal(t, "aaaa", read(t, dev, addr, 4))
		require.NoError(t, errors.Join(launch(dev, first, addr, 'b', 4), dev.RecordEvent(e, first), dev.WaitEvent(e)))
		assert.Equal(t, "bbbb", read(t, dev, addr, 4))
		require.NoError(t, errors.Join(launch(dev, first, addr, 'c', 4), dev.RecordEvent(e, first),
			dev.Capabilities().StreamWaitEvent(second, e), launch(dev, second, addr, 'd', 2), dev.WaitStream(second)))
		assert.Equal(t, "ddcc", read(t, dev, addr, 4))
		assert.NoError(t, dev.DestroyEvent(e))
	})
}

// exercise makes, uses and frees one of everything, yielding between calls.
func exercise(dev device.Device, value byte) (err error) {
	const size = 64
	var (
		addr device.Addr
		s    device.Stream
		e    device.Event
	)
	want, got := bytes.Repeat([]byte{value}, size), make([]byte, size)
	for _, step := range []func(){
		func() { addr, err = dev.Alloc(size) },
		func() { s, err = dev.NewStream(0) },
		func() { e, err = dev.NewEvent() },
		func() { err = dev.Upload(addr, want) },
		func() { err = dev.RecordEvent(e, s) },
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
	if !bytes.Equal(got, want) {
		return errors.New("the upload was lost")
	}
	return nil
}

func TestGoroutinesKeepTheirDevice(t *testing.T) {
	eachGeneration(t, func(t *testing.T, cfg fake.Config) {
		const goroutines, rounds = 64, 5
		var sims [2]*fake.Sim
		var devs [2]device.Device
		for i := range sims {
			sims[i], devs[i] = openSimulated(t, cfg)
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
			assert.EqualValues(t, share*rounds, sims[i].Ledger().Calls[fake.Malloc])
		}
	})
}

// A kernel launches only while its stream's card is current, which shows what
// an engine that shares the thread would find.
func TestTheThreadKeepsItsDevice(t *testing.T) {
	eachGeneration(t, func(t *testing.T, cfg fake.Config) {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		simA, a := openSimulated(t, cfg)
		_, b := openSimulated(t, cfg)
		onA, onB := newStream(t, a), newStream(t, b)

		outer, err := a.Bind()
		require.NoError(t, err)
		assert.NoError(t, exercise(b, 1))
		assert.ErrorIs(t, backendtest.ErrOf(b.Alloc(gib)), device.ErrOutOfMemory)
		assert.NoError(t, fake.Kernel(onA, nil), "after calls on another card")

		inner, err := b.Bind()
		require.NoError(t, err)
		assert.NoError(t, fake.Kernel(onB, nil))
		assert.NoError(t, b.Unbind(inner))
		assert.NoError(t, fake.Kernel(onA, nil), "after a nested pair")
		assert.NoError(t, a.Unbind(outer))

		assert.Error(t, fake.Kernel(onA, nil), "the card is no longer current")
		assert.Len(t, simA.Violations(), 1)
	})
}

func TestBothMemoriesLandOnTheirCard(t *testing.T) {
	eachGeneration(t, func(t *testing.T, cfg fake.Config) {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		current, other := openSimulated(t, cfg)
		sim, dev := openSimulated(t, cfg)
		b, err := other.Bind()
		require.NoError(t, err)
		defer func() { assert.NoError(t, other.Unbind(b)) }()
		held := func() [2]int64 { return [2]int64{sim.Ledger().Bytes, sim.Ledger().L3Bytes} }

		l3 := dev.Capabilities().L3
		fast, err := l3.Alloc(5000)
		require.NoError(t, err)
		assert.Equal(t, [2]int64{0, 5000}, held())
		slow, err := dev.Alloc(70000)
		require.NoError(t, err)
		assert.Equal(t, [2]int64{70000, 5000}, held())
		assert.NoError(t, l3.Free(fast, 5000))
		assert.Equal(t, [2]int64{70000, 0}, held())
		assert.NoError(t, dev.Free(slow, 70000))
		assert.Zero(t, held())
		assert.Zero(t, current.Ledger().Calls[fake.Malloc]+current.Ledger().Calls[fake.Free])
	})
}

func TestFailedWaitsAndFreesReachTheCaller(t *testing.T) {
	eachGeneration(t, func(t *testing.T, cfg fake.Config) {
		sim, dev := openSimulated(t, cfg)
		addr, s := alloc(t, dev, 4), newStream(t, dev)
		require.NoError(t, launch(dev, s, addr, 'a', 4))

		sim.Inject(fake.Fault{Call: fake.StreamWait, Nth: 1, Code: -715})
		err := dev.WaitStream(s)
		assert.ErrorContains(t, err, sim.Spec()+": xpu_wait: XPUERR_TIMEOUT")
		assert.NotErrorIs(t, err, device.ErrDeviceLost)
		require.NoError(t, dev.WaitStream(s))
		assert.Equal(t, "aaaa", read(t, dev, addr, 4))

		sim.Inject(fake.Fault{Call: fake.Free, Nth: 1, Code: -716})
		assert.ErrorContains(t, dev.Free(addr, 4), "xpu_free: XPUERR_BUSY")
		assert.EqualValues(t, 4, sim.Ledger().Bytes, "so the cleanup frees it again")
	})
}

func TestStickyErrorLosesOnlyItsCard(t *testing.T) {
	eachGeneration(t, func(t *testing.T, cfg fake.Config) {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		sim, dev := openSimulated(t, cfg)
		_, healthy := openSimulated(t, cfg)
		s, err := dev.NewStream(0)
		require.NoError(t, err)
		e, err := dev.NewEvent()
		require.NoError(t, err)

		b, err := dev.Bind()
		require.NoError(t, err)
		sim.Inject(fake.Fault{Call: fake.StreamWait, Nth: 1, Sticky: true})
		assert.ErrorContains(t, dev.WaitStream(s), "KEXCEPTION")
		assert.ErrorContains(t, dev.RecordEvent(e, s), "NOSUPPORT")
		for _, err := range []error{dev.WaitStream(s), dev.RecordEvent(e, s), backendtest.ErrOf(dev.Alloc(1))} {
			assert.ErrorIs(t, err, device.ErrDeviceLost)
		}
		assert.NoError(t, dev.Unbind(b))
		assert.NoError(t, exercise(healthy, 1))
	})
}

func TestEqualAddressesOnTwoCards(t *testing.T) {
	eachGeneration(t, func(t *testing.T, cfg fake.Config) {
		_, a := openSimulated(t, cfg)
		_, b := openSimulated(t, cfg)
		addr := alloc(t, a, 4)
		require.Equal(t, addr, alloc(t, b, 4))
		require.NoError(t, errors.Join(a.Upload(addr, []byte("aaaa")), b.Upload(addr, []byte("bbbb"))))
		require.NoError(t, a.Capabilities().SyncPeerCopy(
			device.PeerAddr{Index: a.Info().Index, Addr: addr}, device.PeerAddr{Index: b.Info().Index, Addr: addr}, 2))
		assert.Equal(t, "bbaa", read(t, a, addr, 4))
		assert.Equal(t, "bbbb", read(t, b, addr, 4))
	})
}

func TestBuffersSpanRegions(t *testing.T) {
	eachGeneration(t, func(t *testing.T, cfg fake.Config) {
		for name, sizes := range map[string][]int64{
			"larger than a region":   {9 * gib},
			"no one region has room": {2 * gib, 3 * gib},
		} {
			t.Run(name, func(t *testing.T) {
				cfg.Memory = 0
				for _, size := range sizes {
					cfg.Memory += size
				}
				sim, dev := openSimulated(t, cfg)
				var addr device.Addr
				for _, size := range sizes {
					addr = alloc(t, dev, size)
				}
				assert.Equal(t, cfg.Memory, sim.Ledger().Bytes)
				end, edge := addr+device.Addr(sizes[len(sizes)-1]), (addr/(4*gib)+1)*4*gib
				require.Less(t, edge, end)
				for _, at := range []device.Addr{addr, edge - 2, end - 4} {
					require.NoError(t, dev.Upload(at, []byte("abcd")))
					assert.Equal(t, "abcd", read(t, dev, at, 4))
				}
				assert.ErrorIs(t, backendtest.ErrOf(dev.Alloc(gib)), device.ErrOutOfMemory)
			})
		}
	})
}

func TestTheDefaultStreamWorksInEveryCall(t *testing.T) {
	eachGeneration(t, func(t *testing.T, cfg fake.Config) {
		sim, dev := openSimulated(t, cfg)
		caps, own, addr := dev.Capabilities(), newStream(t, dev), alloc(t, openCard(t, sim), 4)
		assert.Nil(t, caps.CheckAddr, "cards have equal addresses")
		e, err := dev.NewEvent()
		require.NoError(t, err)
		write := func(s device.Stream, text string) {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			b, err := dev.Bind()
			require.NoError(t, err)
			require.NoError(t, errors.Join(fake.Kernel(s, func(mem [][]byte) { copy(mem[0], text) }, fake.Write(addr, 4)), dev.Unbind(b)))
		}
		write(0, "aaaa")
		require.NoError(t, errors.Join(dev.RecordEvent(e, 0), caps.StreamWaitEvent(own, e), dev.WaitEvent(e)))
		write(own, "bbb")
		require.NoError(t, errors.Join(dev.RecordEvent(e, own), caps.StreamWaitEvent(0, e)))
		write(0, "c")
		require.NoError(t, errors.Join(dev.WaitStream(0), dev.DestroyEvent(e)))
		assert.Equal(t, "cbba", read(t, dev, addr, 4))

		if a := caps.Async; a != nil {
			through, err := caps.Pinned.Alloc(1)
			require.NoError(t, err)
			require.NoError(t, errors.Join(a.Download(0, through, addr), a.Copy(0, addr, addr+3, 1), a.Upload(0, addr+3, through),
				dev.WaitStream(0), caps.Pinned.Free(through)))
			assert.Equal(t, "abbc", read(t, dev, addr, 4))
		}
	})
}

func TestHostCopiesBeyondTheDriversLimit(t *testing.T) {
	const size = 341 << 20
	edges := []int{0, 256<<20 - 2, size - 4}
	_, dev := openSimulated(t, fake.Config{Face: fake.XPU5})
	caps, addr, s := dev.Capabilities(), alloc(t, dev, size), newStream(t, dev)
	host, err := caps.Pinned.Alloc(size)
	require.NoError(t, err)
	defer func() { assert.NoError(t, caps.Pinned.Free(host)) }()
	roundTrip := func(prefix string, upload, download func() error) {
		for i, at := range edges {
			copy(host[at:], prefix+strconv.Itoa(i))
		}
		require.NoError(t, errors.Join(upload(), dev.WaitStream(s)))
		for i, at := range edges {
			assert.Equal(t, prefix+strconv.Itoa(i), read(t, dev, addr+device.Addr(at), 4))
			clear(host[at:][:4])
		}
		require.NoError(t, errors.Join(download(), dev.WaitStream(s)))
		for i, at := range edges {
			assert.Equal(t, prefix+strconv.Itoa(i), string(host[at:][:4]))
		}
	}
	roundTrip("now", func() error { return dev.Upload(addr, host) }, func() error { return dev.Download(host, addr) })
	roundTrip("put", func() error { return caps.Async.Upload(s, addr, host) }, func() error { return caps.Async.Download(s, host, addr) })
}
