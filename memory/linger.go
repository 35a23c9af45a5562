package memory

// lingering says where a freed buffer that still has pins is counted.
type lingering uint8

const (
	uncounted    lingering = iota // it has none, or waits for a Launch, which no miss does
	forOperation                  // in heap.lingering
	forConsumer                   // in heap.lent
)

// lingerLocked counts a freed buffer by the pins that it has left.
func (r *record) lingerLocked() {
	now := uncounted
	if r.findPin(func(p *pin) bool { return p.by.holder.isOutside() }) != nil {
		now = forConsumer
	} else if r.pins != nil && r.findPin(func(p *pin) bool { return p.by.launch != nil || p.by.holder == closingScope }) == nil {
		now = forOperation
	}
	if now != r.lingering {
		r.heap.addLingering(now, r.size)
		r.heap.addLingering(r.lingering, -r.size)
		r.lingering = now
	}
}

func (h *heap) addLingering(why lingering, size int64) {
	switch why {
	case forOperation:
		h.lingering.Add(size)
	case forConsumer:
		h.lent.Add(size)
	}
}

// lentLocked returns the size of the freed buffers that are still lent, in leases too.
func (h *heap) lentLocked() (size int64) {
	for h := range h.withLeasesLocked {
		size += h.lent.Load()
	}
	return size
}

// lacksLentLocked reports whether the miss, which could have had usable bytes, failed
// for want of what consumers still hold. They may do so for hours, so a miss that
// their release would not help must not wait for it.
func (m *miss) lacksLentLocked(usable int64) bool {
	lent, inUse := m.lent.Load(), m.allocated.now.Load() > 0 || m.lease != nil
	for l := range m.leases {
		if l.outlived.Load() {
			lent += l.size()
		} else {
			inUse = true
		}
	}
	size := m.request.Size
	switch {
	case lent == 0:
		return false
	case lent >= size, usable < size && usable+lent >= size:
		return true
	}
	// With nothing else in the heap, it is they that cut it up.
	return !inUse && m.refusal == nil && m.supply.limit-m.heldBack >= size
}
