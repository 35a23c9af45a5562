package memory

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/internal/timeline"
)

// A driver can keep only so many mappings, however small they are. The pool lets
// idle views have a quarter of that ceiling, and requests the rest.
const (
	// assumedCeiling stays below the 520,000 mappings at which an H100 is
	// reported to refuse.
	assumedCeiling = 400_000
	// maxIdleMappings takes about a second to unmap, at published prices.
	maxIdleMappings = 32 << 10
	// mappingsPerGranule is what a request's memory may need: one mapping at home,
	// one in the request's range, and one in a growable buffer.
	mappingsPerGranule = 3
)

func (s *space) ceiling() int64 { return int64(cmp.Or(s.vm.MaxMappings, assumedCeiling)) }

// checkCeiling keeps mapping from running ahead of the unmaps, which are made in
// the background.
func (s *space) checkCeiling(more int) error {
	if now := s.supply.mappings.Load(); now+int64(more) > s.ceiling() {
		return mappingRefusal{fmt.Errorf("%s: %w: the pool has %d mappings, and %d more would pass its budget of %d",
			s.supply.spec, device.ErrOutOfMemory, now, more, s.ceiling())}
	}
	return nil
}

// idleBudget returns how many mappings the idle views may keep.
func (s *space) idleBudget() int64 { return min(s.ceiling()/4, maxIdleMappings) }

// canMapRequests reports whether requests of size bytes in all, made of granules,
// stay within their share of the mappings.
func (s *space) canMapRequests(size int64) bool {
	return mappingsPerGranule*(size/s.vm.Granularity) <= s.ceiling()-s.idleBudget()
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

// shedViews unmaps all idle views, those of requests too, and reports whether
// there is a point in calling it again.
func (h *heap) shedViews(deadline time.Time, awaitWork bool) (again bool, err error) {
	if err := h.pool.checkCaptures(); errors.Is(err, ErrCapturing) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	h = h.top
	before := h.supply.unmaps.Load()
	shed := func() (busy timeline.Stamps) {
		ctx, cancel := context.WithTimeout(context.Background(), max(time.Until(deadline), grace))
		defer cancel()
		busy, _ = h.unmapViews(h.dropIdleViews, func() {})
		h.awaitPruning(ctx)
		return busy
	}
	if busy := h.pool.waitable(shed()); awaitWork && len(busy) > 0 && h.supply.unmaps.Load() == before {
		err = h.pool.waitAny(deadline, nil, 0, busy)
		shed()
	}
	return err == nil && h.supply.unmaps.Load() != before && time.Until(deadline) > -grace, err
}
