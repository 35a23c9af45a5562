package backend

import (
	"sync/atomic"

	"github.com/sluice/sluice/internal/signals"
)

// Vendor code may install signal handlers when it first copies, waits or
// launches, and a warm pool follows that with no slow call to repair them. So
// these three kinds of call end in an Exit of their own.

// ExitCopy is Exit for a copy or a fill that reached the driver.
func (g *Guard) ExitCopy(err error) error { return g.exitFirst(&g.copied, err) }

// ExitWait is Exit for a wait that reached the driver.
func (g *Guard) ExitWait(err error) error { return g.exitFirst(&g.waited, err) }

// ExitUnbind is Exit for Unbind, which ends a launch.
func (g *Guard) ExitUnbind(err error) error { return g.exitFirst(&g.unbound, err) }

// exitFirst repairs the handlers once, and from then on costs an atomic load.
func (g *Guard) exitFirst(repaired *atomic.Bool, err error) error {
	if !repaired.Load() {
		signals.Repair()
		repaired.Store(true)
	}
	return g.Exit(err)
}

// Backoff is a kind of call that is slow, but not so slow that a repair after
// each would go unnoticed.
type Backoff struct{ calls atomic.Uint64 }

// Repair belongs after the call. It repairs the signal handlers after calls 1,
// 2, 4, 8 and so on.
func (b *Backoff) Repair() {
	if n := b.calls.Add(1); n&(n-1) == 0 {
		signals.Repair()
	}
}
