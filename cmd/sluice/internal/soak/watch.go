package soak

import (
	"fmt"
	"time"
)

const tick = 250 * time.Millisecond

// Progress is the state of a run that is under way.
type Progress struct {
	Part             float64 // from 0 to 1
	Elapsed          time.Duration
	Ended            int64
	Running, Waiting int64
}

// watch reports progress until done, and fails a run that makes none.
func (s *server) watch(done <-chan struct{}, q *arrivals, fail func(error)) {
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	var (
		before int64
		idle   time.Duration // in ticks, so that time spent suspended does not count
	)
	for {
		select {
		case <-done:
			return
		case <-ticker.C:
		}
		ended, checked := s.tally.progress()
		st := s.model.Stats()
		if s.Progress != nil {
			s.Progress(Progress{Part: q.part(ended), Elapsed: time.Since(q.start), Ended: ended, Running: st.Requests, Waiting: st.Waiting})
		}
		if idle += tick; ended+checked != before {
			before, idle = ended+checked, 0
		}
		if s.Stall > 0 && idle >= s.Stall {
			fail(fmt.Errorf("stalled: no request advanced in %s, with %d running and %d waiting", s.Stall, st.Requests, st.Waiting))
		}
	}
}
