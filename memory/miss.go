package memory

import (
	"context"
	"errors"
	"time"

	"github.com/sluice/sluice/internal/place"
	"github.com/sluice/sluice/internal/timeline"
)

// minBacklog is how much freed memory may always be pending before a miss
// prefers a device-side wait to growth. See heap.backlogged.
const minBacklog = 256 << 20

// allocOpen is alloc for a stream that may turn out to be closed.
func (h *heap) allocOpen(s *Stream, size int64) (Buffer, error) {
	if _, err := s.enter(); err != nil {
		return Buffer{}, err
	}
	defer s.exit()
	return h.alloc(s, size, h.pool.config.AllocTimeout)
}

// alloc serves a request that the stream's cache could not. The caller has
// entered s.
func (h *heap) alloc(s *Stream, size int64, patience time.Duration) (Buffer, error) {
	m := miss{heap: h, stream: s, cache: h.cacheFor(s), size: size, request: h.request(size)}
	b, err := m.serve(patience)
	if err != nil {
		return Buffer{}, err
	}
	s.cache.mu.Lock()
	defer s.cache.mu.Unlock()
	if m.cache == &h.common {
		h.common.mu.Lock()
		defer h.common.mu.Unlock()
	}
	return h.issueLocked(s, m.cache, b, size), nil
}

// miss is the search for one block. Its steps return nil and no error when
// they find none.
type miss struct {
	*heap
	stream  *Stream
	cache   *cache // where the block goes
	size    int64  // as asked for
	request place.Request
}

func (m *miss) serve(patience time.Duration) (*block, error) {
	if b, err := m.reuse(m.request); b != nil || err != nil {
		return b, err
	}
	b, hopeful, err := m.tryEverything()
	if !hopeful {
		return b, err
	}

	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	for {
		// Both are taken before the attempt, so that no progress is missed.
		freed, pending := m.freed.next(), m.earliestStamps()
		b, hopeful, err = m.tryEverything()
		if !hopeful || ctx.Err() != nil {
			return b, err
		}
		if err := waitAny(ctx, freed, pending); err != nil {
			return nil, err
		}
	}
}

// tryEverything takes the steps that need no waiting, least harmful first. If
// all fail, it says whether waiting could help.
func (m *miss) tryEverything() (b *block, hopeful bool, err error) {
	m.growing.Lock()
	defer m.growing.Unlock()
	// The miss before this one may have left room.
	if b, _ = m.takeReady(m.request); b != nil {
		return b, false, nil
	}
	anywhere := m.request.Anywhere()
	for _, step := range [...]func() (*block, error){
		func() (*block, error) {
			if !m.backlogged() {
				return nil, nil
			}
			return m.takePending(m.request)
		},
		m.grow,
		func() (*block, error) { return m.takePending(m.request) },
		m.evictAndGrow,
		func() (*block, error) { return m.reuse(anywhere) },
		func() (*block, error) { return m.takePending(anywhere) },
	} {
		if b, err = step(); b != nil || err != nil {
			return b, false, err
		}
	}
	hopeful, err = m.explain()
	return nil, hopeful, err
}

// backlogged reports that the host has run so far ahead of the device that
// growing further would buy no overlap, and only take the card from others.
func (h *heap) backlogged() bool {
	h.lockAll()
	defer h.unlockAll()
	return h.reclaimLocked() > max(minBacklog, 2*h.allocated.highest())
}

// reuse takes memory that needs no wait, asking the device if need be.
func (m *miss) reuse(r place.Request) (*block, error) {
	b, busy := m.takeReady(r)
	if b != nil || len(busy) == 0 {
		return b, nil
	}
	if err := busy.Poll(); err != nil {
		return nil, err
	}
	b, _ = m.takeReady(r)
	return b, nil
}

// ready reports whether the new owner is already ordered after st.
func (m *miss) ready(st timeline.Stamp) bool {
	return m.cache.line != nil && m.cache.line.Follows(st)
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
		usable := true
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
	line := m.cache.line
	if line == nil {
		return nil, nil
	}
	m.lockAll()
	found := m.blocks.Find(m.arenas, r, func(b *block) bool {
		for st := range m.stampsLocked(b) {
			if !line.CanFollow(st.Line) && !line.Follows(st) {
				return false
			}
		}
		return true
	})
	if found.Size == 0 {
		m.unlockAll()
		return nil, nil
	}
	b, stamps := m.claimLocked(found)
	m.unlockAll()

	var err error
	for _, st := range stamps {
		if err = line.Follow(context.Background(), st); err != nil {
			break
		}
	}
	m.cache.mu.Lock()
	defer m.cache.mu.Unlock()
	if err != nil {
		m.cache.arena.Hold(b, tenant{stamps: &stamps})
		return nil, err
	}
	m.adoptLocked(b, stamps)
	return b, nil
}

// claimLocked cuts a block from found, and returns the work that may touch it.
func (m *miss) claimLocked(found run) (b *block, stamps timeline.Stamps) {
	size := m.request.Share(found.Size)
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
		if st.Line != m.cache.line {
			st.Count = m.cache.line.Now()
		}
		b.Stamp = max(b.Stamp, st.Count)
	}
	if b.Size > m.request.Size {
		m.cache.arena.Free(m.cache.arena.Split(b, m.request.Size), b.Stamp)
	}
}

// grow takes a new segment: of the size that the policy likes, or failing
// that, of whole pages, or of just what is asked.
func (m *miss) grow() (*block, error) {
	need := m.request.Size
	pages := max(need, min(place.RoundUp(need, place.Page), m.supply.room()))
	tried := int64(0)
	for _, size := range [...]int64{m.request.SegmentSize(m.allocated.highest()), pages, need} {
		if size == tried {
			continue
		}
		tried = size
		seg, err := m.supply.take(size)
		if err != nil {
			return nil, err
		}
		if seg != nil {
			m.lockAll()
			defer m.unlockAll()
			return m.blocks.Add(&m.cache.arena, seg, m.request), nil
		}
	}
	return nil, nil
}

// evictAndGrow gives idle segments back until a new one fits.
func (m *miss) evictAndGrow() (*block, error) {
	idle, busy := m.idleStamps()
	if idle == 0 || idle+m.supply.room() < m.request.Size {
		return nil, nil
	}
	if err := busy.Poll(); err != nil {
		return nil, err
	}
	for {
		// Where the limit has room it is the driver that refused, and only
		// trying tells how much it lacks.
		released, err := m.release(max(1, m.request.Size-m.supply.room()))
		if released == 0 || err != nil {
			return nil, err
		}
		if b, err := m.grow(); b != nil || err != nil {
			return b, err
		}
	}
}

// explain returns the failure, and whether work in progress could undo it.
func (m *miss) explain() (hopeful bool, err error) {
	m.lockAll()
	defer m.unlockAll()
	oom := &OOMError{
		Device:      m.pool.info.Spec(),
		Host:        m.supply.host,
		Requested:   m.size,
		Allocated:   m.allocated.now.Load(),
		Reserved:    m.supply.reserved.now.Load(),
		Limit:       m.supply.limit,
		Pending:     m.reclaimLocked(),
		LargestFree: m.blocks.Largest(m.arenas),
	}
	var idle int64
	for seg := range m.idleLocked {
		idle += seg.Size
	}
	need := m.request.Size
	return oom.LargestFree >= need || idle > 0 && idle+m.supply.room() >= need || m.leaving > 0, oom
}

// earliestStamps returns, for each stream, the first point at which some freed
// memory becomes idle.
func (h *heap) earliestStamps() map[*timeline.Timeline]uint64 {
	h.lockAll()
	defer h.unlockAll()
	earliest := make(map[*timeline.Timeline]uint64)
	for _, seg := range h.blocks.Segments() {
		for b := range seg.Blocks() {
			if b.State() == place.Used {
				continue
			}
			for st := range h.stampsLocked(b) {
				if known, ok := earliest[st.Line]; !ok || st.Count < known {
					earliest[st.Line] = st.Count
				}
			}
		}
	}
	return earliest
}

// waitAny returns when ctx ends, freed closes or one of the stamps passes. One
// stuck stream must not hide the progress of another.
func waitAny(ctx context.Context, freed <-chan struct{}, stamps map[*timeline.Timeline]uint64) (err error) {
	ctx, cancel := context.WithCancel(ctx)
	results := make(chan error, len(stamps))
	for line, count := range stamps {
		go func() {
			results <- timeline.Stamp{Line: line, Count: count}.Wait(ctx)
			cancel()
		}()
	}
	select {
	case <-ctx.Done():
	case <-freed:
	}
	cancel()
	for range len(stamps) {
		if result := <-results; !errors.Is(result, ctx.Err()) {
			err = join(err, result)
		}
	}
	return err
}
