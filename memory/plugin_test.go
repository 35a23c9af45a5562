//go:build fake

package memory_test

import (
	"errors"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/fake"
	"github.com/sluice/sluice/memory"
)

// The simulator fails the test if the plugin sees a null, pending or destroyed event.
func TestS11_ConcurrentFreesNameOnlyLiveEvents(t *testing.T) {
	for _, card := range []fake.Config{{Face: fake.Plugin}, {Face: fake.Plugin, NoEventQuery: true}} {
		r := newSimRigOn(t, card, everything, memory.Config{Limit: 16 * mib})
		streams := []*memory.Stream{r.stream(), r.stream(), r.stream(), r.stream()}
		var done sync.WaitGroup
		for i := range 64 {
			home, user := streams[i%4], streams[(i+1)%4]
			done.Go(func() {
				for range 30 {
					x, err := r.Alloc(home, 100*kib)
					if !assert.NoError(t, err) {
						return
					}
					assert.NoError(t, errors.Join(user.Launch(func(h device.Stream) error {
						return fake.Kernel(h, nil, fake.Write(x.Addr(), x.Size()))
					}, x.Write()), x.Free()))
				}
			})
		}
		done.Wait()
		require.NotZero(t, r.calls(fake.EventRecord))
		require.LessOrEqual(t, r.Stats().PeakReserved, int64(16*mib))
	}
}

func TestS30_OverlappingMemoryIsRefused(t *testing.T) {
	r := newSimRigOn(t, fake.Config{Face: fake.Plugin, Overlapping: true}, everything, memory.Config{})
	s := r.stream()
	x := r.filled(s, 3*mib, 1)
	before := r.Stats()
	err := errorOf(r.Alloc(s, 3*mib))
	require.ErrorContains(t, err, r.sim.Spec())
	require.ErrorContains(t, err, "overlap")
	require.NotErrorIs(t, err, device.ErrOutOfMemory)
	require.Equal(t, before, r.Stats())
	r.expectFilled(s, x, 1)
	r.free(x)
}

func TestS30_EverySplitIsAlignedAndPadded(t *testing.T) {
	const alignment, padding = 4096, 96
	card := fake.Config{Face: fake.Plugin, Misaligned: true, Alignment: alignment, Padding: padding}
	r := newSimRigOn(t, card, everything, memory.Config{Limit: 20 * mib})
	streams := []*memory.Stream{r.stream(), r.stream()}
	var all []memory.Buffer
	for i, size := range []int64{1, alignment, alignment - padding, 5000, mib - 1, mib, 2 * mib, 3*mib + 1, 7} {
		s := streams[i%2]
		x := r.alloc(s, size)
		require.Zero(t, x.Addr()%alignment)
		// Spilling into the padding races with nothing, and stays within the segment.
		require.NoError(t, s.Launch(func(h device.Stream) error {
			return fake.Kernel(h, nil, fake.Write(x.Addr(), size+padding))
		}, x.Write()))
		all = append(all, x)
		require.Equal(t, r.sim.Ledger().Bytes, r.Stats().Reserved)
	}
	require.ErrorIs(t, errorOf(r.Alloc(streams[0], 20*mib)), memory.ErrTooLarge)
	r.free(all...)
	r.free(r.alloc(streams[0], 20*mib-2*alignment))
	require.LessOrEqual(t, r.sim.Ledger().PeakBytes, int64(20*mib))
}

// bounded is a device whose single allocations have a maximum.
type bounded struct {
	device.Device
	t *testing.T
}

func (d bounded) Info() device.Info {
	info := d.Device.Info()
	info.MaxAlloc = 3 * mib
	return info
}

func (d bounded) Alloc(size int64) (device.Addr, error) {
	assert.LessOrEqual(d.t, size, int64(3*mib))
	return d.Device.Alloc(size)
}

func TestNoSegmentPassesMaxAlloc(t *testing.T) {
	r := newSimRig(t, everything, memory.Config{})
	pool, err := memory.New(bounded{r.dev, t}, memory.Config{NoVirtualMemory: true})
	require.NoError(t, err)
	r.Pool = pool
	s := r.stream()
	r.free(r.alloc(s, 3*mib), r.alloc(s, 2*mib+1))
	require.ErrorIs(t, errorOf(r.Alloc(s, 3*mib+1)), memory.ErrTooLarge)
	require.NoError(t, pool.Close())
}

// repeating is a device whose next allocation is at the given address, if there is one.
type repeating struct {
	device.Device
	next *device.Addr
}

func (d repeating) Alloc(size int64) (addr device.Addr, err error) {
	if addr, *d.next = *d.next, 0; addr != 0 {
		return addr, nil
	}
	return d.Device.Alloc(size)
}

func TestS30_PartOverlapsAreRefusedToo(t *testing.T) {
	r := newSimRig(t, everything, memory.Config{})
	var next device.Addr
	pool, err := memory.New(repeating{r.dev, &next}, memory.Config{NoVirtualMemory: true})
	require.NoError(t, err)
	r.Pool = pool
	s := r.stream()
	x := r.alloc(s, 4*mib)
	requireRefused := func() {
		for _, next = range []device.Addr{x.Addr() - 2*mib, x.Addr() + 2*mib} {
			require.ErrorContains(t, errorOf(r.Alloc(s, 4*mib)), "overlap")
		}
	}
	requireRefused()

	// A segment that the driver would not take back is still the pool's.
	r.free(x)
	r.sim.Inject(fake.Fault{Call: fake.Free, Nth: 1, Code: unknownError})
	require.Error(t, r.Trim(r.ctx))
	requireRefused()
	require.NoError(t, pool.Close())
}

type padded struct{ device.Device }

func (d padded) Info() device.Info {
	info := d.Device.Info()
	info.Padding = 32
	return info
}

func TestGrowableHasItsPaddingMapped(t *testing.T) {
	r := newSimRig(t, everything, memory.Config{})
	pool, err := memory.New(padded{r.dev}, memory.Config{})
	require.NoError(t, err)
	r.Pool = pool
	s := r.stream()
	kv := r.growable(s, 2*mib, 6*mib)
	for _, size := range []int64{2 * mib, 4 * mib, 6 * mib} {
		kv = r.grow(kv, size)
		require.NoError(t, s.Launch(func(h device.Stream) error {
			return fake.Kernel(h, nil, fake.Write(kv.Addr(), size+32))
		}, kv.Write()))
	}
	r.free(kv)
	require.NoError(t, pool.Close())
}
