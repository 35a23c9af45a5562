package heap

import "github.com/sluice/sluice/internal/place"

// Streams that take turns with modest buffers could pass the same memory back
// and forth for ever, with a miss each time. A stream that is seen to do so may
// grow the pool by a bounded amount instead, and then has hits.
const (
	// A stream thrashes if it has to take memory from others thrashSteals times
	// within thrashWindow allocations.
	thrashSteals = 16
	thrashWindow = 256
	// thrashAllowance is how much it may add for itself, in its lifetime.
	thrashAllowance = 16 << 20
)

// contention is guarded by its cache's lock.
type contention struct {
	since     uint64 // the cache's allocs when the window began
	steals    int    // in the window
	robbed    bool   // another stream has taken memory from this cache
	thrashing bool
	spent     int64 // of the allowance
}

// noteStealLocked is called when the miss takes from what found starts with.
func (m *miss) noteStealLocked(found run) {
	victim, c := m.caches.ofStream[found.Arena()], m.cache
	if victim == nil || victim == c || m.Stream == nil || m.region != nil {
		return
	}
	if m.Size >= place.Bulky {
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

// avoidThrashing serves a thrashing stream without the other streams' memory.
func (m *miss) avoidThrashing() (*Block, error) {
	m.cache.mu.Lock()
	entitled := m.cache.thrashing && m.cache.spent+m.Size <= thrashAllowance
	m.cache.mu.Unlock()
	// Gathering would only take the memory away again.
	if !entitled || m.crowded.Load() || m.Size >= place.Bulky || m.extends != nil {
		return nil, nil
	}
	if ticket := m.growing.enter(); ticket != nil { // This is not worth a wait.
		m.growing.withdraw(ticket)
		return nil, nil
	}
	defer m.growing.leave()
	plain := m.Plain
	m.ownMemoryOnly, m.Plain = true, true
	defer func() { m.ownMemoryOnly, m.Plain = false, plain }()
	m.lookAtCard()
	if b := m.takeReady(m.request); b != nil || m.full.Load() || m.room() < thrashAllowance {
		return b, nil
	}

	before := m.Supply.Reserved.Now()
	var b *Block
	var err error
	if m.strategy.plan != nil {
		b, err = m.tryGrowth(m.isReady, true)
	} else {
		b, err = m.growBy(place.RoundUp(m.request.Size, place.Page))
	}
	m.cache.mu.Lock()
	defer m.cache.mu.Unlock()
	m.cache.spent += max(m.Supply.Reserved.Now()-before, place.Page)
	return b, m.unlessRefused(err)
}
