package quota

import "math"

// maxShort bounds how many waiters one Review sends to search for memory.
const maxShort = 8

// handOnLocked admits whom it can in the lines that have seen a change.
func (t *Tree) handOnLocked() {
	for t.dirty.Load() != nil {
		for n := t.dirty.Swap(nil); n != nil; {
			next := n.nextDirty
			n.nextDirty = nil
			n.dirty.Store(false)
			n.handOnLocked()
			n = next
		}
	}
}

// handOnLocked tries the waiters in order. What is refused here or further up would be
// refused to any later and larger one too, so it goes on only with smaller ones.
func (n *Node) handOnLocked() {
	bound := int64(never - 1)
	for after := int64(math.MinInt64); ; {
		most := min(bound, max(0, n.room()))
		e := n.line.root.first(after, func(s sums) bool { return s.smallest <= most })
		if e == nil {
			return
		}
		after = e.key
		k := e.ticket
		k.tryLocked()
		if !k.ended && !e.parked && e.least > 0 {
			bound = e.least - 1
		}
	}
}

// Review hands on the room that has come without a request's end, and wakes the waiters
// who lack only memory. It reports whether anyone still waits.
func (t *Tree) Review() (waiting bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.Meter.Settle()
	clear(t.short)
	t.short = t.short[:0]
	t.Root.noteRefund()
	t.handOnLocked()
	for _, k := range t.short {
		if k.lacksMemory {
			k.wakeLocked()
		}
	}
	return len(t.lines) > 0
}

// HandOn is for a caller who has made memory available.
func (t *Tree) HandOn() {
	if !t.Root.watched.Load() {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.Root.noteRefund()
	t.handOnLocked()
}
