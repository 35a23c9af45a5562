package timeline

import (
	"context"
	"errors"
	"time"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/internal/errs"
)

const (
	// capturePause is how long a wait sleeps before it asks again whether a capture has ended.
	capturePause = 10 * time.Millisecond
	// abandonAfter is how long WaitAny waits for a cancelled wait to leave the driver.
	abandonAfter = time.Second
)

// Watcher asks about the work of any stream, on behalf of one card. Another card's
// failure is not this one's: the memory that it was using just stays pending.
type Watcher struct {
	Info   device.Info
	Health *Health
	// Report gets the failures that happen with no caller to return them to.
	Report func(error)
}

// OnCard reports whether line is of a stream of the watcher's card.
func (w *Watcher) OnCard(line *Timeline) bool {
	return line.card.Backend == w.Info.Backend && line.card.Index == w.Info.Index
}

// WrittenOff reports that line will never be seen to move again, though the
// watcher's own card may be well.
func (w *Watcher) WrittenOff(line *Timeline) bool {
	return line.Abandoned() || line.Lost() && !w.OnCard(line)
}

// unlessWrittenOff drops the failure of a question about line, if that has ended it.
func (w *Watcher) unlessWrittenOff(line *Timeline, err error) error {
	if err != nil && w.WrittenOff(line) {
		return nil
	}
	return err
}

// Poll asks which stamps have passed, and notes the progress that this shows.
func (w *Watcher) Poll(stamps Stamps) (err error) {
	for _, st := range stamps {
		switch {
		case w.WrittenOff(st.Line):
			continue
		case w.OnCard(st.Line):
			err = errs.Join(err, w.unlessWrittenOff(st.Line, st.Poll()))
		default:
			w.Report(st.Poll())
		}
		st.NoteProgress()
	}
	return err
}

// Wakeup is what may end a WaitAny, besides work that finishes.
type Wakeup struct {
	Deadline time.Time
	Cancel   <-chan struct{}
	// Changed ends the wait no sooner than after Pause, so that a busy stream's frees
	// do not keep the waiter spinning.
	Changed <-chan struct{}
	Pause   time.Duration
}

// WaitAny returns when one of the stamps passes, or on a wakeup. It waits for all of
// them at once, since one stuck stream must not hide another's progress.
func (w *Watcher) WaitAny(stamps Stamps, wake Wakeup) error {
	ctx, cancel := context.WithDeadline(context.Background(), wake.Deadline)
	results := make(chan error, len(stamps))
	waits := 0
	for _, st := range stamps {
		if w.WrittenOff(st.Line) {
			continue
		}
		waits++
		go func() {
			err := st.Wait(ctx)
			if errors.Is(err, ErrCapturing) { // Nothing announces the end of a capture.
				err = nil
				time.Sleep(capturePause)
			}
			results <- w.unlessWrittenOff(st.Line, err)
			cancel()
		}()
	}
	paused := time.After(wake.Pause)
	select {
	case <-ctx.Done():
	case <-wake.Cancel:
	case <-w.Health.Lost():
	case <-wake.Changed:
		select {
		case <-ctx.Done():
		case <-paused:
		}
	}
	cancel()
	return w.collect(ctx, results, waits)
}

// collect returns the failures of n waits whose ctx has ended. One that is blocked in
// the driver, behind its stream's full queue, is left to report its failure later.
func (w *Watcher) collect(ctx context.Context, results <-chan error, n int) (err error) {
	failure := func(result error) error {
		if errors.Is(result, ctx.Err()) {
			return nil
		}
		return result
	}
	for overdue := time.After(abandonAfter); n > 0; n-- {
		select {
		case result := <-results:
			err = errs.Join(err, failure(result))
		case <-overdue:
			go func() {
				for range n {
					w.Report(failure(<-results))
				}
			}()
			return err
		}
	}
	return err
}

// WithEarliest is With for a set that keeps the earliest stamp of each timeline.
func (set Stamps) WithEarliest(s Stamp) Stamps {
	for i := range set {
		if set[i].Line == s.Line {
			set[i].Count = min(set[i].Count, s.Count)
			return set
		}
	}
	return append(set, s)
}
