//go:build fake && cgo

package smoke

import (
	"context"
	"errors"
	"runtime"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/fake"
	"github.com/sluice/sluice/internal/sim/raw"
)

// anySize lifts the bound that riggedConfig puts on buffers in a short run.
func anySize(d *rigged) { d.info.MaxAlloc = 0 }

// onSpin has tg call hook in place of each slow kernel.
func onSpin(tg *target, hook func(device.Stream)) {
	tg.loadKernels = func(dev device.Device) (kernels, error) {
		k, err := loadTestKernels(dev)
		return hookedKernels{k, hook}, err
	}
}

type hookedKernels struct {
	kernels
	hook func(device.Stream)
}

func (k hookedKernels) Spin(s device.Stream, _ time.Duration) error {
	k.hook(s)
	return k.kernels.Spin(s, 0)
}

// The slow kernel is played by a pause, so that it outlasts the other stream's
// work however busy this machine is.
func TestKernelOrderNoticesEachMissingWait(t *testing.T) {
	for nth, want := range overtakings {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			card := &forgetfulCard{sim: fake.New(t, fake.Config{}), ignored: nth + 1}
			tg := open(t, riggedConfig(card.sim.Spec(), card.rig))
			tg.caps.QueryStream = card.endRace
			onSpin(tg, card.hold)
			_, err := tg.kernelOrder(t.Context())
			assert.ErrorContains(t, err, want)
			assert.NotEmpty(t, card.sim.Violations())
		})
	}
}

func TestKernelViewNoticesAViewOfOtherMemory(t *testing.T) {
	sim := fake.New(t, fake.Config{})
	tg := open(t, riggedConfig(sim.Spec(), func(d *rigged) {
		anySize(d)
		v := *d.caps.Virtual
		d.caps.Virtual.Map = func(a device.Addr, n int64, _ device.Physical) error {
			p, err := v.Create(n)
			return errors.Join(err, v.Map(a, n, p), v.Release(p))
		}
	}))
	_, err := tg.kernelView(t.Context())
	assert.ErrorContains(t, err, "after a write through the view")
}

// staleKernels plays a card whose cache goes by address: once a kernel has read
// an address for which cached is true, later reads of it copy nothing new.
type staleKernels struct {
	kernels
	cached func(nth int) bool // of the addresses, in the order of their first reads
	nth    map[device.Addr]int
}

func (k staleKernels) Copy(s device.Stream, dst, src device.Addr, size int64) error {
	if nth, again := k.nth[src]; !again {
		k.nth[src] = len(k.nth)
	} else if k.cached(nth) {
		return nil
	}
	return k.kernels.Copy(s, dst, src, size)
}

func TestKernelViewNoticesStaleReads(t *testing.T) {
	for want, cached := range map[string]func(int) bool{
		"at the holes' addresses after a write through the view": func(nth int) bool { return nth < 2 },
		"through the view after a write at a hole's address":     func(nth int) bool { return nth == 2 },
	} {
		tg := open(t, riggedConfig(fake.New(t, fake.Config{}).Spec(), anySize))
		tg.loadKernels = func(dev device.Device) (kernels, error) {
			k, err := loadTestKernels(dev)
			return staleKernels{k, cached, map[device.Addr]int{}}, err
		}
		_, err := tg.kernelView(t.Context())
		assert.ErrorContains(t, err, want)
	}
}

func TestKernelChecksAreSkippedWithoutACompiler(t *testing.T) {
	for _, check := range []func(*target, context.Context) (string, error){(*target).kernelOrder, (*target).kernelView, (*target).peerKernel} {
		sim := fake.New(t, fake.Config{})
		tg := open(t, riggedConfig(sim.Spec(), anySize))
		sim.Inject(fake.Fault{Call: fake.Describe, Nth: 1, Code: 221})
		_, err := check(tg, t.Context())
		assert.ErrorAs(t, err, new(skip))
		assert.ErrorContains(t, err, "JIT_COMPILER_NOT_FOUND")
	}
}

func TestKernelChecksFailIfALaunchDoes(t *testing.T) {
	for _, check := range []func(*target, context.Context) (string, error){(*target).kernelOrder, (*target).kernelView, (*target).peerKernel} {
		for _, nth := range []int{1, 4} { // while loading, and after it
			sim := fake.New(t, fake.Config{})
			tg := open(t, riggedConfig(sim.Spec(), anySize))
			sim.Inject(fake.Fault{Call: fake.Launch, Nth: nth})
			_, err := check(tg, t.Context())
			require.ErrorContains(t, err, "cuLaunchKernel")
			assert.NotErrorAs(t, err, new(skip))
		}
	}
}

// twoCards returns a target on the first of two cards, and the second, which can reach it.
func twoCards(t *testing.T, cfg fake.Config, rig func(d *rigged, isPeer bool)) (*target, *fake.Sim) {
	sim, peer := fake.New(t, cfg), fake.New(t, cfg)
	peer.Connect(sim)
	c := riggedConfig(sim.Spec(), func(d *rigged) { rig(d, d.info.Spec() == peer.Spec()) })
	c.List = listing(t, sim, peer)
	return open(t, c), peer
}

// revoke takes a peer's right to a range away, behind the backend's back.
func revoke(t *testing.T, owner device.Device, peer int, addr device.Addr, size int64) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	earlier, err := owner.Bind()
	require.NoError(t, err)
	const locationDevice, noAccess = 1, 0
	desc := [3]int32{locationDevice, int32(peer), noAccess}
	require.Zero(t, raw.CUDA("cuMemSetAccess", uintptr(addr), uintptr(size), uintptr(unsafe.Pointer(&desc)), 1))
	require.NoError(t, owner.Unbind(earlier))
}

func TestPeerKernelNoticesMemoryThatIsNotOpenToThePeer(t *testing.T) {
	for _, when := range []string{"before", "after"} {
		t.Run("mapped "+when, func(t *testing.T) {
			var owner device.Device
			var peerIndex int
			early := map[device.Addr]int64{}
			tg, peer := twoCards(t, fake.Config{}, func(d *rigged, isPeer bool) {
				if isPeer {
					peerIndex = d.info.Index
					for addr, size := range early {
						revoke(t, owner, peerIndex, addr, size)
					}
					return
				}
				owner = d.Device
				setAccess := d.caps.Virtual.SetAccess
				d.caps.Virtual.SetAccess = func(addr device.Addr, size int64) error {
					err := setAccess(addr, size)
					switch peerOpen := peerIndex != 0; {
					case !peerOpen && when == "before":
						early[addr] = size
					case peerOpen && when == "after":
						revoke(t, owner, peerIndex, addr, size)
					}
					return err
				}
			})
			_, err := tg.peerKernel(t.Context())
			assert.ErrorContains(t, err, "mapped "+when+" the peer was opened")
			assert.NotEmpty(t, peer.Violations())
		})
	}
}

func TestPeerKernelReadsPlainAllocationsToo(t *testing.T) {
	tg, peer := twoCards(t, fake.Config{NoVirtualMemory: true}, func(*rigged, bool) {})
	detail, err := tg.peerKernel(t.Context())
	require.NoError(t, err)
	assert.Contains(t, detail, peer.Spec())
}

func TestPeerKernelIsSkippedWithAReason(t *testing.T) {
	alone := open(t, riggedConfig(fake.New(t, fake.Config{}).Spec(), anySize))
	sim, peer := fake.New(t, fake.Config{}), fake.New(t, fake.Config{})
	sim.Connect(peer) // the wrong way for this check
	cfg := riggedConfig(sim.Spec(), anySize)
	cfg.List = listing(t, sim, peer)
	apart := open(t, cfg)
	for want, tg := range map[string]*target{"no second cuda device": alone, "cannot reach": apart} {
		_, err := tg.peerKernel(t.Context())
		assert.ErrorAs(t, err, new(skip))
		assert.ErrorContains(t, err, want)
	}
}

func TestASkipDoesNotHideAFailureToClose(t *testing.T) {
	tg, _ := twoCards(t, fake.Config{}, func(d *rigged, isPeer bool) {
		d.caps.Peer.Reaches = nil
		if isPeer {
			d.close = func() error { return errors.Join(errors.New("stuck"), d.Device.Close()) }
		}
	})
	_, err := tg.peerKernel(t.Context())
	assert.ErrorContains(t, err, "stuck")
	assert.NotErrorAs(t, err, new(skip))
}
