package timeline

import (
	"context"
	"errors"
	"sync"
	"time"
)

// ErrStuck refuses work that would wait for a stream which is [Timeline.Stuck].
var ErrStuck = errors.New("stream is stuck")

// probe is work that the stream was seen to have, and since when it has not moved.
type probe struct {
	count, passed uint64
	since         time.Time
}

// Watch asks how far the stream has got, and returns how long it has had work
// without finishing any that can be seen. From limit on, if that is positive, it
// is Stuck. Calls must not overlap.
func (t *Timeline) Watch(limit time.Duration) (stalled time.Duration, err error) {
	if t.probe.count <= t.passed.Load() {
		t.probe = probe{t.Now(), t.passed.Load(), time.Now()}
	}
	probed := Stamp{t, t.probe.count}
	if err = probed.poll(); errors.Is(err, ErrCapturing) {
		t.probe = probe{}
		return 0, nil
	}
	probed.NoteProgress()
	if passed := t.passed.Load(); passed != t.probe.passed {
		t.probe.passed, t.probe.since = passed, time.Now()
		return 0, err
	}
	if t.unobserved() { // no thread could have seen it move
		t.probe.since = time.Now()
	}
	if stalled = time.Since(t.probe.since); limit > 0 && stalled >= limit {
		t.stuckAt.Store(t.probe.passed + 1)
	}
	return stalled, err
}

// Stuck reports whether Watch found the stream stuck, and it has not been seen to move since.
func (t *Timeline) Stuck() bool { return t.stuckAt.Load() > t.passed.Load() }

// CheckStuck returns ErrStuck if the stream is Stuck, and the device confirms that it
// has still not moved. It calls no driver for a stream that is not Stuck.
func (t *Timeline) CheckStuck() error {
	if !t.Stuck() {
		return nil
	}
	// The oldest pending stamp has a mark already, so this adds nothing to the stream.
	if err := (Stamp{t, t.stuckAt.Load()}).Poll(); err != nil || !t.Stuck() {
		return err
	}
	return ErrStuck
}

// WaitUnlessStuck is Wait for a caller that may have no way to give up. If ctx never
// ends, it returns ErrStuck soon after the stream is found to be.
func (s Stamp) WaitUnlessStuck(ctx context.Context) error {
	if ctx.Done() != nil || s.Passed() {
		return s.Wait(ctx)
	}
	for {
		briefly, cancel := context.WithTimeout(ctx, time.Second)
		err := s.Wait(briefly)
		cancel()
		if !errors.Is(err, context.DeadlineExceeded) {
			return err
		}
		if err := s.Line.CheckStuck(); err != nil {
			return err
		}
	}
}

// Sealed reports whether the stream has been closed and will get no more work.
func (t *Timeline) Sealed() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.sealed
}

// progress is what polls have shown of a stream's movement. One poll shows nothing,
// since the work that it finds done may have ended long ago. It takes two.
type progress struct {
	mu           sync.Mutex
	last         sighting
	beforeMove   sighting  // the latest one after which the stream has moved
	stalledSince time.Time // when pending work was first seen where it stands now
}

// sighting is where a stream stood just after a poll.
type sighting struct {
	at             time.Time
	passed, queued uint64
}

// NoteProgress is called just after a Poll of s, and keeps what that has shown.
func (s Stamp) NoteProgress() {
	t, p := s.Line, &s.Line.progress
	p.mu.Lock()
	defer p.mu.Unlock()
	now := sighting{time.Now(), t.passed.Load(), t.Now()}
	if now.passed != p.last.passed {
		p.beforeMove, p.stalledSince = p.last, time.Time{}
	}
	if s.Count > now.passed && p.stalledSince.IsZero() {
		p.stalledSince = now.at
	}
	p.last = now
}

// Stalled returns how long the stream has been seen to have work and finish none.
func (t *Timeline) Stalled() time.Duration {
	p := &t.progress
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.stalledSince.IsZero() || t.passed.Load() != p.last.passed {
		return 0
	}
	return time.Since(p.stalledSince)
}

// Moved reports whether the stream is known to have finished work within the last period.
func (t *Timeline) Moved(period time.Duration) bool { return Stamp{Line: t}.MovedSince(period) }

// MovedSince is [Timeline.Moved] for work that finished after s was taken.
func (s Stamp) MovedSince(period time.Duration) bool {
	p := &s.Line.progress
	p.mu.Lock()
	defer p.mu.Unlock()
	before := p.beforeMove
	// A count equal to queued could have been read after the sighting, too.
	return !before.at.IsZero() && time.Since(before.at) < period && s.Count < before.queued
}
