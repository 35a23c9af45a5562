//go:build cgo

package customdevice_test

import (
	"errors"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/customdevice"
	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/internal/backend/backendtest"
)

func TestInfo(t *testing.T) {
	r := load(t, "layout_b")
	r.set(&r.maxAlloc, 64*mib)
	want := device.Info{
		Backend: "layout_b", Index: 1, Name: "layout_b v0.1", Driver: "plugin 0.1.1",
		Memory: 256 * mib, Alignment: 512, Unaligned: true, Padding: 32, MaxAlloc: 64 * mib,
	}
	assert.Equal(t, want, r.open(1).Info())
	cards, err := r.List()
	require.NoError(t, err)
	require.Len(t, cards, 2)
	assert.Equal(t, want, cards[1])

	for chunk, alignment := range map[int64]int64{0: 1, 1: 1, 96: 128, 8192: 8192} {
		r.set(&r.minChunk, chunk)
		assert.Equal(t, alignment, r.open(0).Info().Alignment)
	}
	r.set(&r.maxAlloc, -1)
	assert.Zero(t, r.open(0).Info().MaxAlloc)
	r.set(&r.minChunk, -1)
	_, err = customdevice.Open(r.Type(), 0)
	assert.ErrorContains(t, err, "device_min_chunk_size")
}

func TestFiguresThatAPluginWithholds(t *testing.T) {
	r := load(t, "layout_b")
	for _, status := range []int64{success, failed} {
		_ = r.failing(slotStats, status, func() error {
			dev := r.open(0)
			assert.Zero(t, dev.Info().Memory)
			assert.Nil(t, dev.Capabilities().MemoryInfo)
			r.alloc(dev, kib)
			return nil
		})
	}
	err := r.failing(slotMinChunk, failed, func() error {
		_, err := customdevice.Open(r.Type(), 0)
		return err
	})
	assert.ErrorContains(t, err, "device_min_chunk_size")
}

func TestAbsentSlotsAreAbsentCapabilities(t *testing.T) {
	dev := load(t, "sparse").open(0)
	assert.Equal(t, []string{"WaitDevice", "Retain"}, backendtest.Offered(dev))
	assert.Equal(t, device.Info{Backend: "sparse", Name: "sparse v0.1", Driver: "plugin 0.1.1", Alignment: 1, Unaligned: true}, dev.Info())

	caps := load(t, "layout_b").open(0).Capabilities()
	assert.True(t, caps.MemoryInfo != nil && caps.QueryEvent != nil && caps.QueryStream != nil && caps.StreamWaitEvent != nil &&
		caps.SyncFill != nil && caps.SyncPeerCopy != nil && caps.Async != nil && caps.Pinned != nil && caps.Peer != nil, "%+v", caps)
	assert.False(t, caps.DestroyPending || caps.Pinned.Portable || caps.Peer.SharedEvents)
}

func TestWaitStreamWithoutItsSlot(t *testing.T) {
	for name, slot := range map[string]int{"no_waits": slotSyncEvent, "sparse": slotSyncDevice} {
		r := load(t, name)
		dev := r.open(0)
		s := r.stream(dev)
		assert.EqualValues(t, 1, r.callsTo(slot, func() { assert.NoError(t, dev.WaitStream(s)) }), name)
	}
}

func TestCardsAreCheckedAgainstTheList(t *testing.T) {
	r := load(t, "layout_d")
	_, err := customdevice.Open(r.Type(), 2)
	assert.ErrorIs(t, err, device.ErrUnavailable)
	assert.NotErrorIs(t, err, customdevice.ErrUnknownType)
	assert.ErrorContains(t, err, "found layout_d:0, layout_d:1")
	_, err = customdevice.Open(r.Type(), -1)
	assert.ErrorIs(t, err, device.ErrInvalid)

	r.set(&r.uncounted, 1000) // the list grows after it was counted
	assert.Equal(t, 2, r.open(2).Info().Index)
	r.set(&r.uncounted, -1) // and shrinks
	cards, err := r.List()
	assert.NoError(t, err)
	assert.Len(t, cards, 1)

	err = r.failing(slotDeviceList, success, func() error { _, err := r.List(); return err })
	assert.ErrorContains(t, err, "no usable id")
	r.set(&r.cards, 0)
	_, err = r.List()
	assert.ErrorContains(t, err, "0 cards")
}

// lastCard gives each round of -count a card that was never initialised.
var lastCard = 1

func TestACardIsInitialisedOnce(t *testing.T) {
	r := load(t, "layout_a")
	lastCard++
	r.set(&r.cards, int64(lastCard)+1)
	reopen := func() error {
		dev, err := customdevice.Open(r.Type(), lastCard)
		if err != nil {
			return err
		}
		return dev.Close()
	}
	err := r.failing(slotInitDevice, failed, reopen)
	assert.ErrorIs(t, err, device.ErrUnavailable)
	assert.ErrorContains(t, err, "init_device")

	assert.EqualValues(t, 1, r.callsTo(slotInitDevice, func() {
		var wg sync.WaitGroup
		for range 8 {
			wg.Go(func() { assert.NoError(t, reopen()) })
		}
		wg.Wait()
		r.alloc(r.open(lastCard), kib)
	}))
	assert.Zero(t, r.calls[slotDeinitDevice/8].Load()+r.calls[slotFinalize/8].Load())
}

// The rig fails the test if the allocation is left behind.
func TestAFailedRestoreIsReported(t *testing.T) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	r := load(t, "layout_b")
	zero, one := r.open(0), r.open(1)
	b, err := one.Bind()
	require.NoError(t, err)
	r.set(&r.refusedID, 11)
	_, err = zero.Alloc(kib)
	r.refusedID.Store(0)
	assert.ErrorIs(t, err, device.ErrDeviceLost)
	assert.ErrorContains(t, err, "restoring")
	assert.NoError(t, one.Unbind(b))
}

func TestTheEarlierDeviceIsRestored(t *testing.T) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	for name, id := range map[string]int64{"layout_b": 10, "custom_cpu": 0} {
		r := load(t, name)
		zero, one := r.open(0), r.open(1)
		outer, err := one.Bind()
		require.NoError(t, err)
		r.alloc(zero, kib)
		assert.Equal(t, id+1, r.lastSet.Load(), name)
		inner, err := zero.Bind()
		require.NoError(t, err)
		r.alloc(one, kib)
		assert.Equal(t, id, r.lastSet.Load(), name)
		require.NoError(t, zero.Unbind(inner))
		assert.Equal(t, id+1, r.lastSet.Load(), name)
		assert.ErrorIs(t, one.Unbind(0), device.ErrInvalid)
		require.NoError(t, one.Unbind(outer))
		assert.ErrorIs(t, one.Unbind(outer), device.ErrInvalid)
	}
}

func TestBindingsOfAProcessWideDeviceMayOverlap(t *testing.T) {
	r := load(t, "custom_cpu")
	zero, one := r.open(0), r.open(1)
	outer, err := zero.Bind()
	require.NoError(t, err)
	defer func() { assert.NoError(t, zero.Unbind(outer)) }()
	first, err := one.Bind()
	require.NoError(t, err)
	second, err := one.Bind()
	require.NoError(t, err)
	require.NoError(t, one.Unbind(first))
	assert.EqualValues(t, 1, r.lastSet.Load())
	require.NoError(t, one.Unbind(second))
	assert.EqualValues(t, 0, r.lastSet.Load())
}

// The plugins count each call that finds another card current.
func TestTwoCardsAtOnce(t *testing.T) {
	for _, name := range []string{"layout_b", "custom_cpu"} {
		r := load(t, name)
		var wg sync.WaitGroup
		for worker := range 8 {
			dev := r.open(worker % 2)
			addr := r.alloc(dev, 1)
			wg.Go(func() {
				for round := range byte(100) {
					got := []byte{0}
					assert.NoError(t, errors.Join(dev.Upload(addr, []byte{round}), dev.Download(got, addr)))
					assert.Equal(t, round, got[0])
					runtime.LockOSThread()
					b, err := dev.Bind()
					assert.NoError(t, errors.Join(err, dev.Unbind(b)))
					runtime.UnlockOSThread()
					runtime.Gosched()
				}
			})
		}
		wg.Wait()
	}
}

func TestPeerCopyNeedsTwoOpenCards(t *testing.T) {
	r := load(t, "layout_c")
	dev := r.open(0)
	addr, s, caps := r.alloc(dev, 2*kib), r.stream(dev), dev.Capabilities()
	here := device.PeerAddr{Addr: addr}
	for other, kind := range map[device.PeerAddr]error{{Addr: addr + kib}: device.ErrInvalid, {Index: 1, Addr: addr}: device.ErrUnavailable} {
		assert.ErrorIs(t, caps.SyncPeerCopy(here, other, kib), kind)
		assert.ErrorIs(t, caps.Peer.Copy(s, other, here, kib), kind)
	}
}

func TestCallsDoNotAllocate(t *testing.T) {
	r := load(t, "layout_b")
	dev := r.open(0)
	s, e := r.stream(dev), r.event(dev)
	var err error
	assert.Zero(t, testing.AllocsPerRun(20, func() { err = errors.Join(dev.RecordEvent(e, s), dev.WaitEvent(e)) }))
	assert.NoError(t, err)
}

func TestAnEventThatMayBePendingIsNotDestroyed(t *testing.T) {
	r := load(t, "no_waits")
	dev := r.open(0)
	s := r.stream(dev)
	assert.Zero(t, r.callsTo(slotDestroyEvent, func() {
		assert.Error(t, r.failing(slotSyncEvent, failed, func() error { return dev.WaitStream(s) }))
	}))
	r.live.Add(-1)
}

// A thread's device is at first 0 in this plugin, which is the id of no card.
func TestOnlyInitialisedCardsAreMadeCurrent(t *testing.T) {
	r := loadFresh(t)
	r.alloc(r.open(0), kib)
	r.alloc(r.open(1), kib)
	assert.Zero(t, r.misuse.Load())
}

func TestCallsPassAnOpenThatWaits(t *testing.T) {
	const patience, tick = 10 * time.Second, time.Millisecond
	r := loadFresh(t)
	dev := r.open(0)
	s, e := r.stream(dev), r.event(dev)
	var wg sync.WaitGroup
	defer wg.Wait()
	r.heldSlot.Store(slotSyncEvent)
	defer r.heldSlot.Store(0)
	wg.Go(func() { assert.NoError(t, dev.WaitEvent(e)) })
	require.Eventually(t, func() bool { return r.calls[slotSyncEvent/8].Load() == 1 }, patience, tick)
	wg.Go(func() {
		cards, err := r.List()
		assert.NoError(t, err)
		assert.Len(t, cards, 2)
	})
	stacks := make([]byte, mib)
	require.Eventually(t, func() bool {
		return strings.Contains(string(stacks[:runtime.Stack(stacks, true)]), "sl_plugin_init_card")
	}, patience, tick)

	passed := make(chan struct{})
	wg.Go(func() {
		defer close(passed)
		for range 1000 {
			assert.NoError(t, dev.WaitStream(s))
		}
	})
	select {
	case <-passed:
	case <-time.After(patience):
		t.Error("the calls queued behind init_device")
	}
	assert.EqualValues(t, 1, r.calls[slotInitDevice/8].Load(), "init_device runs alone")
}

func TestFirstUsesRepairSignalHandlers(t *testing.T) {
	r := load(t, "layout_b")
	dev := r.open(0)
	peer := device.PeerAddr{Index: 1, Addr: r.alloc(r.open(1), 1)}
	use := backendtest.Use{Addr: r.alloc(dev, 2), Peer: peer, Stream: r.stream(dev), Event: r.event(dev)}
	r.set(&r.signal, backendtest.Signal)
	backendtest.AssertFirstUsesRepair(t, func() device.Device { return r.open(0) }, use)
	assert.NoError(t, dev.WaitStream(use.Stream))
}

func TestAStreamThatCannotBeDestroyedIsUsedAgain(t *testing.T) {
	const slotCreateStream = 56
	r := load(t, "no_destroy")
	dev := r.open(0)
	made := r.callsTo(slotCreateStream, func() {
		for range 100 {
			a, errA := dev.NewStream(0)
			b, errB := dev.NewStream(0)
			require.NoError(t, errors.Join(errA, errB))
			require.NotEqual(t, a, b)
			require.NoError(t, errors.Join(dev.DestroyStream(a), dev.DestroyStream(b)))
		}
	})
	assert.LessOrEqual(t, made, int64(2))
	r.live.Add(-made) // they stay in the plugin
}
