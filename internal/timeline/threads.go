package timeline

import (
	"sync/atomic"

	"github.com/sluice/sluice/internal/gate"
)

// Threads bounds the OS threads that all the timelines of a pool hold inside the
// driver. A thread that has blocked there cannot be called back, so part of each
// allowance is a reserve for the streams that are unlikely to block for long.
type Threads struct {
	// Blocking waits for events; see waiter.go.
	waits       gate.Gate
	waitReserve gate.Gate // for streams that have been seen to move
	waitsOfNeed gate.Gate // for a goroutine that waits, on a device that cannot be polled

	// Polling.
	queries    gate.Gate
	naps       gate.Gate // sleeps that are shorter than a Go timer can time
	polling    atomic.Int64
	pollsBegun atomic.Int64

	// Calls that queue work, and synchronous ones; see queue.go.
	queues                 [callKinds]struct{ common, reserve gate.Gate }
	syncCalls, syncOffCard gate.Gate
}

// NewThreads returns the allowance of one pool.
func NewThreads() *Threads {
	t := &Threads{
		waits: gate.New(32), waitReserve: gate.New(16), waitsOfNeed: gate.New(16),
		queries: gate.New(8), naps: gate.New(2),
		syncCalls: gate.New(8), syncOffCard: gate.New(4),
	}
	for i := range t.queues {
		t.queues[i].common, t.queues[i].reserve = gate.New(8), gate.New(4)
	}
	return t
}
