package backend

import (
	"sync/atomic"

	"github.com/sluice/sluice/internal/signals"
)

// FirstUses catches the signal handlers that vendor code installs when it first
// copies, waits or launches, which a warm pool follows with no slow call. Each
// open device has one, whose zero value is ready.
type FirstUses struct {
	Copy, Wait, Unbind FirstUse
	Alloc              Backoff
}

// FirstUse is one kind of call.
type FirstUse struct{ repaired atomic.Bool }

// Repair belongs after the call. It repairs the signal handlers the first time,
// and from then on costs an atomic load.
func (f *FirstUse) Repair() {
	if !f.repaired.Load() {
		signals.Repair()
		f.repaired.Store(true)
	}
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
