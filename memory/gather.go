package memory

import (
	"slices"
	"sync/atomic"

	"github.com/sluice/sluice/internal/place"
	"github.com/sluice/sluice/internal/timeline"
)

// gathering makes the place of a bulky block depend on what is live, and not on
// which stream freed what. That packs tighter, and lets a repeated workload find
// the segments and views that it made before.
//
// It starts once a bulky request has needed a view or another stream's memory.
// From then on such a request is a hit only in the cache that last gathered all
// idle memory, and only until another cache gets a bulky block back.
type gathering struct {
	crowded  atomic.Bool
	gatherer atomic.Pointer[cache]
}

// mustGather reports whether a request of size has to go past c.
func (g *gathering) mustGather(c *cache, size int64) bool {
	return size >= place.Bulky && g.crowded.Load() && g.gatherer.Load() != c
}

func (m *miss) noteCrowding() {
	if m.size >= place.Bulky && m.extends == nil && m.stream != nil && m.lease == nil {
		m.crowded.Store(true)
	}
}

// gather is gatherLocked, after asking the device what stands in the way.
func (m *miss) gather() error {
	once := func() {
		m.lockAll()
		defer m.unlockAll()
		m.reclaimLocked()
		m.gatherLocked()
	}
	if once(); len(m.busy) == 0 {
		return nil
	}
	if err := m.poll(m.busy); err != nil {
		return err
	}
	once()
	return nil
}

// gatherLocked moves into the stream's cache the other caches' idle views, and
// their large ranges that need no wait.
func (m *miss) gatherLocked() {
	for _, c := range m.caches {
		if c == m.cache {
			continue
		}
		for _, b := range slices.Collect(c.arena.FreeAtLeast(place.MinAlignment)) {
			if m.isReady(b) {
				var stamps timeline.Stamps
				b = m.claimAtLocked(place.Whole(b), span{b.Addr, b.Size}, &stamps)
				m.cache.arena.Free(b, m.ownStamp(stamps))
			}
		}
		c.giveViews(m.cache, func(v *view) bool { return len(v.parts) == 0 })
	}
	m.gatherer.Store(m.cache)
}
