//go:build cgo && fake

package cuda

import (
	"errors"
	"runtime"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/fake"
	"github.com/sluice/sluice/memory"
)

func connectedCards(t *testing.T) (a, b *fake.Sim) {
	a, b = fake.New(t, fake.Config{}), fake.New(t, fake.Config{})
	a.Connect(b)
	b.Connect(a)
	return a, b
}

// view maps one new handle n times, side by side, until the returned function is called.
func view(t *testing.T, dev device.Device, n int64) (device.Addr, func()) {
	v := dev.Capabilities().Virtual
	addr, err := v.Reserve(n * unit)
	assert.NoError(t, err)
	p, err := v.Create(unit)
	assert.NoError(t, err)
	for i := range device.Addr(n) {
		assert.NoError(t, v.Map(addr+i*unit, unit, p))
	}
	assert.NoError(t, errors.Join(v.SetAccess(addr, n*unit), v.Release(p)))
	return addr, func() { assert.NoError(t, errors.Join(v.Unmap(addr, n*unit), v.Unreserve(addr, n*unit))) }
}

func lastingView(t *testing.T, dev device.Device, n int64) device.Addr {
	addr, undo := view(t, dev, n)
	t.Cleanup(undo)
	return addr
}

// touch has a kernel on dev read a range.
func touch(dev device.Device, addr device.Addr, size int64) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	binding, err := dev.Bind()
	if err != nil {
		return err
	}
	return errors.Join(fake.Kernel(0, nil, fake.Read(addr, size)), dev.WaitStream(0), dev.Unbind(binding))
}

func reaches(user, owner device.Device) bool {
	ask := user.Capabilities().Peer.Reaches
	return ask != nil && ask(owner.Info().Index)
}

func TestMemoryIsOpenToCardsOpenedEarlierAndLater(t *testing.T) {
	cardA, cardB := connectedCards(t)
	a := openWithout(t, cardA)
	earlyView, earlyBlock := lastingView(t, a, 3), allocate(t, a, 8)
	b := openWithout(t, cardB)
	require.NoError(t, touch(b, earlyView, 3*unit))
	require.NoError(t, touch(b, earlyBlock, 8))
	for _, pair := range [][2]device.Device{{a, b}, {b, a}} {
		user, owner := pair[0], pair[1]
		assert.True(t, reaches(user, owner))
		assert.NoError(t, touch(user, lastingView(t, owner, 2), 2*unit))
		assert.NoError(t, user.Copy(allocate(t, user, 8), allocate(t, owner, 8), 8))
	}
}

func TestUnreachableCardIsLeftAloneAndDiesOfATouch(t *testing.T) {
	for _, memory := range []func(*testing.T, device.Device, int64) device.Addr{lastingView, allocate} {
		cardA, cardB := fake.New(t, fake.Config{}), fake.New(t, fake.Config{})
		cardA.Connect(cardB) // one way only
		a, b := openWithout(t, cardA), openWithout(t, cardB)
		assert.True(t, reaches(a, b))
		assert.False(t, reaches(b, a))
		assert.ErrorIs(t, touch(b, memory(t, a, 1), 1), device.ErrDeviceLost)
		assert.Len(t, cardB.Violations(), 1)
	}
}

func TestLatePeerGetsOnlyWhatIsMappedAndAccessible(t *testing.T) {
	cardA, cardB := connectedCards(t)
	a, twin := openWithout(t, cardA), openWithout(t, cardA)
	v := a.Capabilities().Virtual
	addr, undo := view(t, a, 4)
	p, err := v.Create(unit)
	require.NoError(t, err)
	// Either Device of a card may undo the other's mappings.
	require.NoError(t, errors.Join(twin.Capabilities().Virtual.Unmap(addr+unit, 2*unit), v.Map(addr+unit, unit, p)))

	before := cardA.Ledger().Calls[fake.SetAccess]
	b := openWithout(t, cardB)
	assert.EqualValues(t, 2, cardA.Ledger().Calls[fake.SetAccess]-before)
	assert.NoError(t, errors.Join(touch(b, addr, unit), touch(b, addr+3*unit, unit)))
	openWithout(t, cardB)
	assert.EqualValues(t, 2, cardA.Ledger().Calls[fake.SetAccess]-before, "a second Device of the peer has its rights already")

	require.NoError(t, errors.Join(v.Map(addr+2*unit, unit, p), v.SetAccess(addr+unit, 2*unit), v.Release(p)))
	assert.NoError(t, touch(b, addr, 4*unit))
	undo()
}

func TestReopenedPeerGetsWhatItMissed(t *testing.T) {
	cardA, cardB := connectedCards(t)
	a, b := openWithout(t, cardA), openWithout(t, cardB)
	require.NoError(t, b.Close())
	assert.False(t, reaches(a, b))
	assert.False(t, reaches(b, a))
	missed, block := lastingView(t, a, 1), allocate(t, a, 8)
	b = openWithout(t, cardB)
	assert.NoError(t, errors.Join(touch(b, missed, unit), touch(b, block, 8), touch(a, allocate(t, b, 8), 8)))
}

func TestEnablingPeerAccessMayBeRefused(t *testing.T) {
	for code, reachable := range map[int]bool{704: true, 217: false, 711: false} {
		cardA, cardB := connectedCards(t)
		a := openWithout(t, cardA)
		cardB.Inject(fake.Fault{Call: fake.EnablePeer, Code: code})
		b := openWithout(t, cardB)
		assert.Equal(t, reachable, reaches(b, a), code)
		assert.True(t, reaches(a, b), code)
	}
}

func TestOpenFailsRatherThanLeaveMemoryHalfOpen(t *testing.T) {
	for says, fault := range map[string]fake.Fault{
		"cuMemSetAccess: CUDA_ERROR_OUT_OF_MEMORY":        {Call: fake.SetAccess, Nth: 2, Code: 2},
		"cuMemSetAccess: CUDA_ERROR_OPERATING_SYSTEM":     {Call: fake.SetAccess, Nth: 2, Code: 304},
		"cuCtxEnablePeerAccess: CUDA_ERROR_OUT_OF_MEMORY": {Call: fake.EnablePeer, Nth: 1, Code: 2},
	} {
		cardA, cardB := connectedCards(t)
		a := openWithout(t, cardA)
		addr := lastingView(t, a, 3)
		cardA.Inject(fault)
		_, err := Open(ordinal(t, cardB))
		require.ErrorContains(t, err, says)
		assert.EqualValues(t, 1, cardB.Ledger().Calls[fake.Close])
		assert.NoError(t, touch(a, addr, 3*unit))
		assert.NoError(t, touch(openWithout(t, cardB), addr, 3*unit), "a second try starts over")
	}
}

func TestLostPeerDoesNotFailOpen(t *testing.T) {
	cardA, cardB := connectedCards(t)
	a := openWithout(t, cardA)
	view(t, a, 1)
	cardA.Inject(fake.Fault{Call: fake.Malloc, Sticky: true})
	_, err := a.Alloc(1)
	require.ErrorIs(t, err, device.ErrDeviceLost)
	b := openWithout(t, cardB)
	assert.False(t, reaches(b, a))
	assert.NoError(t, touch(b, lastingView(t, b, 1), unit))
}

func TestPeerThatOpensDuringASetAccessGetsThatMapping(t *testing.T) {
	cardA, cardB := connectedCards(t)
	a := openWithout(t, cardA)
	entered, release := cardA.Stall(fake.SetAccess)
	mapped, peer := make(chan device.Addr), make(chan device.Device)
	go func() { mapped <- lastingView(t, a, 1) }()
	<-entered
	go func() { peer <- openWithout(t, cardB) }()
	// Go on once Open is waiting for the call in flight, or has passed it by.
	for owner := a.(*gpu).access; len(*owner.users.Load()) == 1 && owner.granting.TryRLock(); runtime.Gosched() {
		owner.granting.RUnlock()
	}
	release()
	assert.NoError(t, touch(<-peer, <-mapped, unit))
}

func TestOpenRacesWithMapping(t *testing.T) {
	cardA, cardB := connectedCards(t)
	a := openWithout(t, cardA)
	var wg sync.WaitGroup
	for range 4 {
		wg.Go(func() {
			for i := range 50 {
				addr, undo := view(t, a, 3)
				if i%2 == 0 {
					b, err := Open(ordinal(t, cardB))
					if assert.NoError(t, err) {
						assert.NoError(t, errors.Join(touch(b, addr, 3*unit), b.Close()))
					}
				}
				undo()
			}
		})
	}
	wg.Wait()
}

// peerRefusals are what cuMemSetAccess may answer for a peer that the card claims to have.
var peerRefusals = []int{101, 217, 711, 801, 999}

func TestPoolUsesPlainMemoryIfMappingsCannotBeOpenedToAPeer(t *testing.T) {
	for _, code := range peerRefusals {
		cardA, cardB := connectedCards(t)
		a, b := openWithout(t, cardA), openWithout(t, cardB)
		cardA.Inject(fake.Fault{Call: fake.SetAccess, Code: code})
		pool, err := memory.New(a, memory.Config{})
		require.NoError(t, err)
		s, err := pool.NewStream(memory.StreamConfig{})
		require.NoError(t, err)
		if buffer, err := pool.Alloc(s, unit); assert.NoError(t, err, code) {
			assert.NoError(t, errors.Join(touch(b, buffer.Addr(), unit), buffer.Free()), code)
		}
		assert.NoError(t, pool.Close())
	}
}

func TestCardOpensThoughMappingsCannotBeOpenedToIt(t *testing.T) {
	for _, code := range peerRefusals {
		cardA, cardB := connectedCards(t)
		a := openWithout(t, cardA)
		addr := lastingView(t, a, 2)
		cardA.Inject(fake.Fault{Call: fake.SetAccess, Code: code})
		b, err := Open(ordinal(t, cardB))
		if assert.NoError(t, err, code) {
			assert.False(t, reaches(b, a), code)
			assert.True(t, reaches(a, b), code)
			assert.NoError(t, errors.Join(touch(a, addr, 2*unit), b.Close()), code)
		}
	}
}

func TestSetAccessWithNoPeerKeepsTheDriversError(t *testing.T) {
	card, dev := openSimulated(t)
	addr := lastingView(t, dev, 1)
	card.Inject(fake.Fault{Call: fake.SetAccess, Code: 999})
	err := dev.Capabilities().Virtual.SetAccess(addr, unit)
	assert.ErrorContains(t, err, "cuMemSetAccess")
	assert.NotErrorIs(t, err, device.ErrUnsupported)
}
