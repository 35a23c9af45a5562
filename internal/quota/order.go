package quota

import "time"

// Requests are admitted in order of arrival at each limit, with these exceptions.
//
//  1. A later request passes a waiter whenever the waiter will still fit once the requests
//     that came before it have ended. That starves nobody, as long as those do end.
//  2. A waiter that would not fit even then, beside buffers that belong to no request,
//     holds up nobody.
//  3. If it is only those who passed that keep the first waiter out, and they have done so
//     for the tree's patience, no more may pass. The same holds at once if all who came
//     before it have ended, and it still finds no place.
//  4. If no request has ended for the tree's patience, all who wait and fit pass. That breaks
//     a cycle of requests that wait for each other. The time doubles whenever the same
//     waiter is passed in this way, so that it is not starved.

// maxDoublings keeps the time of rule 4 from overflowing.
const maxDoublings = 20

// displacement is what rules 3 and 4 know of a waiter.
type displacement struct {
	since    time.Time // from when only those who passed have kept it out
	overdue  bool      // for longer than the tree's patience
	needs    int64     // the room that it is known to need for a place, if that is more than its size
	overruns int       // how often rule 4 has let others pass
}

// capacityLocked returns the room that there would be if every request had ended.
func (n *Node) capacityLocked() int64 {
	capacity := n.room() + n.running
	if n.parent == nil {
		capacity -= n.tree.capacity.Load() - n.tree.obtainable
	}
	return max(0, min(capacity, n.Limit()))
}

// aheadLocked returns what the running requests hold that came before e, and those after it.
func (n *Node) aheadLocked(e *entry) (ahead, passed int64) {
	_, rest := n.line.around(e.key)
	return n.running - rest.running, rest.running
}

// letsLocked reports whether the order allows a request with the given place to take size.
func (n *Node) letsLocked(key, size int64) bool {
	l := n.line
	if l == nil || l.waiters == 0 {
		return true
	}
	capacity := n.capacityLocked()
	l.exempt(capacity)
	before, rest := l.around(key)
	if before.largest < 0 {
		return true
	}
	if before.worst+rest.running+size > capacity {
		return false
	}
	head := l.head()
	if head.overdue {
		return false
	}
	if n.parent == nil && head.ticket.noPlace {
		ahead, _ := n.aheadLocked(head)
		return ahead > 0
	}
	return true
}

// NoPlace says that a full search found no memory for the ticket, and that no queued work
// or driver call stood in its way.
func (k *Ticket) NoPlace() {
	t := k.node.tree
	t.mu.Lock()
	defer t.mu.Unlock()
	root := t.Root
	e := k.entryIn(root)
	if e == nil {
		return
	}
	ahead, passed := root.aheadLocked(e)
	k.noPlace = passed > 0
	if k.noPlace {
		return
	}
	// Those who passed are not the cause, so to stop them would not help.
	e.displacement = displacement{needs: root.capacityLocked() - ahead + 1, overruns: e.overruns}
	if t.Root.traffic.Requests == 0 {
		e.exemptBelow = e.needs
		root.line.update(e)
	}
	root.noteRefund()
	t.handOnLocked()
}

// Tick applies the rules that go by time, and ends the waits that have become hopeless.
// It visits every line, so it should be called only a few times within the tree's patience.
func (t *Tree) Tick(now time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.failImpossibleLocked()
	for n := range t.lines {
		n.line.exempt(n.capacityLocked())
		if head := n.line.head(); head != nil {
			n.noteDisplacementLocked(head, now)
			n.breakStandstillLocked(head, now)
		}
	}
	t.handOnLocked()
}

// failImpossibleLocked looks at the waiters again if guarantees or resident buffers have changed.
func (t *Tree) failImpossibleLocked() {
	floors := [...]int64{t.Root.floor.Load(), t.resident.Load(), int64(len(t.guarantors))}
	if floors == t.lastFloors {
		return
	}
	t.lastFloors = floors
	var waiters []*Ticket
	for n := range t.lines {
		n.line.root.all(func(e *entry) bool {
			if e.ticket != nil && e.ticket.blockedAt == n {
				waiters = append(waiters, e.ticket)
			}
			return true
		})
	}
	for _, k := range waiters {
		if err := k.node.checkPossibleLocked(k.Bytes, k.Padding); err != nil {
			k.endLocked(nil, err)
		}
	}
}

func (n *Node) noteDisplacementLocked(head *entry, now time.Time) {
	k := head.ticket
	ahead, passed := n.aheadLocked(head)
	displaced := k.blockedAt == n && (!k.lacksMemory || k.noPlace) &&
		max(head.size, head.needs) <= n.capacityLocked()-ahead && passed > 0
	switch {
	case !displaced:
		if head.overdue {
			n.noteRefund()
		}
		head.since, head.overdue = time.Time{}, false
	case head.since.IsZero():
		head.since = now
	default:
		head.overdue = now.Sub(head.since) >= n.tree.patience
	}
}

func (n *Node) breakStandstillLocked(head *entry, now time.Time) {
	l, t := n.line, n.tree
	if n.lastEnd.After(l.since) {
		l.since = n.lastEnd
	}
	if l.waiters < 2 || now.Sub(l.since) < t.patience<<min(head.overruns, maxDoublings) {
		return
	}
	var queued []*Ticket
	l.root.all(func(e *entry) bool {
		if k := e.ticket; k != nil && e != head && k.blockedAt == n && !k.mayPass && e.least <= n.room() {
			queued = append(queued, k)
		}
		return true
	})
	if len(queued) == 0 {
		return
	}
	l.since = now
	head.overruns++
	for _, k := range queued {
		// The leave lasts while it searches for memory, and ends when it meets a limit.
		k.mayPass = true
		k.tryLocked()
		if k.lacksMemory {
			k.wakeLocked()
		}
	}
}
