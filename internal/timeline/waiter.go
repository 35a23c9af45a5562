package timeline

import (
	"runtime"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/gate"
)

// A timeline's waiter goroutine finds out when its marks pass. It blocks in the
// driver if it can have one of the pool's threads for that. Otherwise it polls until a
// thread is free, or just waits for one if the device cannot be polled.

const (
	// spins is how many polls follow each other with no pause, for very short work.
	spins = 128
	// patience is the time waited so far, over the next pause. It bounds what polling
	// adds to a wait.
	patience = 16
	// shortestNap is about the least that the kernel will sleep.
	shortestNap = 50 * time.Microsecond
	// shortestTimer is the least that a Go timer takes in an idle process.
	shortestTimer = time.Millisecond
	longestPause  = 4 * time.Second
	// promptPollers is how many of the newest pollers are not slowed by the others.
	promptPollers = 256
)

// wantLocked keeps the waiter goroutine going until count has passed.
func (t *Timeline) wantLocked(count uint64) {
	t.wanted = max(t.wanted, count)
	if !t.waiting {
		t.waiting = true
		go t.waiter()
	}
}

// nudge makes a waiter goroutine that has no thread look again at what is wanted.
func (t *Timeline) nudge() {
	select {
	case t.nudged <- struct{}{}:
	default:
	}
}

// waiter skips no mark, since somebody may come to wait for an early one while it
// is blocked.
func (t *Timeline) waiter() {
	for {
		t.mu.Lock()
		wanted, awaited := t.wanted > t.passed.Load() && len(t.marks) > 0, t.listeners > 0
		t.waiting = wanted
		t.mu.Unlock()
		if !wanted {
			return
		}
		if thread := t.threadToWait(awaited); thread != nil {
			t.hasThread.Store(true)
			t.blockOnOldest()
			t.hasThread.Store(false)
			thread.Leave()
		}
	}
}

// unobserved reports that the stream may be moving unseen, because the device cannot
// be polled and the waiter goroutine has no thread.
func (t *Timeline) unobserved() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.caps.QueryEvent == nil && t.waiting && !t.hasThread.Load()
}

func (t *Timeline) blockOnOldest() {
	t.mu.Lock()
	m := t.oldestLocked()
	t.mu.Unlock()
	if m == nil {
		return
	}
	defer t.release(m)
	if err := t.note(t.dev.WaitEvent(m.event)); err != nil {
		t.fail(err)
		return
	}
	if t.caps.QueryEvent == nil { // there is no other way to see it move
		t.moved.Store(true)
	}
	t.pass(m.count)
}

// threadToWait returns the gate that it has entered for a blocking wait. It returns
// nil if it got no thread before a mark passed or what is wanted changed.
func (t *Timeline) threadToWait(awaited bool) gate.Gate {
	common, reserve, ofNeed := t.threads.waits, gate.Gate(nil), gate.Gate(nil)
	if t.moved.Load() {
		reserve = t.threads.waitReserve
	}
	if awaited && t.caps.QueryEvent == nil {
		ofNeed = t.threads.waitsOfNeed
	}
	if thread := enterAny(common, reserve, ofNeed); thread != nil {
		return thread
	}
	if t.caps.QueryEvent != nil {
		return t.pollUntilThread()
	}
	select {
	case common <- struct{}{}:
		return common
	case reserve <- struct{}{}:
		return reserve
	case ofNeed <- struct{}{}:
		return ofNeed
	case <-t.nudged:
		return nil
	}
}

// pollUntilThread is threadToWait for when there is none now. It gives up once
// nobody waits, so an abandoned stream costs nothing.
func (t *Timeline) pollUntilThread() gate.Gate {
	threads := t.threads
	threads.polling.Add(1)
	defer threads.polling.Add(-1)
	begun, passed := threads.pollsBegun.Add(1), t.passed.Load()

	var waited time.Duration
	for polls := 0; t.stillAwaited(); polls++ {
		if err := t.pollMarks(); err != nil {
			t.fail(err)
			return nil
		}
		if t.passed.Load() != passed {
			t.moved.Store(true)
			return nil
		}
		pause := waited / patience
		if pause < shortestTimer && threads.naps.TryEnter() {
			if polls < spins {
				runtime.Gosched()
			} else {
				waited += nap(pause)
			}
			threads.naps.Leave()
			continue
		}
		// In a crowd the older waits, which are likely to be stuck, poll less and less.
		newer := min(threads.pollsBegun.Load()-begun, threads.polling.Load())
		forCrowd := min(time.Duration(newer-promptPollers)*time.Millisecond, waited)
		pause = min(max(pause, forCrowd, shortestTimer), longestPause)
		waited += pause
		select {
		case threads.waits <- struct{}{}:
			return threads.waits
		case <-t.nudged:
		case <-time.After(pause):
		}
	}
	return nil
}

// stillAwaited reports whether some goroutine waits for a pending mark, and lets the
// waiter goroutine end if none does.
func (t *Timeline) stillAwaited() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.listeners == 0 {
		t.wanted = 0
	}
	return t.wanted > t.passed.Load() && len(t.marks) > 0
}

// nap sleeps on the thread, and returns for how long.
func nap(pause time.Duration) time.Duration {
	pause = max(pause, shortestNap)
	timeout := unix.NsecToTimeval(int64(pause))
	_, _ = unix.Select(0, nil, nil, nil, &timeout) // a signal only ends it early
	return pause
}

// fail hands the waiter's error to all who wait. Nothing passes, and a later
// Wait tries again.
func (t *Timeline) fail(err error) {
	heard := false
	t.mu.Lock()
	t.wanted = 0
	for _, m := range t.marks {
		heard = heard || m.outcome != nil && m.outcome.listeners > 0
		m.settleLocked(err)
	}
	t.mu.Unlock()
	if !heard && !t.Lost() { // a loss is latched for all to hear
		t.owner.Report(err)
	}
}
