package quota

import (
	"math"
	"time"
)

// standLocked gives a refused ticket a place in every line up to the one that refused it.
// It keeps those further up, so that it is not passed there without end.
func (k *Ticket) standLocked() {
	t, more, reached := k.node.tree, k.Bytes, false
	for a := k.node; a != nil; a = a.parent {
		e := k.entryIn(a)
		if a.hasLine() && (e != nil || !reached) {
			size := more
			if a.parent == nil {
				size += k.Headroom
			}
			if e == nil {
				e = k.joinLocked(a, more == 0)
			}
			e.size, e.least, e.parked = size, more, reached
			a.line.update(e)
		}
		reached = reached || a == k.blockedAt
		more = a.wouldPass(more)
	}
	if k.lacksMemory && len(t.short) < maxShort {
		t.short = append(t.short, k)
	}
}

// joinLocked puts a request whose room is guaranteed at the front of the line.
func (k *Ticket) joinLocked(a *Node, front bool) *entry {
	t := a.tree
	e := &entry{key: t.nextKeyLocked(), ticket: k}
	if front {
		e.key += math.MinInt64 / 2
	}
	if a.line == nil {
		a.line = new(line)
	}
	l := a.line
	l.insert(e)
	l.waiters++
	if l.waiters == 1 {
		l.since = time.Now()
		t.lines[a] = struct{}{}
		a.watched.Store(true)
		// A refund that came just before this was not announced.
		a.noteRefund()
	}
	k.places = append(k.places, share{node: a, entry: e})
	return e
}

func (k *Ticket) countLocked(n int64) {
	for a := k.node; a != nil; a = a.parent {
		a.traffic.Waiting += n
		a.traffic.WaitingBytes += n * k.Bytes
	}
}

func (k *Ticket) wakeLocked() {
	select {
	case k.Wake <- struct{}{}:
	default:
	}
}

// endLocked takes the ticket out of its lines, where those behind it may now have their turn.
func (k *Ticket) endLocked(request *Node, err error) {
	k.ended, k.request, k.err, k.verdict = true, request, err, verdict{}
	for _, place := range k.places {
		a := place.node
		a.line.remove(place.entry)
		a.line.waiters--
		if a.line.waiters == 0 {
			delete(a.tree.lines, a)
			a.watched.Store(false)
		}
		a.noteRefund()
	}
	k.places = nil
	delete(k.node.waiters, k)
	k.countLocked(-1)
	k.wakeLocked()
}

// tryLocked admits a ticket that waits, or notes why it cannot be.
func (k *Ticket) tryLocked() {
	if !k.ended && k.admitLocked() == nil {
		k.standLocked()
	}
}

// Status is how a ticket stands.
type Status struct {
	// Ended says that the wait is over, with a Request or an Err.
	Ended   bool
	Request *Node
	Err     error
	// LacksMemory says that the limits and the order allow the Offer.
	LacksMemory bool
	Offer       Offer
}

func (k *Ticket) statusLocked() Status {
	return Status{k.ended, k.request, k.err, k.lacksMemory, k.offer}
}

// Status changes nothing.
func (k *Ticket) Status() Status {
	t := k.node.tree
	t.mu.Lock()
	defer t.mu.Unlock()
	return k.statusLocked()
}

// Retry is for a ticket whose Source has got hold of memory.
func (k *Ticket) Retry() Status {
	t := k.node.tree
	t.mu.Lock()
	defer t.mu.Unlock()
	k.tryLocked()
	t.handOnLocked()
	return k.statusLocked()
}

// Fail ends the wait with err, unless it has ended.
func (k *Ticket) Fail(err error) {
	t := k.node.tree
	t.mu.Lock()
	defer t.mu.Unlock()
	if !k.ended {
		k.endLocked(nil, err)
		t.handOnLocked()
	}
}

// Leave ends the wait. It returns the request if that has just been admitted.
func (k *Ticket) Leave() *Node {
	k.Fail(nil)
	return k.request
}
