package heap

import (
	"errors"
	"time"

	"github.com/sluice/sluice/internal/backing"
	"github.com/sluice/sluice/internal/errs"
	"github.com/sluice/sluice/internal/timeline"
)

// tidyPatience is how long growth waits for frees that it does not need.
const tidyPatience = 100 * time.Millisecond

// eviction is a miss's giving back of idle memory. A driver's free may wait for the
// whole device, so it runs apart from every other miss, and from this one's deadline.
type eviction struct {
	running   <-chan backing.Outcome
	released  int64 // so far
	exhausted bool  // no more will come of it

	tidied  bool                   // it has looked for short-lived segments to give back
	tidying bool                   // running is of those
	overdue <-chan backing.Outcome // their release, once the miss has gone on without it
}

// evict starts giving idle memory back, if that could make room.
func (m *miss) evict() (*Block, error) {
	e := &m.eviction
	if e.exhausted {
		return nil, nil
	}
	if e.overdue != nil { // It needs that memory after all.
		e.running, e.overdue = e.overdue, nil
		return nil, nil
	}
	idle, busy := m.Releasable()
	worthIt := idle > 0 && m.withinReach(idle)
	// A view that the driver would not unmap keeps an unknown amount of memory.
	if !worthIt && m.Supply.Releases.State().Refused == 0 {
		return nil, nil
	}
	// Where the limit has room it is the driver that refused, and only trying
	// tells how much it lacks. Doubling keeps the tries few.
	want := max(1, e.released)
	if !m.views {
		want = max(want, m.request.Size-m.room())
	}
	keepsGranules := m.strategy.find == nil && m.extends == nil
	return nil, m.startEviction(busy, func(r releasable) bool {
		if !worthIt || want <= 0 || keepsGranules && m.isGranule(r) {
			return false
		}
		want -= r.Size
		return true
	})
}

// evictShortLived gives back scratch memory's idle segments before the heap grows
// for something else. Scratch memory can use the new segment in turn, so the heap
// needs only the larger of the two.
func (m *miss) evictShortLived() (*Block, error) {
	e := &m.eviction
	if !m.hasShortLived.Load() || m.ShortLived || m.request.Small() || e.exhausted || e.tidied {
		return nil, nil
	}
	e.tidied = true
	_, busy := m.Releasable()
	want := m.request.Size
	err := m.startEviction(busy, func(r releasable) bool {
		if want <= 0 || r.segment == nil || !r.segment.ShortLived {
			return false
		}
		want -= r.Size
		return true
	})
	e.tidying = e.running != nil
	return nil, err
}

// startEviction gives back what take accepts, once busy has been asked about.
func (m *miss) startEviction(busy timeline.Stamps, take func(releasable) bool) error {
	if err := m.card.CheckCaptures(); errors.Is(err, timeline.ErrCapturing) {
		m.eviction.exhausted = true
		return nil
	} else if err = errs.Join(err, m.card.Poll(busy)); err != nil {
		return err
	}
	m.eviction.running = m.beginRelease(take).Go()
	return nil
}

func (h *Heap) isGranule(r releasable) bool {
	return r.page != nil && r.Size == h.Supply.Virtual.Granule
}

func (m *miss) awaitEviction(start time.Time, patience time.Duration) {
	e := &m.eviction
	wait := time.Until(start.Add(max(patience, Grace)))
	if e.tidying { // It only saves memory, so a slow free is not waited for.
		wait = tidyPatience
	} else if m.Hasty {
		wait = driverPatience
	}
	timer := time.NewTimer(wait)
	defer timer.Stop()
	var outcome backing.Outcome
	select {
	case outcome = <-e.running:
	case <-timer.C:
		if e.tidying {
			e.overdue = e.running
		}
	case <-m.Cancel:
	case <-m.card.Health.Lost():
	}
	e.running = nil
	if e.tidying {
		e.tidying = false
		return
	}
	e.released += outcome.Released
	if outcome.Released == 0 {
		e.exhausted, m.waitForBetterFit = true, false
	}
}
