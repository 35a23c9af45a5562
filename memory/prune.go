package memory

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/internal/place"
	"github.com/sluice/sluice/internal/timeline"
)

// briefly is how long an allocation waits for unmaps that it does not need. A
// driver's unmap may wait for the whole device.
const briefly = 10 * time.Millisecond

// pruneViews unmaps the views of freed growable buffers, and the least recently
// used ones that are over budget. It returns the work that kept some of them.
// The caller keeps the pool from closing.
func (h *heap) pruneViews(patience time.Duration) (busy timeline.Stamps) {
	if h.space == nil || h.pool.checkCaptures() != nil || !h.space.pruning.CompareAndSwap(false, true) {
		return nil
	}
	// A released handle may live on in these views, so a miss must know of them.
	h.top.unmapping.Add(1)
	finish := func() {
		h.space.pruning.Store(false)
		h.top.unmapping.Add(-1)
		h.top.freed.raise()
	}
	chores, busy := h.dropViews()
	if len(busy) > 0 {
		h.pool.report(h.poll(busy))
		var more []chore
		more, busy = h.dropViews()
		chores = append(chores, more...)
	}
	if len(chores) == 0 {
		finish()
		return busy
	}

	done := make(chan struct{})
	h.pool.calls.Go(func() {
		defer close(done)
		defer finish()
		h.pool.report(h.runChores(chores))
	})
	select {
	case <-done:
	case <-time.After(patience):
	}
	return busy
}

// reserveForView reserves addresses, waiting if need be for those of freed buffers.
func (h *heap) reserveForView(size int64, patience time.Duration) (span, error) {
	h.pruneViews(briefly)
	r, err := h.space.reserve(size)
	if !errors.Is(err, device.ErrOutOfMemory) {
		return r, err
	}
	deadline := time.Now().Add(patience)
	busy := h.pruneFully(deadline)
	if r, err = h.space.reserve(size); len(busy) == 0 || !errors.Is(err, device.ErrOutOfMemory) {
		return r, err
	}
	ctx, cancel := context.WithDeadline(context.Background(), deadline)
	defer cancel()
	for _, st := range busy {
		if err := h.pool.unlessWrittenOff(st.Line, st.Wait(ctx)); err != nil && ctx.Err() == nil {
			return span{}, err
		}
	}
	h.pruneFully(deadline)
	return h.space.reserve(size)
}

// pruneFully is pruneViews that also waits for the unmaps which were under way.
func (h *heap) pruneFully(deadline time.Time) (busy timeline.Stamps) {
	ctx, cancel := context.WithTimeout(context.Background(), max(time.Until(deadline), grace))
	defer cancel()
	h.top.awaitPruning(ctx)
	if busy = h.pruneViews(0); h.lease != nil { // ended requests leave their views to main memory
		busy = busy.Union(h.top.pruneViews(0))
	}
	h.top.awaitPruning(ctx)
	return busy
}

// awaitPruning returns once no view is being unmapped, or ctx ends.
func (h *heap) awaitPruning(ctx context.Context) {
	for freed := h.freed.next(); h.unmapping.Load() > 0 && ctx.Err() == nil; freed = h.freed.next() {
		select {
		case <-freed:
		case <-ctx.Done():
		}
	}
}

func (h *heap) dropViews() (chores []chore, busy timeline.Stamps) {
	s := h.space
	drop := func(v *view) bool {
		if !v.dropped && v.stamps().Passed() {
			chores = append(chores, s.dropViewLocked(v))
		}
		busy = busy.Union(v.stamps())
		return v.dropped
	}

	h.lockAll()
	defer h.unlockAll()
	s.mu.Lock()
	s.spent = slices.DeleteFunc(s.spent, drop)
	s.mu.Unlock()
	if excess := s.viewBytes - place.ViewBudget(h.peak()); excess > 0 {
		var all []*view
		for _, c := range h.caches {
			all = append(all, c.views...)
		}
		slices.SortFunc(all, func(a, b *view) int {
			return cmp.Or(cmp.Compare(a.lastUsed, b.lastUsed), cmp.Compare(a.addr, b.addr))
		})
		for _, v := range all {
			if excess > 0 && len(v.parts) == 0 {
				excess -= v.size
				drop(v)
			}
		}
	}
	return chores, busy
}
