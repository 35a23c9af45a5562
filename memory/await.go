package memory

import (
	"context"
	"errors"
	"time"

	"github.com/sluice/sluice/internal/timeline"
)

// earliestStamps returns, for each stream, the first point at which some freed
// memory becomes idle.
func (h *heap) earliestStamps() map[*timeline.Timeline]uint64 {
	h.lockAll()
	defer h.unlockAll()
	earliest := make(map[*timeline.Timeline]uint64)
	for b := range h.unusedLocked {
		for st := range h.stampsLocked(b) {
			if known, ok := earliest[st.Line]; (!ok || st.Count < known) && !h.pool.writtenOff(st.Line) {
				earliest[st.Line] = st.Count
			}
		}
	}
	return earliest
}

// waitable returns stamps as waitAny takes them, without those that will never pass.
func (p *Pool) waitable(stamps timeline.Stamps) map[*timeline.Timeline]uint64 {
	counts := make(map[*timeline.Timeline]uint64)
	for _, st := range stamps {
		if !p.writtenOff(st.Line) {
			counts[st.Line] = st.Count
		}
	}
	return counts
}

// waitAny returns at the deadline, or when one of the stamps passes, or when
// freed has closed and pause is over. One stuck stream must not hide another's
// progress, and a busy one's frees must not keep the miss spinning.
func (p *Pool) waitAny(deadline time.Time, freed <-chan struct{}, pause time.Duration, stamps map[*timeline.Timeline]uint64) (err error) {
	ctx, cancel := context.WithDeadline(context.Background(), deadline)
	results := make(chan error, len(stamps))
	for line, count := range stamps {
		go func() {
			err := timeline.Stamp{Line: line, Count: count}.Wait(ctx)
			if errors.Is(err, ErrCapturing) { // nothing announces its end
				err = nil
				time.Sleep(maxPause)
			}
			results <- p.unlessWrittenOff(line, err)
			cancel()
		}()
	}
	paused := time.After(pause)
	select {
	case <-ctx.Done():
	case <-p.health.Lost():
	case <-freed:
		select {
		case <-ctx.Done():
		case <-paused:
		}
	}
	cancel()
	return p.collect(ctx, results, len(stamps))
}

// collect returns the failures of n waits whose ctx has ended. One that is blocked in
// the driver, behind its stream's full queue, is left to report its failure later.
func (p *Pool) collect(ctx context.Context, results <-chan error, n int) (err error) {
	failure := func(result error) error {
		if errors.Is(result, ctx.Err()) {
			return nil
		}
		return result
	}
	for overdue := time.After(grace); n > 0; n-- {
		select {
		case result := <-results:
			err = join(err, failure(result))
		case <-overdue:
			go func() {
				for range n {
					p.report(failure(<-results))
				}
			}()
			return err
		}
	}
	return err
}
