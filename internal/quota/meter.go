package quota

import (
	"sync"
	"sync/atomic"

	"github.com/sluice/sluice/internal/gauge"
)

// Allocated is one shared counter, so that its peak is exact, but streams that
// run at once would spend most of their time passing it between cores. So a
// busy stream keeps small frees as credit, still counted, for its next
// allocations. The counter then overstates, and that matters only when it
// passes the peak: the allocation that sees this calls the credit in.
//
// The counters of the scope that a stream last freed in overstate likewise. That
// also matters at a limit, so a refusal is believed only once credit has been called in.
const (
	maxCredit = 256 << 10
	// minCalm is how many frees a stream makes before it keeps credit. The number
	// doubles each time that calling it in finds no new peak.
	minCalm = 256
)

// Meter counts the live device buffers of a pool.
type Meter struct {
	Allocated gauge.Gauge

	// active chains the streams that have counted something since they were last settled,
	// so that idle streams cost nothing.
	active      atomic.Pointer[Credit]
	creditors   atomic.Int32
	settlements atomic.Uint32
	falseAlarms atomic.Uint32
	exact       atomic.Bool // no stream may begin to keep credit
	buffers     atomic.Int64

	mu sync.Mutex
}

// Credit is one stream's part of a Meter. Its methods need the stream's lock.
type Credit struct {
	bytes   int64
	buffers int64 // that the meter has yet to hear of
	scope   *Node
	scoped  int64 // freed in scope, which still counts it
	granted bool
	listed  bool
	closed  bool
	calm    int64 // frees since it was last called in for a peak

	meter *Meter
	mu    *sync.Mutex
	next  *Credit
}

// Init is given the stream's lock.
func (c *Credit) Init(m *Meter, mu *sync.Mutex) { c.meter, c.mu = m, mu }

// Covers pays for a new buffer, if there is enough credit. Otherwise call Charge.
func (c *Credit) Covers(size int64) bool {
	if size > c.bytes {
		return false
	}
	c.bytes -= size
	c.buffers++
	return true
}

// Charge counts size more bytes, in so many more buffers. If it reports true, the
// caller must call CheckPeak once it holds no lock.
func (c *Credit) Charge(size, buffers int64) (check bool) {
	c.CountBuffers(buffers)
	m := c.meter
	settlements := m.settlements.Load()
	total, abovePeak := m.Allocated.AddUnconfirmed(size - c.bytes)
	c.bytes = 0
	if !abovePeak {
		return false
	}
	if c.othersHaveCredit() || m.settlements.Load() != settlements {
		return true
	}
	m.Allocated.Confirm(total)
	return false
}

// Grow is Covers and Charge for a buffer that gets size bytes longer.
func (c *Credit) Grow(size int64) (check bool) {
	if size <= c.bytes {
		c.bytes -= size
		return false
	}
	return c.Charge(size, 0)
}

// CountBuffers is for a caller who counts the bytes itself.
func (c *Credit) CountBuffers(n int64) {
	c.buffers += n
	if !c.listed {
		c.enlist()
	}
}

func (c *Credit) enlist() {
	if c.closed {
		c.settle()
		return
	}
	c.listed = true
	for {
		c.next = c.meter.active.Load()
		if c.meter.active.CompareAndSwap(c.next, c) {
			return
		}
	}
}

func (c *Credit) othersHaveCredit() bool {
	n := c.meter.creditors.Load()
	return n > 1 || n == 1 && !c.granted
}

// Keeps takes a freed buffer as credit, if it can. Otherwise call Refund.
func (c *Credit) Keeps(size int64) bool {
	if !c.granted || c.bytes+size > maxCredit {
		return false
	}
	c.bytes += size
	c.buffers--
	return true
}

// Refund undoes the charge for one buffer.
func (c *Credit) Refund(size int64) {
	c.CountBuffers(-1)
	m := c.meter
	m.Allocated.Sub(size)
	c.calm++
	if !c.granted && !c.closed && c.calm >= minCalm<<m.falseAlarms.Load() && !m.exact.Load() {
		c.granted = true
		m.creditors.Add(1)
	}
}

// CoversIn is Covers for a scope's counters. Otherwise call ChargeIn.
func (c *Credit) CoversIn(n *Node, size int64) bool {
	enough := c.scope == n && size <= c.scoped
	if enough {
		c.scoped -= size
	}
	return enough
}

// ChargeIn is Charge for a scope's counters. If it is not ok, nothing is charged, and only
// [Node.Charge] can tell whether there is really no room.
func (c *Credit) ChargeIn(n *Node, size int64) (ok, check bool) {
	if c.scope != n {
		c.TurnTo(n)
	}
	size -= c.scoped
	full, peaked := n.tryAdd(size, size)
	if full != nil {
		return false, false
	}
	c.scoped = 0
	return true, peaked && c.notePeak(n)
}

// ChargeCost is ChargeIn for any cost.
func (c *Credit) ChargeCost(n *Node, cost Cost) (ok, check bool) {
	c.TurnTo(n)
	n.addExcess(cost.Excess)
	full, peaked := n.refuserOf(cost), false
	if full == nil {
		full, peaked = n.tryAdd(cost.Charged, cost.Allocated)
	}
	if full != nil {
		n.addExcess(-cost.Excess)
		return false, false
	}
	return true, peaked && c.notePeak(n)
}

// notePeak raises the peaks of n, or reports that CheckPeak must.
func (c *Credit) notePeak(n *Node) (check bool) {
	if c.othersHaveCredit() {
		return true
	}
	n.raisePeaks()
	return false
}

// KeepsIn is Keeps for a scope's counters. Otherwise call RefundIn.
func (c *Credit) KeepsIn(n *Node, size int64) bool {
	keeps := c.scope == n && c.granted
	if keeps {
		c.scoped += size
	}
	return keeps
}

// RefundIn undoes ChargeIn.
func (c *Credit) RefundIn(n *Node, size int64) {
	c.TurnTo(n)
	n.add(-size, -size)
}

// TurnTo makes the counters of the credit's scope exact, and takes up another, or none.
func (c *Credit) TurnTo(n *Node) {
	if c.scoped > 0 {
		c.scope.add(-c.scoped, -c.scoped)
	}
	c.scope, c.scoped = n, 0
}

// Revoke makes all counters exact as far as the stream goes.
func (c *Credit) Revoke() {
	c.settle()
	c.calm = 0
}

// Close is Revoke for good, for a stream that will take no new work.
func (c *Credit) Close() {
	c.closed = true
	c.settle()
}

func (c *Credit) settle() {
	m := c.meter
	c.TurnTo(nil)
	m.Allocated.Sub(c.bytes)
	m.buffers.Add(c.buffers)
	c.bytes, c.buffers = 0, 0
	if c.granted {
		c.granted = false
		m.settlements.Add(1)
		m.creditors.Add(-1)
	}
}

// Exactly calls do with every counter exact. It takes the lock of each stream that has
// allocated or freed since the last time, one after another.
func (m *Meter) Exactly(do func()) { m.exactly((*Credit).settle, do) }

func (m *Meter) exactly(settle func(*Credit), do func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.exact.Store(true)
	defer m.exact.Store(false)
	for c := m.active.Swap(nil); c != nil; {
		c.mu.Lock()
		next := c.next
		settle(c)
		c.listed, c.next = false, nil
		c.mu.Unlock()
		c = next
	}
	do()
}

// Settle makes the counters exact for a moment.
func (m *Meter) Settle() { m.Exactly(func() {}) }

// Read returns exact figures.
func (m *Meter) Read() (allocated, peak, buffers int64) {
	m.Exactly(func() {
		allocated, peak = m.Allocated.Read()
		buffers = m.buffers.Load()
	})
	return allocated, peak, buffers
}

// CheckPeak raises the peak of the pool and, unless it is nil, those of n.
func (m *Meter) CheckPeak(n *Node) {
	m.exactly((*Credit).Revoke, func() {
		raised := n != nil && n.raisePeaks()
		if !m.Allocated.Confirm(m.Allocated.Now()) && !raised {
			m.falseAlarms.Store(min(m.falseAlarms.Load()+1, 40))
		}
	})
}

// Recent returns the exact total, and its peak since the last call.
func (m *Meter) Recent() (now, peak int64) {
	m.Exactly(func() {
		now, peak = m.Allocated.Now(), m.Allocated.Recent()
		m.falseAlarms.Store(0) // A peak that starts afresh raises some.
	})
	return now, peak
}
