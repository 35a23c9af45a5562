package memory

import (
	"context"
	"errors"

	"github.com/sluice/sluice/internal/place"
	"github.com/sluice/sluice/internal/timeline"
)

// reuse takes memory that needs no wait, asking the device if need be.
func (m *miss) reuse(r place.Request) (*block, error) {
	if b := m.takeReady(r); b != nil || len(m.busy) == 0 {
		return b, nil
	}
	if err := m.poll(m.busy); err != nil {
		return nil, err
	}
	return m.takeReady(r), nil
}

// poll asks which stamps have passed. Another card's failure does not fail
// this one's request: the memory that it was using just stays pending.
func (h *heap) poll(stamps timeline.Stamps) (err error) {
	for _, st := range stamps {
		switch {
		case h.pool.writtenOff(st.Line):
			continue
		case h.pool.onCard(st.Line):
			err = join(err, h.pool.unlessWrittenOff(st.Line, st.Poll()))
		default:
			h.pool.report(st.Poll())
		}
		st.NoteProgress()
	}
	return err
}

func (p *Pool) onCard(line *timeline.Timeline) bool {
	card := line.Card()
	return card.Backend == p.info.Backend && card.Index == p.info.Index
}

// writtenOff reports that line will never be seen to move again, though the pool's
// own card may be well. That costs the memory behind it, and fails no miss.
func (p *Pool) writtenOff(line *timeline.Timeline) bool {
	return line.Abandoned() || line.Lost() && !p.onCard(line)
}

// unlessWrittenOff drops the failure of a question about line, if that has ended it.
func (p *Pool) unlessWrittenOff(line *timeline.Timeline, err error) error {
	if err != nil && p.writtenOff(line) {
		return nil
	}
	return err
}

// isReady reports whether the new owner could use b with no wait, and notes in
// m.busy the work that stands in the way.
func (m *miss) isReady(b *block) bool {
	if m.apart && b.Arena() != &m.cache.arena && m.owners[b.Arena()] != nil {
		return false
	}
	ready := !m.spared[b.Segment()]
	for st := range m.stampsLocked(b) {
		if m.line == nil || !m.line.Follows(st) {
			m.busy, ready = m.busy.With(st), false
		}
	}
	return ready
}

// isFollowable reports whether waits on the device would make b ready, and can be
// trusted to end.
func (m *miss) isFollowable(b *block) bool {
	for st := range m.stampsLocked(b) {
		if m.line != nil && m.line.Follows(st) {
			continue
		}
		if m.pool.writtenOff(st.Line) || !m.canFollow(st.Line) || !m.trusts(st) {
			return false
		}
	}
	return !m.spared[b.Segment()]
}

// canFollow reports whether the device can put the new owner behind line.
func (m *miss) canFollow(line *timeline.Timeline) bool {
	if m.stream == nil { // a lease hands the stamps on, so the request's streams must be able to
		return m.pool.caps.StreamWaitEvent != nil && m.pool.onCard(line)
	}
	return m.line.CanFollow(line)
}

// takeReady takes memory that is known to need no wait.
func (m *miss) takeReady(r place.Request) *block {
	m.lockAll()
	defer m.unlockAll()
	m.busy = m.busy[:0]
	if m.extends != nil { // only growth will do, but it must know what to poll
		m.reclaimLocked()
		m.idleRunsLocked(m.isReady)
		return nil
	}
	if m.granular {
		m.reclaimLocked()
		return m.reuseViewLocked()
	}
	// Pinned memory has no fast path, so spare it the cost of reclaiming.
	if b := m.cache.arena.Alloc(r); b != nil {
		return b
	}
	m.reclaimLocked()
	if found := m.blocks.Find(m.arenas, r, m.isReady); found.Size > 0 {
		m.noteStealLocked(found)
		b, stamps := m.claimLocked(found)
		return m.adoptLocked(b, stamps)
	}
	if m.space != nil && m.space.views && !m.plain && !r.Small() {
		return m.reuseViewLocked()
	}
	return nil
}

// takePending takes memory that queued work still uses, and puts the stream
// behind that work. The block is claimed first, or its old stream could take
// it back meanwhile.
func (m *miss) takePending(r place.Request) (*block, error) {
	if m.supply.kind == KindHost || m.aloof || m.extends != nil {
		return nil, nil
	}
	m.lockAll()
	found := m.blocks.Find(m.arenas, r, m.isFollowable)
	if found.Size == 0 {
		m.unlockAll()
		return nil, nil
	}
	b, stamps := m.claimLocked(found)
	m.unlockAll()

	err := m.follow(stamps)
	m.cache.mu.Lock()
	defer m.cache.mu.Unlock()
	if err != nil {
		m.cache.arena.Hold(b, occupant{stamps: &stamps})
		return nil, m.unlessRefused(err)
	}
	return m.adoptLocked(b, stamps), nil
}

// follow puts the stream behind stamps, on the device.
func (m *miss) follow(stamps timeline.Stamps) error {
	if len(stamps) == 0 || m.stream == nil {
		return nil
	}
	// Another goroutine may be stuck recording an event on the old stream.
	ctx, cancel := context.WithTimeout(context.Background(), grace)
	defer cancel()
	for _, st := range stamps {
		switch err := m.line.Follow(ctx, st); {
		case err == nil:
		case errors.Is(err, context.DeadlineExceeded), errors.Is(err, ErrCapturing), errors.Is(err, ErrStuck), m.pool.writtenOff(st.Line):
			return errNoRoom
		default:
			return err
		}
	}
	return nil
}

// claimLocked cuts a block from found, and returns the work that may touch it.
func (m *miss) claimLocked(found run) (b *block, stamps timeline.Stamps) {
	want := span{found.Addr(), m.request.Size}
	switch {
	case m.cache == &m.common: // whose Free blocks can carry no stamp
	case m.lease == nil:
		want.size = m.request.Share(found.Size)
	case found.Arena() == &m.common.arena: // the first stream to come has all the hits
		want.size = found.Size
	case m.request.High():
		want.addr += uint64(found.Size - want.size)
	}
	b = m.claimAtLocked(found, want, &stamps)
	return b, stamps
}

// claimAtLocked takes a range within r, and adds its work to stamps.
func (m *miss) claimAtLocked(r run, s span, stamps *timeline.Stamps) *block {
	*stamps = m.withStampsLocked(*stamps, r, s)
	return m.blocks.TakeAt(r, s.addr, s.size, &m.cache.arena)
}

// ownStamp turns stamps, which the stream now follows, into one of its own.
func (m *miss) ownStamp(stamps timeline.Stamps) (count uint64) {
	if m.stream == nil {
		m.inherited = stamps
		return 0
	}
	for _, st := range stamps {
		if st.Line != m.line {
			return m.line.Now()
		}
		count = st.Count
	}
	return count
}

func (m *miss) adoptLocked(b *block, stamps timeline.Stamps) *block {
	b.Stamp = m.ownStamp(stamps)
	if m.request.High() && b.Size > m.request.Size {
		high := m.cache.arena.Split(b, b.Size-m.request.Size)
		m.cache.arena.Free(b, b.Stamp)
		return high
	}
	m.shorten(b, m.request.Size)
	return b
}

// shorten leaves in the cache what lies past size.
func (m *miss) shorten(b *block, size int64) {
	if b.Size > size {
		m.cache.arena.Free(m.cache.arena.Split(b, size), b.Stamp)
	}
}
