package memory

import (
	"context"
	"errors"

	"github.com/sluice/sluice/internal/place"
	"github.com/sluice/sluice/internal/timeline"
)

// reuse takes memory that needs no wait, asking the device if need be.
func (m *miss) reuse(r place.Request) (*block, error) {
	b, busy := m.takeReady(r)
	if b != nil || len(busy) == 0 {
		return b, nil
	}
	if err := m.poll(busy); err != nil {
		return nil, err
	}
	b, _ = m.takeReady(r)
	return b, nil
}

// poll asks which stamps have passed. Another card's failure does not fail
// this one's request: the memory that it was using just stays pending.
func (h *heap) poll(stamps timeline.Stamps) (err error) {
	for _, st := range stamps {
		if h.pool.onCard(st.Line) {
			err = join(err, st.Poll())
		} else if !st.Line.Lost() {
			h.pool.report(st.Poll())
		}
	}
	return err
}

func (p *Pool) onCard(line *timeline.Timeline) bool {
	card := line.Card()
	return card.Backend == p.info.Backend && card.Index == p.info.Index
}

// writtenOff reports that line is of another card, and will never move again.
func (p *Pool) writtenOff(line *timeline.Timeline) bool { return line.Lost() && !p.onCard(line) }

// ready reports whether the new owner is already ordered after st.
func (m *miss) ready(st timeline.Stamp) bool {
	return m.line != nil && m.line.Follows(st)
}

// takeReady takes memory that is known to need no wait. If there is none, it
// returns the work that stood in the way.
func (m *miss) takeReady(r place.Request) (b *block, busy timeline.Stamps) {
	m.lockAll()
	defer m.unlockAll()
	// Pinned memory has no fast path, so spare it the cost of reclaiming.
	if b = m.cache.arena.Alloc(r); b != nil {
		return b, nil
	}
	m.reclaimLocked()
	found := m.blocks.Find(m.arenas, r, func(b *block) bool {
		usable := !m.spared[b.Segment()]
		for st := range m.stampsLocked(b) {
			if !m.ready(st) {
				busy, usable = busy.With(st), false
			}
		}
		return usable
	})
	if found.Size == 0 {
		return nil, busy
	}
	b, stamps := m.claimLocked(found)
	m.adoptLocked(b, stamps)
	return b, nil
}

// takePending takes memory that queued work still uses, and puts the stream
// behind that work. The block is claimed first, or its old stream could take
// it back meanwhile.
func (m *miss) takePending(r place.Request) (*block, error) {
	line := m.line
	if line == nil || m.aloof {
		return nil, nil
	}
	m.lockAll()
	found := m.blocks.Find(m.arenas, r, func(b *block) bool {
		for st := range m.stampsLocked(b) {
			if (!line.CanFollow(st.Line) || m.pool.writtenOff(st.Line)) && !line.Follows(st) {
				return false
			}
		}
		return !m.spared[b.Segment()]
	})
	if found.Size == 0 {
		m.unlockAll()
		return nil, nil
	}
	b, stamps := m.claimLocked(found)
	m.unlockAll()

	// Another goroutine may be stuck recording an event on the old stream.
	ctx, cancel := context.WithTimeout(context.Background(), grace)
	defer cancel()
	var err error
	for _, st := range stamps {
		if err = line.Follow(ctx, st); err != nil {
			break
		}
	}
	m.cache.mu.Lock()
	defer m.cache.mu.Unlock()
	if err == nil {
		m.adoptLocked(b, stamps)
		return b, nil
	}
	m.cache.arena.Hold(b, tenant{stamps: &stamps})
	if errors.Is(err, context.DeadlineExceeded) {
		return nil, nil
	}
	return nil, err
}

// claimLocked cuts a block from found, and returns the work that may touch it.
func (m *miss) claimLocked(found run) (b *block, stamps timeline.Stamps) {
	size := m.request.Size
	if m.cache != &m.common { // whose Free blocks can carry no stamp
		size = m.request.Share(found.Size)
	}
	for part := range found.Covering(size) {
		for st := range m.stampsLocked(part) {
			stamps = stamps.With(st)
		}
	}
	return m.blocks.Take(found, size, &m.cache.arena), stamps
}

// adoptLocked turns stamps, which the stream now follows, into one of its own,
// and leaves in its cache what the request does not need.
func (m *miss) adoptLocked(b *block, stamps timeline.Stamps) {
	for _, st := range stamps {
		if st.Line != m.line {
			st.Count = m.line.Now()
		}
		b.Stamp = max(b.Stamp, st.Count)
	}
	if b.Size > m.request.Size {
		m.cache.arena.Free(m.cache.arena.Split(b, m.request.Size), b.Stamp)
	}
}
