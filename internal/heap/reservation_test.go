package heap

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/internal/backing/cardtest"
	"github.com/sluice/sluice/internal/pages"
)

// scatter fills a heap of 16 MiB, and leaves idle only the stock's pages 0, 2 and 3.
func (r *rig) scatter() (undo func()) {
	var all []*Reservation
	for range 8 {
		all = append(all, r.mustReserve(2*mib))
	}
	returnAll := func(pages ...int) {
		for _, i := range pages {
			all[i].Return()
		}
	}
	returnAll(0, 2, 3)
	return func() { returnAll(1, 4, 5, 6, 7) }
}

func (r *rig) shed() {
	_, err := r.heap.shedViews(time.Now(), false)
	require.NoError(r.t, err)
}

func TestStockTakesNoStreamsLockAndCallsNoDriver(t *testing.T) {
	withVirtualHeap(t, 16*mib, func(t *testing.T, r *rig) {
		s := r.stream()
		defer r.scatter()()
		_, err := r.heap.Search(r.main.need(s, 16*mib)) // This attaches the stream's cache.
		require.Error(t, err)

		s.mu.Lock()
		defer s.mu.Unlock()
		r.card.Refuse(errRefused, cardtest.Create, cardtest.Reserve, cardtest.Map)
		found := r.heap.TakeFromStock(6 * mib)
		require.NotNil(t, found)
		assert.False(t, found.Mapped())
		assert.Nil(t, r.heap.TakeFromStock(2*mib))
		found.Return()
	})
}

func TestRepeatedReservationIsMappedOnce(t *testing.T) {
	withVirtualHeap(t, 16*mib, func(t *testing.T, r *rig) {
		defer r.scatter()()
		first := r.mustReserve(6 * mib)
		first.Return()
		again := r.heap.TakeFromStock(6 * mib)
		defer again.Return()
		assert.True(t, again.Mapped())
		assert.Equal(t, first.Addr, again.Addr)
	})
}

func TestReservationThatCannotBeMappedLeavesNothing(t *testing.T) {
	for _, call := range []cardtest.Call{cardtest.Reserve, cardtest.Map, cardtest.SetAccess} {
		withVirtualHeap(t, 16*mib, func(t *testing.T, r *rig) {
			defer r.scatter()()
			ranges, mappings := r.card.Ranges(), r.heap.Supply.Virtual.Mappings()
			r.card.Refuse(device.ErrOutOfMemory, call)
			found := r.heap.TakeFromStock(6 * mib)
			assert.True(t, IsMappingRefusal(found.Map()))
			found.Return()
			r.check()
			assert.Equal(t, ranges, r.card.Ranges())
			assert.Equal(t, mappings, r.heap.Supply.Virtual.Mappings())
		})
	}
}

func TestViewOutlastsARegionsWorkWhenAStreamReusesLessOfIt(t *testing.T) {
	withVirtualHeap(t, 16*mib, func(t *testing.T, r *rig) {
		defer r.scatter()()
		slow, quick := r.stream(), r.stream()
		reservation := r.mustReserve(6 * mib)
		sp := r.regionOf(reservation)
		sp.mustAlloc(slow, 4*kib).used().free() // at the top
		sp.region.Close()

		b := r.main.mustAlloc(quick, 5*mib).used()
		require.Equal(t, reservation.Addr, b.Addr())
		b.free()
		r.card.Run(quick.handle, 1)
		r.shed()
		r.check()
		assert.Zero(t, r.card.Count(cardtest.Unmap))

		r.card.RunAll()
		r.shed()
		assert.Equal(t, 1, r.card.Count(cardtest.Unmap))
	})
}

func TestNextRegionFollowsTheWorkOfTheLast(t *testing.T) {
	withVirtualHeap(t, 4*mib, func(t *testing.T, r *rig) {
		first, second := r.stream(), r.stream()
		sp := r.regionOf(r.mustReserve(4 * mib))
		sp.mustAlloc(first, 4*mib).used().free()
		sp.region.Close()

		_, err := r.reserve(Terms{Need: Need{Size: 4 * mib}})
		var shortage *Shortage
		require.ErrorAs(t, err, &shortage, "the stream has shown no progress")
		assert.Equal(t, Pending, shortage.Cause)

		// The work stays with the memory through a region that never uses it.
		for _, uses := range []bool{false, true} {
			reservation, err := r.reserve(Terms{Need: Need{Size: 4 * mib, Hasty: true}})
			require.NoError(t, err)
			sp = r.regionOf(reservation)
			if uses {
				sp.mustAlloc(second, 4*mib).used().free()
			}
			sp.region.Close()
		}
		assert.Equal(t, 1, r.card.Count(cardtest.StreamWait))
	})
}

func TestRegionGivesBackWhatItNeverTouchedAsItCame(t *testing.T) {
	withVirtualHeap(t, 4*mib, func(t *testing.T, r *rig) {
		reservation := r.mustReserve(4 * mib)
		sp := r.regionOf(reservation)
		sp.mustAlloc(r.stream(), mib).used().free()
		sp.region.Close()
		assert.Equal(t, Survey{LargestFree: 4 * mib, Held: mib, Pending: mib}, r.heap.Survey())
		assert.Equal(t, []span{{Addr: reservation.Addr, Size: mib}}, r.heap.Owners.Dirty(reservation.span, sp.owner))
		assert.True(t, r.heap.Owners.Has(span{Addr: reservation.Addr + mib, Size: 3 * mib}, pages.Clean))
	})
}

func TestRegionForgetsWhoHadAddressesThatComeBack(t *testing.T) {
	withVirtualHeap(t, 4*mib, func(t *testing.T, r *rig) {
		s := r.stream()
		sp := r.regionOf(r.mustReserve(4 * mib))
		defer sp.region.Close()
		sp.mustAlloc(s, 4*mib).free()
		sp.region.Shrink(2 * mib)
		other := r.main.mustAlloc(s, 2*mib)
		other.free()
		r.card.RunAll()
		back := r.mustReserve(2 * mib)
		require.Equal(t, other.Addr(), back.Addr)
		sp.region.Add(back)
		assert.Equal(t, []span{back.span}, sp.Owners.Dirty(back.span, sp.owner))
	})
}

func TestShrunkRegionsViewKeepsItsPagesFromTheDriver(t *testing.T) {
	withVirtualHeap(t, 16*mib, func(t *testing.T, r *rig) {
		defer r.scatter()()
		sp := r.regionOf(r.mustReserve(6 * mib))
		sp.region.Shrink(2 * mib)
		assert.EqualValues(t, 2*mib, sp.region.Size())
		require.NoError(t, Trim(context.Background(), r.heap))
		sp.mustAlloc(r.stream(), 2*mib).used().free()
		r.check(sp)
		sp.region.Close()
	})
}

func TestMemoryAddedToAnOutlivedRegionCountsAsOutlived(t *testing.T) {
	withVirtualHeap(t, 16*mib, func(t *testing.T, r *rig) {
		outlived := &r.heap.main.stock.outlived
		sp := r.regionOf(r.mustReserve(4 * mib))
		lent := sp.mustAlloc(r.stream(), 2*mib)
		sp.region.Outlive()
		assert.EqualValues(t, 2*mib, outlived.Load())
		sp.region.AddOverdraft(r.mustReserve(4 * mib))
		assert.EqualValues(t, 6*mib, outlived.Load())
		lent.free()
		sp.region.Close()
		assert.Zero(t, outlived.Load())
	})
}

func TestTailIsCutWithTheWorkOfItsLastOwner(t *testing.T) {
	withHeap(t, cardtest.Config{Memory: 4 * mib}, 0, func(t *testing.T, r *rig) {
		first, second := r.stream(), r.stream()
		sp := r.regionOf(r.mustReserve(4 * mib))
		defer sp.region.Close()
		sp.mustAlloc(first, 4*mib).used().free()
		growable, err := sp.allocWithTail(first, sp.need(first, mib), 4*mib, 4*mib)
		require.NoError(t, err)
		require.NoError(t, growable.grow(sp.need(first, mib), 2*mib))

		other := sp.mustAlloc(second, 2*mib).used()
		assert.Equal(t, 1, r.card.Count(cardtest.StreamWait))
		require.ErrorAs(t, growable.grow(sp.need(first, mib), 3*mib), new(*Shortage))
		other.free()
		require.NoError(t, growable.grow(sp.need(first, mib), 3*mib))
		growable.used().free()
		r.check(sp)
	})
}

func TestRegionsSpentViewIsUnmappedOnlyAfterItsWork(t *testing.T) {
	withVirtualHeap(t, 16*mib, func(t *testing.T, r *rig) {
		s := r.stream()
		granules, err := r.reserve(Terms{Need: Need{Size: 4 * mib}, Granules: true})
		require.NoError(t, err)
		sp := r.regionOf(granules)
		b, err := sp.allocMapped(s, sp.need(s, mib), 8*mib, 0)
		require.NoError(t, err)
		b.used().free()
		sp.region.Close()
		r.shed()
		assert.Zero(t, r.card.Count(cardtest.Unmap))

		r.card.RunAll()
		require.NoError(t, s.now().Poll())
		r.heap.PruneViews(Grace)
		synctest.Wait()
		assert.Equal(t, 1, r.card.Count(cardtest.Unmap))
	})
}
