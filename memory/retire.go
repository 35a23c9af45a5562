package memory

import (
	"errors"
	"math"
	"slices"
	"time"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/internal/timeline"
)

// A stream ends in steps. It is closed to new calls; it goes down when the last
// call has left, and is sealed with a last event; it is destroyed as soon as
// the device allows; and it is forgotten when that event has completed.

// refuseWork closes the stream, and reports whether the caller must shut it
// down. If calls are in progress, the last to exit does.
func (s *Stream) refuseWork() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	first := !s.closed
	s.closed = true
	return first && s.open == 0
}

func (s *Stream) shutDown() error {
	defer s.markDown()
	return s.dismantle()
}

// dismantle leaves to Pool.Close a stream whose last event could not be
// recorded. It must live on, to be asked about its work.
func (s *Stream) dismantle() error {
	s.retire()
	if err := s.line.Seal(); err != nil {
		if s.borrowed { // its owner may destroy it next
			if failure := s.line.Drain(); failure != nil {
				s.line.Abandon(failure)
			} else {
				s.sealed = true
			}
		}
		return err
	}
	s.sealed = true
	if s.pool.caps.DestroyPending {
		return s.destroy()
	}
	return s.checkOn()
}

// retire hands the stream's blocks, live ones too, to the pool.
func (s *Stream) retire() {
	p := s.pool
	p.device.heap.Detach(&s.cache)
	s.mu.Lock()
	s.retired = true
	s.credit.Close()
	if p.recorder != nil {
		p.recorder.retired(s)
	}
	s.mu.Unlock()
	p.quota.Meter.Settle() // The meter must not keep the stream on its list.
	p.streams.retire(s)
}

func (s *Stream) isRetired() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.retired
}

func (s *Stream) markDown() {
	defer close(s.down)
	if s.sealed {
		s.pool.putBack(s)
	}
}

// checkOn asks whether a sealed stream's work has run, and if so destroys it.
func (s *Stream) checkOn() error {
	last := s.now()
	if err := last.Poll(); err != nil || !last.Passed() {
		return err
	}
	return s.destroy()
}

func (s *Stream) destroy() error {
	if s.destroyed {
		return nil
	}
	err := s.pool.dev.DestroyStream(s.handle)
	s.destroyed = err == nil || errors.Is(err, device.ErrDeviceLost) // no use trying again
	return err
}

// finish waits for the work of a stream that is down.
func (s *Stream) finish() error {
	if !s.sealed {
		if err := s.line.Drain(); err != nil {
			return err
		}
		s.sealed = true
	}
	if err := s.line.Outlast(); err != nil {
		return err
	}
	s.pool.report(s.line.Dispose())
	s.pool.persist(s.destroy)
	return nil
}

// reap checks on up to n sealed streams, and reports whether it destroyed any.
// Waiting for them instead would cost a thread each.
func (p *Pool) reap(n int) (destroyed bool) {
	p.mu.Lock()
	n = min(n, len(p.streams.closing))
	batch := slices.Clone(p.streams.closing[:n])
	clear(p.streams.closing[:n]) // or the array would keep them
	p.streams.closing = p.streams.closing[n:]
	p.mu.Unlock()
	for _, s := range batch {
		before := s.destroyed
		p.report(s.checkOn())
		destroyed = destroyed || s.destroyed != before
		p.putBack(s)
	}
	return destroyed
}

// freeHandle destroys some closed stream, waiting until the deadline for its work,
// and reports whether there was one.
func (p *Pool) freeHandle(deadline time.Time) bool {
	if p.caps.DestroyPending {
		return false
	}
	// Taken first, so that a stream which finishes meanwhile ends the wait.
	var pending timeline.Stamps
	p.mu.Lock()
	for _, s := range p.streams.closing {
		if last := s.now(); !last.Passed() {
			pending = append(pending, last)
		}
	}
	p.mu.Unlock()
	if destroyed := p.reap(math.MaxInt); destroyed || len(pending) == 0 {
		return destroyed
	}
	p.report(p.card.WaitAny(pending, timeline.Wakeup{Deadline: deadline}))
	return p.reap(math.MaxInt)
}

// putBack forgets a sealed stream if nothing of it is left in the driver.
func (p *Pool) putBack(s *Stream) {
	gone := s.destroyed && s.line.Gone()
	p.mu.Lock()
	defer p.mu.Unlock()
	if gone {
		delete(p.streams.inDriver, s)
		delete(p.streams.borrowed, s)
		p.streams.launchers.forget(s)
	} else {
		p.streams.closing = append(p.streams.closing, s)
	}
}
