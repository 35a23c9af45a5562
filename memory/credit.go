package memory

// Allocated is one shared counter, so that its peak is exact, but streams that
// run at once would spend most of their time passing it between cores. So a
// busy cache keeps small frees as credit, still counted, for its next
// allocations. The counter then overstates, and that matters only when it
// passes the peak: the allocation that sees this calls the credit in.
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
	if n := h.creditors.Load(); n > 1 || n == 1 && !c.credit.granted {
		return true
	}
	raise(&h.allocated.peak, total)
	return false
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
}

func (h *heap) revokeLocked(c *cache) {
	if c.credit.granted {
		h.creditors.Add(-1)
	}
	c.credit = credit{}
}

func (h *heap) checkPeak() {
	h = h.top
	h.lockAll()
	defer h.unlockAll()
	if total := h.allocated.now.Load(); total > h.allocated.peak.Load() {
		raise(&h.allocated.peak, total)
	} else {
		h.falseAlarms = min(h.falseAlarms+1, 40)
	}
	for _, c := range h.caches {
		h.revokeLocked(c)
	}
}
