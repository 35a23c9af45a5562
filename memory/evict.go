package memory

import (
	"errors"
	"time"

	"github.com/sluice/sluice/internal/timeline"
)

// tidyPatience is how long growth waits for frees that it does not need.
const tidyPatience = 100 * time.Millisecond

// evict starts giving idle segments back, if that could make room. A driver's
// free may wait for the whole device, so it runs apart from every other miss,
// and from this one's deadline.
func (m *miss) evict() (*block, error) {
	if m.noEvict || m.lease != nil {
		return nil, nil
	}
	if m.overdue != nil { // it needs that memory after all
		m.evicting, m.overdue = m.overdue, nil
		return nil, nil
	}
	idle, busy := m.idleStamps()
	worthIt := idle > 0 && m.withinReach(idle)
	// A view that the driver would not unmap keeps an unknown amount of memory.
	if !worthIt && !m.hasUnreturned() {
		return nil, nil
	}
	// Where the limit has room it is the driver that refused, and only trying
	// tells how much it lacks. Doubling keeps the tries few.
	want := max(1, m.evicted)
	if m.space == nil || !m.space.views {
		want = max(want, m.request.Size-m.room())
	}
	return m.startEviction(busy, func(s spare) bool {
		if !worthIt || want <= 0 || m.granular && m.isGranule(s) {
			return false
		}
		want -= s.size
		return true
	})
}

// evictShortLived gives back scratch memory's idle segments before the heap grows
// for something else. Scratch memory can use the new segment in turn, so the heap
// needs only the larger of the two.
func (m *miss) evictShortLived() (*block, error) {
	if !m.hasShortLived.Load() || m.scope.shortLived || m.request.Small() || m.noEvict || m.tidied {
		return nil, nil
	}
	m.tidied = true
	_, busy := m.idleStamps()
	want := m.request.Size
	_, err := m.startEviction(busy, func(s spare) bool {
		if want <= 0 || s.seg == nil || !s.seg.ShortLived {
			return false
		}
		want -= s.size
		return true
	})
	m.tidying = m.evicting != nil
	return nil, err
}

// startEviction gives back what take accepts, once busy has been asked about.
func (m *miss) startEviction(busy timeline.Stamps, take func(spare) bool) (*block, error) {
	if err := m.pool.checkCaptures(); errors.Is(err, ErrCapturing) {
		m.noEvict = true
		return nil, nil
	} else if err = join(err, m.poll(busy)); err != nil {
		return nil, err
	}
	leaving := m.detach(take)
	if len(leaving) == 0 {
		return nil, nil
	}
	result := make(chan int64, 1)
	m.evicting = result
	h := m.heap
	h.pool.calls.Go(func() {
		done, err := h.release(leaving)
		h.pool.report(err)
		result <- done.released
	})
	return nil, nil
}

func (h *heap) isGranule(s spare) bool { return s.handle != nil && s.size == h.space.vm.Granularity }

func (m *miss) awaitEviction(deadline time.Time) {
	if m.tidying { // it only saves memory, so a slow free is not waited for
		deadline = time.Now().Add(tidyPatience)
	}
	timer := time.NewTimer(time.Until(deadline))
	defer timer.Stop()
	var released int64
	select {
	case released = <-m.evicting:
	case <-timer.C:
		if m.tidying {
			m.overdue = m.evicting
		}
	case <-m.pool.health.Lost():
	}
	if m.evicting = nil; m.tidying {
		m.tidying = false
		return
	}
	m.evicted += released
	if released == 0 {
		m.noEvict, m.choosy = true, false
	}
}
