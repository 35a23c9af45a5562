package memory

import (
	"cmp"
	"container/list"
	"errors"
	"maps"
	"math"
	"slices"
	"time"
)

const (
	// lastTicket is that of a request which comes after all that wait.
	lastTicket = math.MaxUint64
	// The usher looks again this soon after a free, and at intervals that double
	// from there to slowestRetry, for what nothing announces: work that completes,
	// and other processes that leave.
	quickestRetry = time.Millisecond
	slowestRetry  = 250 * time.Millisecond
)

// admission is the state of a pool's queues, guarded by tree.mu. One goroutine,
// the usher, admits all who wait, and lives only while someone does. A caller
// therefore never sits in the driver itself, and can always leave.
type admission struct {
	queued      map[*Scope]struct{} // those with waiters
	ushering    bool
	kick        chan struct{}
	overhead    int64 // the sum of the leases'
	overdrawing int64 // requests that wait for an overdraft
}

// queue is the Admit calls that wait in one scope.
type queue struct {
	waiters list.List
	// blocked is the scope in which the first of them last lacked room. It holds
	// up later requests that need room anywhere from here to there.
	blocked *Scope
}

type waiter struct {
	scope      *Scope
	bytes      int64
	ticket     uint64
	since      time.Time
	known      refusal       // the usher's
	standstill standstill    // after its last try
	place      *list.Element // nil once it has left the queue

	done    chan struct{}
	request *Scope
	err     error
}

func (q *queue) first() *waiter {
	w, _ := q.waiters.Front().Value.(*waiter)
	return w
}

func (t *tree) wake() {
	select {
	case t.kick <- struct{}{}:
	default:
	}
}

func (sc *Scope) enqueue(bytes int64) (*waiter, error) {
	t := &sc.pool.tree
	t.mu.Lock()
	defer t.mu.Unlock()
	if err := sc.admissibleLocked(bytes); err != nil {
		return nil, err
	}
	if !t.ushering {
		if err := sc.pool.beginCall(); err != nil {
			return nil, err
		}
		t.ushering = true
		go t.usher()
	}
	t.serial++
	w := &waiter{scope: sc, bytes: bytes, ticket: t.serial, since: time.Now(), done: make(chan struct{})}
	w.place = sc.queue.waiters.PushBack(w)
	w.countLocked(1)
	if sc.queue.waiters.Len() == 1 {
		if t.queued == nil {
			t.queued = make(map[*Scope]struct{})
		}
		t.queued[sc] = struct{}{}
		t.wake()
	}
	return w, nil
}

func (w *waiter) countLocked(n int64) {
	for sc := w.scope; sc != nil; sc = sc.parent {
		sc.traffic.waiting += n
		sc.traffic.waitingBytes += n * w.bytes
	}
}

// settleLocked ends the wait, and reports whether it had not ended already.
func (w *waiter) settleLocked(request *Scope, err error) bool {
	if w.place == nil {
		return false
	}
	t, q := &w.scope.pool.tree, &w.scope.queue
	if w.place == q.waiters.Front() {
		t.wake()
	}
	if q.waiters.Remove(w.place); q.waiters.Len() == 0 {
		delete(t.queued, w.scope)
		q.blocked = nil
	}
	w.countLocked(-1)
	w.scope.account.noteWait(time.Since(w.since))
	w.place, w.request, w.err = nil, request, err
	close(w.done)
	return true
}

// withdraw leaves the queue, or gives back what has just been granted.
func (w *waiter) withdraw() {
	t := &w.scope.pool.tree
	t.mu.Lock()
	w.settleLocked(nil, nil)
	t.mu.Unlock()
	if w.request != nil {
		w.request.close(func(*record) {})
	}
}

func (sc *Scope) failWaitersLocked(err error) {
	for sc.queue.waiters.Len() > 0 {
		sc.queue.first().settleLocked(nil, err)
	}
}

// behindLocked returns the scope in which a request would take room that one with
// an earlier ticket waits for, or nil.
func (t *tree) behindLocked(sc *Scope, bytes int64, ticket uint64) (contested *Scope) {
	reach := sc.reachLocked(bytes)
	if t.overdrawing > 0 && reach == t.root {
		return t.root
	}
	for other := range t.queued {
		blocked := other.queue.blocked
		if blocked == nil || other.queue.first().ticket >= ticket {
			continue
		}
		meet := sc // where the two paths to the root join
		for !other.within(meet) {
			meet = meet.parent
		}
		if meet.within(reach) && meet.within(blocked) && (contested == nil || contested.within(meet)) {
			contested = meet
		}
	}
	return contested
}

func (t *tree) usher() {
	p := t.root.pool
	defer p.calls.Done()
	timer := time.NewTimer(slowestRetry)
	defer timer.Stop()
	var lastFree time.Time
	for retry := quickestRetry; ; {
		select {
		case <-t.kick:
		default:
		}
		freed := p.device.freed.next()
		if t.admitAll() {
			return
		}
		timer.Reset(retry)
		select {
		case <-t.kick:
			retry = quickestRetry
		case <-timer.C:
			retry = min(2*retry, slowestRetry)
		case <-freed:
			// A busy stream's frees must not keep every cache locked.
			time.Sleep(quickestRetry - time.Since(lastFree))
			lastFree, retry = time.Now(), quickestRetry
		}
	}
}

// admitAll admits whom it can, earliest first, and reports whether the usher is done.
func (t *tree) admitAll() (done bool) {
	p := t.root.pool
	tried := make(map[*waiter]bool)
	for {
		t.mu.Lock()
		p.device.settle()
		w := t.nextLocked(tried)
		if w == nil {
			t.ushering = len(t.queued) > 0
			defer t.mu.Unlock()
			return !t.ushering
		}
		alone := t.root.traffic.requests == 0
		t.mu.Unlock()

		if alone { // it is about to be refused for good, so the driver must have its say
			w.known = refusal{}
		}
		request, full, err := w.scope.grant(w.bytes, &w.known, true)
		t.mu.Lock()
		err = cmp.Or(t.hopelessLocked(&w.standstill, w.bytes, err), err)
		oom, lacking := errors.AsType[*OOMError](err)
		// With no request left to end, only another process could make room.
		if lacking && (!alone || oom.Cause != CauseTenant) {
			if tried[w] = true; w.place != nil {
				w.scope.queue.blocked = full
			}
		} else if w.settleLocked(request, err) {
			request = nil
		}
		t.mu.Unlock()
		if request != nil { // its caller has left
			request.close(func(*record) {})
		}
		if err == nil {
			p.device.pruneViews(0)
		}
	}
}

// nextLocked returns the earliest waiter that is worth a try.
func (t *tree) nextLocked(tried map[*waiter]bool) *waiter {
	for {
		scopes := slices.SortedFunc(maps.Keys(t.queued), func(a, b *Scope) int {
			return cmp.Compare(a.queue.first().ticket, b.queue.first().ticket)
		})
		var w *waiter
		for _, sc := range scopes {
			first := sc.queue.first()
			if tried[first] {
				continue
			}
			if contested := t.behindLocked(sc, first.bytes, first.ticket); contested == nil {
				w = first
				break
			} else if full := sc.refuser(first.bytes); full != nil && full.within(contested) {
				sc.queue.blocked = full
			} else {
				sc.queue.blocked = contested
			}
		}
		if w == nil {
			return nil
		}
		err := w.scope.admissibleLocked(w.bytes)
		if err == nil {
			return w
		}
		w.settleLocked(nil, err)
	}
}
