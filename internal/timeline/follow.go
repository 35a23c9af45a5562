package timeline

import (
	"cmp"
	"context"
	"fmt"
	"maps"
)

// Follows reports whether work queued on t from now on runs after s. It asks
// no driver.
func (t *Timeline) Follows(s Stamp) bool {
	if s.Line == t || s.Passed() {
		return true
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	return s.Count <= t.follows[s.Line]
}

// CanFollow reports whether t can be put behind other without blocking the host.
func (t *Timeline) CanFollow(other *Timeline) bool {
	if t.caps.StreamWaitEvent == nil || t.card.Backend != other.card.Backend {
		return false
	}
	return t.card.Index == other.card.Index || t.caps.Peer != nil && t.caps.Peer.SharedEvents
}

// Follow makes work queued on t from now on run after s: by a wait on the
// device where it can, and else by waiting here. It refuses to put t behind a
// stream that is stuck.
func (t *Timeline) Follow(ctx context.Context, s Stamp) error {
	if t.Follows(s) {
		return nil
	}
	if err := s.Line.CheckStuck(); err != nil {
		return fmt.Errorf("the work would have to wait for another stream: %w", err)
	}
	s.Line.shared.Store(true)
	if !t.CanFollow(s.Line) {
		return s.WaitUnlessStuck(ctx)
	}
	m, err := s.Line.acquire(ctx, s.Count)
	if m == nil {
		return err
	}
	defer s.Line.release(m)
	if err := t.Queue(ctx, EventCall, func() error { return t.note(t.caps.StreamWaitEvent(t.stream, m.event)) }); err != nil {
		return err
	}

	t.mu.Lock()
	defer t.mu.Unlock()
	if t.follows == nil {
		t.follows = make(map[*Timeline]uint64)
	}
	known, ok := t.follows[s.Line]
	if !ok { // forget old streams as new ones come
		maps.DeleteFunc(t.follows, func(line *Timeline, count uint64) bool { return Stamp{line, count}.Passed() })
	}
	t.follows[s.Line] = max(known, m.count)
	return nil
}

// Stamps is a set with at most one stamp, the latest, of each timeline.
type Stamps []Stamp

// With adds s to the set, unless it has passed.
func (set Stamps) With(s Stamp) Stamps {
	if s.Passed() {
		return set
	}
	for i := range set {
		if set[i].Line == s.Line {
			set[i].Count = max(set[i].Count, s.Count)
			return set
		}
	}
	return append(set, s)
}

// Union adds all of other to the set.
func (set Stamps) Union(other Stamps) Stamps {
	for _, s := range other {
		set = set.With(s)
	}
	return set
}

// Passed reports whether every stamp is known to have passed.
func (set Stamps) Passed() bool {
	for _, s := range set {
		if !s.Passed() {
			return false
		}
	}
	return true
}

// Wait returns once every stamp has passed or failed to, or ctx ends.
func (set Stamps) Wait(ctx context.Context) (err error) {
	// Mark them all first, or the later ones would take in the work that is
	// queued while the earlier ones are awaited.
	for _, s := range set {
		m, failure := s.Line.acquire(ctx, s.Count)
		s.Line.release(m)
		err = cmp.Or(err, failure)
	}
	for _, s := range set {
		err = cmp.Or(err, s.Wait(ctx))
	}
	return err
}
