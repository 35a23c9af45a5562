// Package tablelock is a reader-writer lock whose readers may block for long,
// as a call that waits for a device does.
//
// With sync.RWMutex, a writer that waits for one such reader stops every later
// reader. Here later readers pass until those that the writer found have left.
// Only then are they held back, so that the writer cannot starve either.
package tablelock

import "sync"

// Lock is unlocked when zero.
type Lock struct {
	writers sync.Mutex // held by the writer that waits for readers or writes

	mu      sync.Mutex // guards what follows
	changed sync.Cond
	epoch   Ticket // each writer begins a new one as it arrives
	older   int    // readers from before this epoch
	newer   int    // readers of this epoch, those that are held back excepted
	held    int    // readers that wait for the writer
	closed  bool   // new readers are held back
	writes  uint64 // finished so far
}

// Ticket is what RUnlock needs from RLock.
type Ticket uint64

// RLock locks for reading.
func (l *Lock) RLock() Ticket {
	l.mu.Lock()
	defer l.mu.Unlock()
	epoch := l.epoch
	if !l.closed {
		l.newer++
		return epoch
	}
	l.held++
	for writes := l.writes; l.writes == writes; {
		l.wait()
	}
	return epoch
}

// RUnlock undoes the RLock that returned t.
func (l *Lock) RUnlock(t Ticket) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if t == l.epoch {
		l.newer--
	} else {
		l.older--
	}
	l.changed.Broadcast()
}

// Lock locks for writing.
func (l *Lock) Lock() {
	l.writers.Lock()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.epoch++
	l.older, l.newer = l.newer, 0
	for l.older > 0 {
		l.wait()
	}
	l.closed = true
	for l.newer > 0 {
		l.wait()
	}
}

// Unlock undoes Lock. The readers that were held back go before the next writer.
func (l *Lock) Unlock() {
	l.mu.Lock()
	l.newer, l.held = l.held, 0
	l.closed = false
	l.writes++
	l.changed.Broadcast()
	l.mu.Unlock()
	l.writers.Unlock()
}

// wait needs mu.
func (l *Lock) wait() {
	if l.changed.L == nil {
		l.changed.L = &l.mu
	}
	l.changed.Wait()
}
