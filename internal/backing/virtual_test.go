package backing_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/internal/backing"
	"github.com/sluice/sluice/internal/backing/cardtest"
)

// create returns n handles of one granule.
func (r *rig) create(n int) (handles []*backing.Handle) {
	for range n {
		h, err := r.Virtual.Create(granule)
		require.NoError(r.t, err)
		handles = append(handles, h)
	}
	return handles
}

func (r *rig) reserve(size int64) backing.Span {
	addresses, err := r.Virtual.Reserve(size)
	require.NoError(r.t, err)
	return addresses
}

func (r *rig) mapAnywhere(handles []*backing.Handle, promised bool) (undo func() error, err error) {
	return r.Virtual.Map(r.reserve(int64(len(handles))*granule).Addr, handles, promised)
}

func TestHandleCountsUntilItsLastMappingIsGone(t *testing.T) {
	runOnPlainCard(t, func(t *testing.T, r *rig) {
		handles := r.create(1)
		first, err := r.mapAnywhere(handles, false)
		require.NoError(t, err)
		second, err := r.mapAnywhere(handles, false)
		require.NoError(t, err)
		for _, step := range []func() error{first, r.Virtual.Release(handles[0]), second} {
			r.assertReserved(granule)
			require.NoError(t, step())
		}
		r.assertReserved(0)
		assert.Zero(t, r.Virtual.Mappings())
		assert.EqualValues(t, 1, r.Frees())
	})
}

func TestFailedMapIsUndoneAsFarAsItGot(t *testing.T) {
	for failing := range 4 { // three maps, and then the access
		runOnPlainCard(t, func(t *testing.T, r *rig) {
			handles, addresses := r.create(3), r.reserve(3*granule)
			calls := 0
			r.card.Intercept(func(cardtest.Call) error {
				if calls++; calls == failing+1 {
					return device.ErrOutOfMemory
				}
				return nil
			})
			undo, err := r.Virtual.Map(addresses.Addr, handles, false)
			assert.True(t, backing.IsMappingRefusal(err))
			assert.EqualValues(t, failing, r.Virtual.Mappings())
			require.NoError(t, r.Releases.Try(backing.NewJob(0, undo, r.Virtual.Unreserve(addresses))))
			assert.Zero(t, r.Virtual.Mappings())
			assert.False(t, r.Meets(addresses))
		})
	}
}

func TestPromisedMappingsAreKeptFromOthers(t *testing.T) {
	run(t, cardtest.Config{Memory: 64 * mib, Virtual: true, MaxMappings: 12}, 0, func(t *testing.T, r *rig) {
		vm, handles := r.Virtual, r.create(13)
		assert.EqualValues(t, 3, vm.IdleMappings())
		assert.True(t, backing.IsMappingRefusal(vm.Promise(5)))
		require.NoError(t, vm.Promise(4))

		_, err := r.mapAnywhere(handles[:9], false)
		assert.True(t, backing.IsMappingRefusal(err))
		assert.Zero(t, r.card.Count(cardtest.Map))
		_, err = r.mapAnywhere(handles[:8], false)
		require.NoError(t, err)
		_, err = r.mapAnywhere(handles[8:], true)
		require.ErrorIs(t, err, device.ErrOutOfMemory)
		undo, err := r.mapAnywhere(handles[9:], true)
		require.NoError(t, err)

		require.NoError(t, undo())
		vm.Unpromise(4)
		_, err = r.mapAnywhere(handles[9:], false)
		assert.NoError(t, err)
	})
}

func TestPromiseGoesByTheDriversRefusalForAWhile(t *testing.T) {
	runOnPlainCard(t, func(t *testing.T, r *rig) {
		r.card.Refuse(device.ErrOutOfMemory, cardtest.Map)
		_, err := r.mapAnywhere(r.create(1), false)
		require.Error(t, err)
		require.Error(t, r.Virtual.Promise(1))
		time.Sleep(time.Minute)
		assert.NoError(t, r.Virtual.Promise(1))
	})
}

func TestOnlyAnUnsupportedCallEndsVirtualMemory(t *testing.T) {
	runOnPlainCard(t, func(t *testing.T, r *rig) {
		r.card.Refuse(device.ErrOutOfMemory, cardtest.Create)
		_, err := r.Virtual.Create(granule)
		assert.False(t, backing.IsMappingRefusal(err), "free memory would cure that")
		assert.True(t, r.Virtual.Works())

		r.card.Refuse(device.ErrUnsupported, cardtest.Create)
		_, err = r.Virtual.Create(granule)
		assert.True(t, backing.IsMappingRefusal(err))
		assert.False(t, r.Virtual.Works())
	})
}

func TestCheckRoomAsksOnceAndOnlyIfTooLittleSeemsFree(t *testing.T) {
	run(t, cardtest.Config{Memory: 16 * mib, Virtual: true, Hidden: 4 * mib}, 0, func(t *testing.T, r *rig) {
		_, err := r.card.Alloc(2 * mib)
		require.NoError(t, err)
		require.NoError(t, r.Virtual.CheckRoom(10*mib))
		assert.Zero(t, r.card.Count(cardtest.Create))
		require.NoError(t, r.Virtual.CheckRoom(14*mib))
		require.ErrorIs(t, r.Virtual.CheckRoom(16*mib), device.ErrOutOfMemory)
		assert.Equal(t, 2, r.card.Count(cardtest.Create))
		assert.Zero(t, r.Reserved.Now())

		r.card.Capturing.Store(true)
		assert.ErrorIs(t, r.Virtual.CheckRoom(14*mib), backing.ErrNoRoom, "the probe is still held")
	})
}

func TestCardsShareOneBudgetOfAddresses(t *testing.T) {
	const size = 1 << 36
	exhaust := func(vm *backing.Virtual) (taken []backing.Span) {
		for {
			addresses, err := vm.Reserve(size)
			if err != nil {
				require.True(t, backing.IsMappingRefusal(err))
				return taken
			}
			taken = append(taken, addresses)
			require.Less(t, len(taken), 1<<52/size)
		}
	}
	runOnPlainCard(t, func(t *testing.T, r *rig) {
		other := cardtest.New(cardtest.Config{Virtual: true})
		vm := other.Supply(0).Virtual
		all := exhaust(vm)
		assert.Empty(t, exhaust(r.Virtual))

		require.NoError(t, vm.Unreserve(all[0])())
		r.card.Refuse(device.ErrOutOfMemory, cardtest.Reserve)
		assert.Empty(t, exhaust(r.Virtual))
		r.card.Intercept(nil)
		assert.Len(t, exhaust(r.Virtual), 1, "a refusal by the driver costs none of the budget")

		require.NoError(t, other.Close())
		assert.Len(t, exhaust(r.Virtual), len(all)-1, "what a closed card could not give back is written off")
	})
}
