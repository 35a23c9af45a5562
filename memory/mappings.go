package memory

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/device"
)

// A driver can keep only so many mappings, however small they are.
const (
	// assumedCeiling stays below the 520,000 mappings at which an H100 is
	// reported to refuse.
	assumedCeiling = 400_000
	// maxIdleMappings takes about a second to unmap, at published prices.
	maxIdleMappings = 32 << 10
	// ceilingLife is how long admission goes by the count at which the driver refused.
	// It may have lacked memory for page tables, which passes.
	ceilingLife = time.Minute
)

// mappingBudget counts the mappings of main memory and of all its requests.
type mappingBudget struct {
	now atomic.Int64
	// promised is one for each granule of a request, so that its buffers can grow.
	// Others leave that many free, however many the requests have already made.
	promised atomic.Int64
	refused  atomic.Pointer[observedCeiling]
}

// observedCeiling is how many mappings there were when the driver refused more.
type observedCeiling struct {
	mappings int64
	at       time.Time
}

func (s *space) ceiling() int64 { return int64(cmp.Or(s.vm.MaxMappings, assumedCeiling)) }

// idleBudget returns how many mappings the idle views may keep.
func (s *space) idleBudget() int64 { return min(s.ceiling()/4, maxIdleMappings) }

// checkCeiling refuses more mappings if they would pass ceiling. That also keeps
// mapping from running ahead of the unmaps, which are made in the background.
func (s *space) checkCeiling(more, ceiling int64) error {
	budget := &s.supply.mappings
	taken := budget.now.Load()
	if !s.inRequest {
		taken += budget.promised.Load()
	}
	if taken+more > ceiling {
		return mappingRefusal{fmt.Errorf("%s: %w: %d mappings are made or promised, and %d more would pass the ceiling of %d",
			s.supply.spec, device.ErrOutOfMemory, taken, more, ceiling)}
	}
	return nil
}

// promiseMappings sets mappings aside for granules that a request is about to take.
func (h *heap) promiseMappings(granules int64) error {
	budget, ceiling := &h.supply.mappings, h.space.ceiling()
	if seen := budget.refused.Load(); seen != nil && time.Since(seen.at) < ceilingLife {
		ceiling = min(ceiling, seen.mappings)
	}
	budget.promised.Add(granules)
	// Each granule may also need a mapping at home, and one in the request's range.
	err := h.space.checkCeiling(2*granules, ceiling)
	if err != nil {
		if _, err = h.shedViews(time.Now(), false); err == nil {
			err = h.space.checkCeiling(2*granules, ceiling)
		}
	}
	if err != nil {
		budget.promised.Add(-granules)
	}
	return err
}

// mappingRefusal is a failure that free memory would not cure. The driver has run
// out of addresses or mappings, or turns out not to support virtual memory.
type mappingRefusal struct{ error }

func (r mappingRefusal) Unwrap() error { return r.error }

// isMappingRefusal also looks into an OOMError.
func isMappingRefusal(err error) bool {
	if oom, ok := errors.AsType[*OOMError](err); ok {
		err = oom.Refusal
	}
	return errors.As(err, new(mappingRefusal))
}

// mappingError classifies the result of a call that reserves, maps or sets access.
func (s *space) mappingError(err error) error {
	if errors.Is(err, device.ErrOutOfMemory) {
		return mappingRefusal{err}
	}
	return s.noteUnsupported(err)
}

// noteCeiling is mappingError for a call that maps, or sets access, with the given
// number of mappings that count as not made.
func (s *space) noteCeiling(err error, unfinished int) error {
	if budget := &s.supply.mappings; errors.Is(err, device.ErrOutOfMemory) {
		budget.refused.Store(&observedCeiling{budget.now.Load() - int64(unfinished), time.Now()})
	}
	return s.mappingError(err)
}

// noteUnsupported turns the pool to malloc for good, if err says that virtual
// memory does not work.
func (s *space) noteUnsupported(err error) error {
	if errors.Is(err, device.ErrUnsupported) {
		s.supply.noVirtual.Store(true)
		return mappingRefusal{err}
	}
	return err
}

// growsVirtually reports whether the heap has virtual memory that works.
func (h *heap) growsVirtually() bool { return h.space != nil && !h.supply.noVirtual.Load() }

// mustShedViews reports whether the driver has refused a mapping, and unmapping
// idle views may still help.
func (m *miss) mustShedViews() bool { return !m.nothingToShed && isMappingRefusal(m.refusal) }

// shedViewsAndRetry prepares the miss for another attempt. It gets one even if there
// was nothing to unmap, since another goroutine may have just done that.
func (m *miss) shedViewsAndRetry(deadline time.Time) error {
	// Only a growable buffer has no way around a mapping, so only that waits for work.
	shed, err := m.shedViews(deadline, m.extends != nil)
	m.refusal, m.nothingToShed = nil, !shed
	return err
}

// shedViews unmaps all idle views, those of requests too. With awaitWork it waits
// until the deadline for one to become idle. It reports whether it unmapped any with
// time left, so that a caller who is refused once more may call it again.
func (h *heap) shedViews(deadline time.Time, awaitWork bool) (again bool, err error) {
	if err := h.pool.checkCaptures(); errors.Is(err, ErrCapturing) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	h = h.top
	// Even a caller who waits for no work gives the driver time to unmap.
	ctx, cancel := context.WithDeadline(context.Background(), deadline.Add(grace))
	defer cancel()
	for before := h.supply.unmaps.Load(); err == nil; {
		busy, _ := h.unmapViews(h.dropIdleViews, func() {})
		h.awaitPruning(ctx)
		if h.supply.unmaps.Load() != before {
			return ctx.Err() == nil, nil
		}
		pending := h.pool.waitable(busy)
		if !awaitWork || len(pending) == 0 || !time.Now().Before(deadline) {
			break
		}
		err = join(h.pool.waitAny(deadline, nil, 0, pending), h.pool.health.Err())
	}
	return false, err
}
