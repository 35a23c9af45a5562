package memory

import "github.com/sluice/sluice/internal/place"

// Streams that take turns with modest buffers could pass the same memory back
// and forth for ever, with a miss each time. A stream that is seen to do so may
// grow the pool by a bounded amount instead, and then has hits.
const (
	// A stream thrashes if it has to take memory from others this often...
	thrashSteals = 16
	// ...within this many allocations.
	thrashWindow = 256
	// thrashAllowance is how much it may add for itself, in its lifetime.
	thrashAllowance = 16 << 20
)

// contention is guarded by its cache's lock.
type contention struct {
	allocs    uint64 // so far
	since     uint64 // allocs when the window began
	steals    int    // in the window
	robbed    bool   // another stream has taken memory from this cache
	thrashing bool
	spent     int64 // of the allowance
}

// noteStealLocked is called when the miss takes from what found starts with.
func (m *miss) noteStealLocked(found run) {
	victim, c := m.owners[found.Arena()], m.cache
	if victim == nil || victim == c || m.stream == nil || m.lease != nil {
		return
	}
	if m.size >= place.Bulky {
		m.noteCrowding()
		return
	}
	victim.robbed = true
	if !c.robbed {
		return
	}
	if c.allocs-c.since > thrashWindow {
		c.since, c.steals = c.allocs, 0
	}
	c.steals++
	c.thrashing = c.thrashing || c.steals >= thrashSteals
}

// keepToItself serves a thrashing stream without the other streams' memory.
func (m *miss) keepToItself() (*block, error) {
	m.cache.mu.Lock()
	entitled := m.cache.thrashing && m.cache.spent+m.size <= thrashAllowance
	m.cache.mu.Unlock()
	// Gathering would only take the memory away again.
	if !entitled || m.crowded.Load() || m.size >= place.Bulky || m.extends != nil {
		return nil, nil
	}
	m.growing.Lock()
	defer m.growing.Unlock()
	plain := m.plain
	m.apart, m.plain = true, true
	defer func() { m.apart, m.plain = false, plain }()
	if b := m.takeReady(m.request); b != nil || m.full.Load() || m.room() < thrashAllowance {
		return b, nil
	}

	before := m.supply.reserved.now.Load()
	var b *block
	var err error
	if m.isVirtual() {
		b, err = m.tryGrowth(m.isReady, true)
	} else {
		b, err = m.growBy(place.RoundUp(m.request.Size, place.Page))
	}
	m.cache.mu.Lock()
	defer m.cache.mu.Unlock()
	m.cache.spent += max(m.supply.reserved.now.Load()-before, place.Page)
	return b, m.unlessRefused(err)
}
