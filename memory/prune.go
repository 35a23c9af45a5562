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
// used ones that are over budget. The caller keeps the pool from closing.
func (h *heap) pruneViews(patience time.Duration) {
	if h.space == nil || h.pool.checkCaptures() != nil || !h.space.pruning.CompareAndSwap(false, true) {
		return
	}
	if _, done := h.unmapViews(h.dropSurplusViews, func() { h.space.pruning.Store(false) }); done != nil {
		select {
		case <-done:
		case <-time.After(patience):
		}
	}
}

// unmapViews unmaps in the background the views that choose drops, and then calls
// after. It returns the work that kept some of them, and a channel that closes at
// the end, or nil if it has ended already.
func (h *heap) unmapViews(choose func(*pruning), after func()) (busy timeline.Stamps, done chan struct{}) {
	// A released handle may live on in these views, so a miss must know of them.
	h.top.unmapping.Add(1)
	finish := func() {
		after()
		h.top.unmapping.Add(-1)
		h.top.freed.raise()
	}
	var p pruning
	if choose(&p); len(p.busy) > 0 {
		h.pool.report(h.poll(p.busy))
		p.busy = nil
		choose(&p)
	}
	if len(p.chores) == 0 {
		finish()
		return p.busy, nil
	}
	done = make(chan struct{})
	h.pool.calls.Go(func() {
		defer close(done)
		defer finish()
		h.pool.threads.unmaps.Enter()
		defer h.pool.threads.unmaps.Leave()
		h.pool.report(h.runChores(p.chores))
	})
	return p.busy, done
}

// reserveForView reserves addresses, taking them from idle views if need be.
func (h *heap) reserveForView(size int64, patience time.Duration) (span, error) {
	h.pruneViews(briefly)
	deadline := time.Now().Add(patience)
	r, err := h.space.reserve(size)
	for again := true; again && errors.Is(err, device.ErrOutOfMemory); {
		if again, err = h.shedViews(deadline, true); err == nil {
			r, err = h.space.reserve(size)
		}
	}
	return r, err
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

// pruning collects the views that are to be unmapped. Its methods need lockAll.
type pruning struct {
	chores []chore
	busy   timeline.Stamps // the work that keeps others
}

// drop reports whether the view's work has run, so that it could go.
func (p *pruning) drop(v idleView) bool {
	if !v.dropped && v.stamps().Passed() {
		p.chores = append(p.chores, v.space.dropViewLocked(v.view))
	}
	p.busy = p.busy.Union(v.stamps())
	return v.dropped
}

func (p *pruning) dropSpent(s *space) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.spent = slices.DeleteFunc(s.spent, func(v *view) bool { return p.drop(idleView{v, s}) })
}

// dropOldest drops the least recently used views until their costs add up to excess.
func (p *pruning) dropOldest(views []idleView, excess int64, cost func(*view) int64) {
	if excess <= 0 {
		return
	}
	slices.SortFunc(views, func(a, b idleView) int {
		return cmp.Or(cmp.Compare(a.lastUsed, b.lastUsed), cmp.Compare(a.addr, b.addr))
	})
	for _, v := range views {
		if excess > 0 {
			excess -= cost(v.view)
			p.drop(v)
		}
	}
}

// idleView is a view that is kept for reuse, with the space that it was made in.
type idleView struct {
	*view
	space *space
}

func (h *heap) appendIdleViewsLocked(views []idleView) []idleView {
	for _, c := range h.caches {
		for _, v := range c.views {
			if len(v.parts) == 0 {
				views = append(views, idleView{v, h.space})
			}
		}
	}
	return views
}

func (h *heap) dropSurplusViews(p *pruning) {
	h.lockAll()
	defer h.unlockAll()
	p.dropSpent(h.space)
	if excess := h.space.viewBytes - place.ViewBudget(h.peak()); excess > 0 {
		p.dropOldest(h.appendIdleViewsLocked(nil), excess, func(v *view) int64 { return v.size })
	}
	h.top.limitIdleMappingsLocked(p, h.space.idleBudget())
}

func (h *heap) dropIdleViews(p *pruning) {
	h.lockAll()
	defer h.unlockAll()
	for h := range h.withLeasesLocked {
		if h.space != nil {
			p.dropSpent(h.space)
		}
	}
	h.limitIdleMappingsLocked(p, 0)
}

// limitIdleMappingsLocked counts the views of requests too, since the driver does.
func (h *heap) limitIdleMappingsLocked(p *pruning, budget int64) {
	if h.supply.mappings.now.Load() <= budget {
		return
	}
	var views []idleView
	for h := range h.withLeasesLocked {
		views = h.appendIdleViewsLocked(views)
	}
	mappings := func(v *view) int64 { return int64(len(v.handles)) }
	excess := -budget
	for _, v := range views {
		excess += mappings(v.view)
	}
	p.dropOldest(views, excess, mappings)
}
