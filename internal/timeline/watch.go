package timeline

import (
	"errors"
	"time"
)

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
	if err = (Stamp{t, t.probe.count}).poll(); errors.Is(err, ErrCapturing) {
		t.probe = probe{}
		return 0, nil
	}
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

// Stuck reports whether Watch found the stream stuck, and it has not moved since.
func (t *Timeline) Stuck() bool { return t.stuckAt.Load() > t.passed.Load() }
