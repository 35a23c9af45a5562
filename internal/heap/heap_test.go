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
	"github.com/sluice/sluice/internal/timeline"
)

func TestDetachedCacheLeavesItsWorkWithItsBlocks(t *testing.T) {
	withVirtualHeap(t, 8*mib, func(t *testing.T, r *rig) {
		old, next := r.stream(), r.stream()
		freed, live := r.main.mustAlloc(old, 4*mib).used(), r.main.mustAlloc(old, 4*mib).used()
		freed.free()
		r.heap.Detach(r.main.cache(old))
		assert.Equal(t, Survey{LargestFree: 4 * mib, Held: 4 * mib, Pending: 4 * mib}, r.heap.Survey())
		live.free()
		assert.Equal(t, Survey{LargestFree: 8 * mib, Held: 8 * mib, Pending: 8 * mib}, r.heap.Survey())

		need := r.main.need(next, 8*mib)
		need.Hasty = true
		b, err := r.main.alloc(next, need, firstOwner)
		require.NoError(t, err)
		b.used().free()
		assert.EqualValues(t, 3, r.heap.Allocs())
	})
}

func TestAttachedCachesStayFewWhileStreamsComeAndGo(t *testing.T) {
	withVirtualHeap(t, 64*mib, func(t *testing.T, r *rig) {
		var live []*buffer
		for range 1000 {
			live = append(live, r.main.mustAlloc(r.stream(), kib))
			require.LessOrEqual(t, len(r.heap.caches.ofStream), 2*minAttached)
		}
		freeAll(live...)
		assert.EqualValues(t, 1000, r.heap.Allocs())
	})
}

func TestSurveyFollowsHitsAndFinishedWork(t *testing.T) {
	withVirtualHeap(t, 4*mib, func(t *testing.T, r *rig) {
		s := r.stream()
		r.main.mustAlloc(s, 4*mib).used().free()
		assert.Equal(t, Survey{LargestFree: 4 * mib, Pending: 4 * mib}, r.heap.Survey())
		b := r.main.mustAlloc(s, mib)
		assert.Equal(t, Survey{LargestFree: 3 * mib, Pending: 3 * mib}, r.heap.Survey())
		require.NoError(t, s.now().Wait(context.Background()))
		assert.Equal(t, Survey{LargestFree: 3 * mib}, r.heap.Survey())
		b.free()
		assert.EqualValues(t, 4*mib, r.heap.Survey().LargestFree)
	})
}

// While the driver makes a plan's new pages, the plan's idle memory is still anyone's.
func TestGrowthCopesWithWhatHappensToItsIdleMemoryMeanwhile(t *testing.T) {
	for name, meanwhile := range map[string]func(*rig, *stream) *buffer{
		"it is taken":                      func(r *rig, s *stream) *buffer { return r.main.mustAlloc(s, 2*mib).used() },
		"it is freed with work pending":    func(r *rig, s *stream) *buffer { r.main.mustAlloc(s, 2*mib).used().free(); return nil },
		"it goes back to the driver":       func(r *rig, _ *stream) *buffer { _ = Trim(context.Background(), r.heap); return nil },
		"its cache is detached from under": func(r *rig, s *stream) *buffer { r.heap.Detach(r.main.cache(s)); return nil },
	} {
		t.Run(name, func(t *testing.T) {
			withVirtualHeap(t, 32*mib, func(t *testing.T, r *rig) {
				other := r.stream()
				r.main.mustAlloc(other, 4*mib).free()
				var taken *buffer
				interfered := false
				r.card.Intercept(func(call cardtest.Call) error {
					if call == cardtest.Create && !interfered {
						interfered = true
						taken = meanwhile(r, other)
					}
					return nil
				})
				b := r.main.mustAlloc(r.stream(), 6*mib).used()
				require.True(t, interfered)
				r.check()
				b.free()
				if taken != nil {
					taken.free()
				}
			})
		})
	}
}

func TestFailedGrowthWhoseUndoIsRefusedLeavesTheHeapInOrder(t *testing.T) {
	withVirtualHeap(t, 16*mib, func(t *testing.T, r *rig) {
		r.card.Refuse(errRefused, cardtest.SetAccess, cardtest.Unmap)
		_, err := r.reserve(Terms{Need: Need{Size: 4 * mib}})
		require.ErrorIs(t, err, errRefused)
		assert.Len(t, r.card.Reports(), 1)
		r.check()

		// The addresses that are still mapped are not given out again.
		r.card.Intercept(nil)
		r.mustReserve(4 * mib).Return()
	})
}

func TestGrowableCannotGrowUntilAFailedGrowthIsUndone(t *testing.T) {
	withVirtualHeap(t, 16*mib, func(t *testing.T, r *rig) {
		s := r.stream()
		b, err := r.main.allocMapped(s, r.main.need(s, mib), 8*mib, firstOwner)
		require.NoError(t, err)
		defer b.free()
		r.main.mustAlloc(s, 2*mib).free()
		r.card.Refuse(errRefused, cardtest.SetAccess, cardtest.Unmap)
		require.ErrorIs(t, b.grow(r.main.need(s, 3*mib), 4*mib), errRefused)
		r.card.Refuse(errRefused, cardtest.Unmap)
		require.ErrorContains(t, b.grow(r.main.need(s, 3*mib), 4*mib), "cannot grow until")

		r.card.Intercept(nil)
		require.NoError(t, b.grow(r.main.need(s, 3*mib), 4*mib))
		b.used()
		assert.NotEmpty(t, r.card.Reports())
	})
}

func TestMemoryFromTheDriverIsCleanOnlyUntilSomeHasGoneBack(t *testing.T) {
	withVirtualHeap(t, 16*mib, func(t *testing.T, r *rig) {
		b := r.main.mustAlloc(r.stream(), mib).used()
		assert.True(t, r.heap.Owners.Has(span{Addr: b.Addr() + mib, Size: mib}, pages.Clean))
		addr := b.Addr()
		b.free()
		require.NoError(t, Trim(context.Background(), r.heap))

		again := r.mustReserve(2 * mib)
		defer again.Return()
		require.Equal(t, addr, again.Addr)
		assert.Equal(t, []span{again.span}, r.heap.Owners.Dirty(again.span, firstOwner))
	})
}

func TestShortageNamesItsCause(t *testing.T) {
	cause := func(r *rig, s *stream, size, heldBack int64) Cause {
		need := r.main.need(s, size)
		need.HeldBack = heldBack
		_, err := r.heap.Search(need)
		var shortage *Shortage
		require.ErrorAs(r.t, err, &shortage)
		assert.ErrorIs(r.t, err, device.ErrOutOfMemory)
		return shortage.Cause
	}
	withHeap(t, cardtest.Config{Memory: 8 * mib}, 0, func(t *testing.T, r *rig) {
		s := r.stream()
		assert.Equal(t, Guaranteed, cause(r, s, 6*mib, 4*mib))
		r.card.Refuse(device.ErrOutOfMemory, cardtest.Alloc)
		assert.Equal(t, Foreign, cause(r, s, 6*mib, 0))
		r.card.Intercept(nil)

		r.main.mustAlloc(s, 8*mib).used().free()
		assert.Equal(t, Pending, cause(r, r.stream(), 8*mib, 0))
		low, middle := r.main.mustAlloc(s, 3*mib), r.main.mustAlloc(s, 2*mib)
		defer middle.free()
		assert.Equal(t, Full, cause(r, s, 4*mib, 0))
		low.free()
		assert.Equal(t, Fragmented, cause(r, s, 4*mib, 0))
	})
}

func TestIdleMemoryServesAMissWhileTheDriverStalls(t *testing.T) {
	withVirtualHeap(t, 32*mib, func(t *testing.T, r *rig) {
		s := r.stream()
		held := r.main.mustAlloc(s, 2*mib)
		resume, grown := make(chan struct{}), make(chan *buffer)
		r.card.Intercept(func(cardtest.Call) error { <-resume; return nil })
		go func() { grown <- r.main.mustAlloc(r.stream(), 8*mib) }()
		synctest.Wait()

		_, err := r.heap.Search(r.main.need(s, 4*mib))
		var shortage *Shortage
		require.ErrorAs(t, err, &shortage)
		assert.Equal(t, DriverBusy, shortage.Cause)

		time.AfterFunc(driverPatience, held.free)
		waiter := r.stream()
		need := r.main.need(waiter, 2*mib)
		need.Patience = time.Minute
		b, err := r.main.alloc(waiter, need, firstOwner)
		require.NoError(t, err)
		close(resume)
		freeAll(b, <-grown)
	})
}

func TestTrimPutsOffWhatACaptureInterrupts(t *testing.T) {
	withHeap(t, cardtest.Config{Memory: 16 * mib}, 0, func(t *testing.T, r *rig) {
		s := r.stream()
		freeAll(r.main.mustAlloc(s, 4*mib), r.main.mustAlloc(s, 4*mib))
		require.NoError(t, s.now().Poll())
		r.card.Intercept(func(cardtest.Call) error { r.card.Capturing.Store(true); return nil })
		require.ErrorIs(t, Trim(context.Background(), r.heap), timeline.ErrCapturing)
		assert.Equal(t, 1, r.card.Count(cardtest.Free))
	})
}

func TestIdlerGivesBackDownToTheFloorAfterATimeout(t *testing.T) {
	withVirtualHeap(t, 64*mib, func(t *testing.T, r *rig) {
		r.main.mustAlloc(r.stream(), 32*mib).free()
		idler := Idler{Heap: r.heap, Floor: 4 * mib}
		for range IdleTicks {
			assert.EqualValues(t, 32*mib, r.card.Held())
			_, err := idler.Tick(Demand{}, 0)
			require.NoError(t, err)
		}
		assert.EqualValues(t, 4*mib, r.card.Held())
	})
}

func TestBacklogIsFollowedInsteadOfGrowingFurther(t *testing.T) {
	withVirtualHeap(t, 1024*mib, func(t *testing.T, r *rig) {
		const size = 32 * mib
		producer, consumer := r.stream(), r.stream()
		for range 64 {
			need := r.main.need(producer, size)
			need.Hasty = true
			b, err := r.main.alloc(producer, need, firstOwner)
			require.NoError(t, err)
			require.NoError(t, b.use(consumer))
			b.free()
			require.NoError(t, consumer.now().Poll())
			if r.card.Held() > minBacklog { // The consumer shows progress, but at half the pace.
				r.card.Run(consumer.handle, 1)
			}
		}
		r.check()
		assert.LessOrEqual(t, r.card.Held(), int64(minBacklog+4*size))
	})
}

func TestHostMemoryIsReusedOnlyOnceItsWorkHasRun(t *testing.T) {
	withHeap(t, cardtest.Config{Memory: mib}, 0, func(t *testing.T, r *rig) {
		h, s := New(Config{Supply: r.card.Backing.Pinned(2 * mib), Allocated: &r.allocated}), r.stream()
		need := Need{Size: 2 * mib, Stream: s.line}
		p, err := h.GrowBy(need, 2*mib)
		require.NoError(t, err)
		r.main.mustAlloc(s, kib).used().free() // This leaves work pending on the stream.
		h.Put(nil, p, need.Size, Work{Own: s.now()})

		p, err = h.Reuse(need)
		require.NoError(t, err)
		assert.Nil(t, p.Block, "not even the same stream may have it")
		r.card.RunAll()
		p, err = h.Reuse(need)
		require.NoError(t, err)
		require.NotNil(t, p.Block)
		h.Put(nil, p, need.Size, Work{Own: s.now()})
		require.NoError(t, Trim(context.Background(), h))
		assert.Zero(t, h.Supply.Reserved.Now())
	})
}

func TestHitOnAViewCarriesTheLatestWorkOfItsParts(t *testing.T) {
	withVirtualHeap(t, 16*mib, func(t *testing.T, r *rig) {
		defer r.scatter()()
		s := r.stream()
		first := r.main.mustAlloc(s, 6*mib)
		view := first.View
		require.NotNil(t, view)
		first.free()
		require.NoError(t, s.now().Wait(context.Background()))
		r.main.mustAlloc(s, 4*mib).used().free() // This is the view's second part, at home.

		b := r.main.mustAlloc(s, 6*mib)
		require.Same(t, view, b.View)
		require.NoError(t, b.use(r.stream()))
		assert.Equal(t, 1, r.card.Count(cardtest.StreamWait))
		b.free()
	})
}
