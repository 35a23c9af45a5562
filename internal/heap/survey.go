package heap

import (
	"slices"
	"sync/atomic"

	"github.com/sluice/sluice/internal/place"
	"github.com/sluice/sluice/internal/timeline"
)

// Survey describes a heap's unused memory.
type Survey struct {
	// LargestFree is the longest run of it, pending or not.
	LargestFree int64
	// Held is not known to be done with by work that its own stream does not wait for.
	Held int64
	// Pending is not known to be done with by all work.
	Pending int64
}

// survey keeps the last result for as long as it is true, since making one stills every cache.
type survey struct {
	outdated atomic.Bool
	last     atomic.Pointer[surveyResult]
}

type surveyResult struct {
	Survey
	until timeline.Stamps // it is out of date when one of these passes
}

func (s *survey) invalidate() {
	if !s.outdated.Load() {
		s.outdated.Store(true)
	}
}

// Survey calls no driver.
func (h *Heap) Survey() Survey {
	if !h.survey.outdated.Load() {
		if last := h.survey.last.Load(); last != nil && !slices.ContainsFunc(last.until, timeline.Stamp.Passed) {
			return last.Survey
		}
	}
	h.lockAll()
	defer h.unlockUnchanged()
	h.reclaimLocked()
	result := &surveyResult{Survey: Survey{LargestFree: h.blocks.Largest(h.caches.arenas)}}
	for b := range h.unusedLocked {
		var pending int64
		for st := range h.stampsLocked(b) {
			pending, result.until = b.Size, result.until.WithEarliest(st)
		}
		result.Pending += pending
		if b.State() == place.Held {
			result.Held += pending
		}
	}
	for _, c := range h.caches.all {
		c.surveyed = true
	}
	h.survey.last.Store(result)
	h.survey.outdated.Store(false)
	return result.Survey
}
