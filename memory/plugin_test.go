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
func TestConcurrentFreesNameOnlyLiveEvents(t *testing.T) {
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

func TestOverlappingMemoryIsRefused(t *testing.T) {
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

func TestEverySplitIsAlignedAndPadded(t *testing.T) {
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

func TestPartlyOverlappingMemoryIsRefused(t *testing.T) {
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

// pluginError is the status with which some plugins answer every failure.
const pluginError = 3

func TestARefusedAllocationIsRetried(t *testing.T) {
	for _, call := range []fake.Call{fake.Malloc, fake.HostAlloc} {
		r := newSimRigOn(t, fake.Config{Face: fake.Plugin}, everything, memory.Config{})
		s, alloc := r.stream(), r.alloc
		if call == fake.HostAlloc {
			alloc = r.allocHost
		}
		r.free(alloc(s, 20*mib))
		r.sim.Inject(fake.Fault{Call: call, Nth: 1, Code: pluginError})
		before := r.calls(call)
		r.free(alloc(s, 30*mib))
		require.EqualValues(t, 2, r.calls(call)-before)
	}
}

// failingPeers makes the peer copies of a card fail with what the test sets.
type failingPeers struct {
	queuedErr, blockingErr     error
	queuedCalls, blockingCalls int
}

func (f *failingPeers) mix() mix {
	return mix{"failing peer copies", func(c *device.Capabilities) {
		queue, block := c.Peer.Copy, c.SyncPeerCopy
		c.Peer = &device.PeerCopy{Copy: func(s device.Stream, dst, src device.PeerAddr, size int64) error {
			f.queuedCalls++
			if f.queuedErr != nil {
				return f.queuedErr
			}
			return queue(s, dst, src, size)
		}}
		c.SyncPeerCopy = func(dst, src device.PeerAddr, size int64) error {
			f.blockingCalls++
			if f.blockingErr != nil {
				return f.blockingErr
			}
			return block(dst, src, size)
		}
	}}
}

// rigs returns two cards of one plugin, of which the first has these peer copies.
func (f *failingPeers) rigs(t *testing.T) (near, far simRig) {
	card := fake.Config{Face: fake.Plugin}
	return newSimRigOn(t, card, f.mix(), memory.Config{}), newSimRigOn(t, card, everything, memory.Config{})
}

func TestAFailedPeerCopyTakesTheNextRoute(t *testing.T) {
	const copies = 5
	for name, c := range map[string]struct {
		failingPeers
		wantBlocking int
	}{
		"the blocking copy": {failingPeers{queuedErr: device.ErrOutOfMemory}, copies},
		"the host":          {failingPeers{queuedErr: device.ErrInvalid, blockingErr: errors.New("no")}, 1},
	} {
		t.Run(name, func(t *testing.T) {
			near, far := c.rigs(t)
			s, farStream := near.stream(), far.stream()
			src, dst := near.alloc(s, 5*mib), far.alloc(farStream, 5*mib)
			for seed := range uint64(copies) {
				want := noise(seed, 5*mib)
				require.NoError(t, s.Upload(near.ctx, src, want))
				require.NoError(t, s.Copy(dst, src))
				far.expect(farStream, dst, want)
			}
			near.free(src, dst)
			assert.Equal(t, 1, c.queuedCalls)
			assert.Equal(t, c.wantBlocking, c.blockingCalls)
		})
	}
}

func TestAPeerCopyThatFailedOnceIsTriedAgainLater(t *testing.T) {
	peers := failingPeers{queuedErr: device.ErrOutOfMemory}
	near, far := peers.rigs(t)
	s := near.stream()
	src, dst := near.filled(s, 1, 7), far.alloc(far.stream(), 1)
	require.NoError(t, s.Copy(dst, src))
	peers.queuedErr = nil
	require.NoError(t, s.Copy(src, dst))
	require.Equal(t, 2, peers.queuedCalls, "the other direction is still tried")
	for range 1010 {
		require.NoError(t, s.Copy(dst, src))
	}
	assert.Equal(t, 12, peers.queuedCalls)
	near.free(src, dst)
}

func TestAPeerCopyThatLosesTheDeviceIsNotRepeated(t *testing.T) {
	peers := failingPeers{queuedErr: &device.Error{Backend: "another", Kind: device.ErrDeviceLost}}
	near, far := peers.rigs(t)
	s := near.stream()
	src, dst := near.alloc(s, kib), far.alloc(far.stream(), kib)
	require.ErrorIs(t, s.Copy(dst, src), device.ErrDeviceLost)
	assert.Zero(t, peers.blockingCalls)
	near.free(src, dst)
}
