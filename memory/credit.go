package memory

// Allocated is one shared counter, so that its peak is exact, but streams that
// run at once would spend most of their time passing it between cores. So a
// busy cache keeps small frees as credit, still counted, for its next
// allocations. The counter then overstates, and that matters only when it
// passes the peak: the allocation that sees this calls the credit in.
//
// The counters of the scope that a stream last freed in overstate likewise. That
// also matters at a limit, so a refusal is believed only under lockAll.
const (
	maxCredit = 256 << 10
	// minCalm is how many frees a cache makes before it keeps credit. The number
	// doubles each time that calling it in finds no new peak.
	minCalm = 256
)

// credit is guarded by its cache's lock.
type credit struct {
	bytes   int64
	granted bool
	calm    int64 // frees since it was last called in

	scope  *Scope
	scoped int64 // freed in scope, which still counts it
}

// covers pays for size, if there is enough.
func (c *credit) covers(size int64) bool {
	enough := size <= c.bytes
	if enough {
		c.bytes -= size
	}
	return enough
}

// chargeLocked counts as allocated a size that the credit does not cover. If it
// reports true, the caller must call checkPeak once it holds no lock.
func (h *heap) chargeLocked(c *cache, size int64) (check bool) {
	total := h.allocated.now.Add(size - c.credit.bytes)
	c.credit.bytes = 0
	if total <= h.allocated.peak.Load() {
		return false
	}
	if h.othersHaveCredit(c) {
		return true
	}
	raise(&h.allocated.peak, total)
	return false
}

func (h *heap) othersHaveCredit(c *cache) bool {
	n := h.creditors.Load()
	return n > 1 || n == 1 && !c.credit.granted
}

// coversIn is covers for a scope's counters.
func (c *credit) coversIn(sc *Scope, size int64) bool {
	enough := c.scope == sc && size <= c.scoped
	if enough {
		c.scoped -= size
	}
	return enough
}

// chargeScopeLocked is chargeLocked for a scope's counters. If it is not ok,
// nothing is charged, and the caller must try again under lockAll.
func (h *heap) chargeScopeLocked(c *cache, sc *Scope, size int64) (ok, check bool) {
	if c.credit.scope != sc {
		c.credit.turnTo(sc)
	}
	size -= c.credit.scoped
	full, peaked := sc.tryAdd(size, size)
	if full != nil {
		return false, false
	}
	c.credit.scoped = 0
	if peaked && h.othersHaveCredit(c) {
		return true, true
	} else if peaked {
		sc.raisePeaks()
	}
	return true, false
}

func (c *credit) refundIn(sc *Scope, size int64) {
	if c.scope == sc && c.granted {
		c.scoped += size
		return
	}
	c.turnTo(sc)
	sc.add(-size, -size)
}

// turnTo makes the counters of the credit's scope exact, and takes up another.
func (c *credit) turnTo(sc *Scope) {
	if c.scoped > 0 {
		c.scope.add(-c.scoped, -c.scoped)
	}
	c.scope, c.scoped = sc, 0
}

func (h *heap) refundLocked(c *cache, size int64) {
	if c.credit.granted && c.credit.bytes+size <= maxCredit {
		c.credit.bytes += size
		return
	}
	h.allocated.sub(size)
	if c.credit.calm++; !c.credit.granted && c.line != nil && c.credit.calm >= minCalm<<h.falseAlarms {
		c.credit.granted = true
		h.creditors.Add(1)
	}
}

// settleLocked makes the counter exact as far as c goes.
func (h *heap) settleLocked(c *cache) {
	if c.credit.bytes > 0 {
		h.allocated.sub(c.credit.bytes)
		c.credit.bytes = 0
	}
	c.credit.turnTo(nil)
}

// settle makes all counters exact, for a moment.
func (h *heap) settle() {
	if h.creditors.Load() > 0 {
		h.lockAll()
		defer h.unlockAll()
	}
}

func (h *heap) revokeLocked(c *cache) {
	if c.credit.granted {
		h.creditors.Add(-1)
	}
	c.credit = credit{}
}

// checkPeak raises the peaks of the heap and, unless it is nil, of sc.
func (h *heap) checkPeak(sc *Scope) {
	h = h.top
	h.lockAll()
	defer h.unlockAll()
	total := h.allocated.now.Load()
	if raised := sc != nil && sc.raisePeaks(); !raised && total <= h.allocated.peak.Load() {
		h.falseAlarms = min(h.falseAlarms+1, 40)
	}
	raise(&h.allocated.peak, total)
	for _, c := range h.caches {
		h.revokeLocked(c)
	}
}
