//go:build cgo && fake

package cuda

import (
	"errors"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/fake"
	"github.com/sluice/sluice/internal/backend/backendtest"
	"github.com/sluice/sluice/internal/sim/raw"
)

type handleProperties struct {
	types uint32 // 1 is a file descriptor, and 8 is fabric
	rdma  bool
}

// newHandleHas creates a handle, and asks the driver what it can do.
func newHandleHas(t *testing.T, dev device.Device) handleProperties {
	v := dev.Capabilities().Virtual
	p, err := v.Create(unit)
	require.NoError(t, err)
	var prop [8]uint32
	require.Zero(t, raw.CUDA("cuMemGetAllocationPropertiesFromHandle", uintptr(unsafe.Pointer(&prop)), uintptr(p)))
	require.NoError(t, v.Release(p))
	return handleProperties{prop[1], prop[6]>>8&0xff != 0}
}

func assertNothingMapped(t *testing.T, card *fake.Sim) {
	t.Helper()
	l := card.Ledger()
	assert.Zero(t, l.Bytes+int64(l.Handles+l.Reservations+l.Mappings), "%+v", l)
}

func TestHandlesCanDoAllThatWorks(t *testing.T) {
	for sharing, want := range map[fake.Sharing]handleProperties{
		fake.ShareFabric:       {9, true},
		fake.ShareLocally:      {1, true},
		fake.ShareFabricDenied: {1, true},
		fake.ShareBrokenRDMA:   {1, false},
		fake.ShareNothing:      {0, false},
	} {
		card := fake.New(t, fake.Config{Sharing: sharing})
		dev := openWithout(t, card)
		assertNothingMapped(t, card)
		before := card.Ledger().Calls[fake.Map]
		assert.Equal(t, want, newHandleHas(t, dev), sharing)
		assert.Equal(t, before, card.Ledger().Calls[fake.Map], "the answer is settled")
		assert.NoError(t, touch(dev, lastingView(t, dev, 1), unit), sharing)
	}
}

var trialCalls = []fake.Call{fake.Reserve, fake.Create, fake.Map, fake.SetAccess}

func TestTrialWithoutMemoryIsRepeated(t *testing.T) {
	for _, call := range trialCalls {
		for _, code := range []int{2, 600} {
			card := fake.New(t, fake.Config{Sharing: fake.ShareFabricDenied})
			relent := card.Inject(fake.Fault{Call: call, Code: code})
			dev := openWithout(t, card)
			assert.ErrorIs(t, backendtest.ErrOf(dev.Capabilities().Virtual.Create(unit)), device.ErrOutOfMemory, call)
			assertNothingMapped(t, card)
			relent()
			assert.Equal(t, handleProperties{1, true}, newHandleHas(t, dev), call)
		}
	}
}

func TestBriefLackOfMemoryCostsNoProperty(t *testing.T) {
	card := fake.New(t, fake.Config{})
	card.Inject(fake.Fault{Call: fake.Create, Nth: 1})
	assert.Equal(t, handleProperties{1, true}, newHandleHas(t, openWithout(t, card)))
}

func TestVirtualMemoryThatNeverWorksIsAbsent(t *testing.T) {
	for _, call := range trialCalls {
		card := fake.New(t, fake.Config{})
		card.Inject(fake.Fault{Call: call, Code: 801})
		assert.Nil(t, openWithout(t, card).Capabilities().Virtual, call)
		assertNothingMapped(t, card)
	}
}

func TestNotReadyFromVirtualMemoryIsOutOfMemory(t *testing.T) {
	card, dev := openSimulated(t)
	v, addr := dev.Capabilities().Virtual, lastingView(t, dev, 1)
	for code, want := range map[int]error{600: device.ErrOutOfMemory, 801: device.ErrUnsupported} {
		relent := card.Inject(fake.Fault{Call: fake.AnyCall, Code: code})
		for call, err := range map[string]error{
			"cuMemAddressReserve": backendtest.ErrOf(v.Reserve(unit)),
			"cuMemCreate":         backendtest.ErrOf(v.Create(unit)),
			"cuMemMap":            v.Map(addr, unit, 0),
			"cuMemSetAccess":      v.SetAccess(addr, unit),
		} {
			assert.ErrorIs(t, err, want, call)
			assert.ErrorContains(t, err, call)
		}
		assert.NotErrorIs(t, errors.Join(v.Unmap(addr, unit), dev.WaitStream(0)), device.ErrOutOfMemory)
		relent()
	}
}
