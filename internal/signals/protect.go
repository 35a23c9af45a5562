package signals

import (
	"os/signal"
	"sync"

	"golang.org/x/sys/unix"
)

const (
	lastStandardSignal = 31
	runsOnce           = 0x80000000 // SA_RESETHAND
)

// protected has the actions from before the oldest protected call that is still
// in progress. Calls that overlap share them, because a later call could otherwise
// take a vendor's handler for the program's and put it back.
var protected struct {
	sync.Mutex
	calls   int
	actions [lastStandardSignal + 1]action
}

// Protect belongs before the driver calls that are slow anyway and may set
// something up, as "defer signals.Protect()()". The function that it returns puts
// back the program's handlers that the vendor replaced meanwhile, and repairs the
// others as [Repair] does.
func Protect() (end func()) {
	protected.Lock()
	defer protected.Unlock()
	if protected.calls == 0 {
		for sig := unix.Signal(1); sig <= lastStandardSignal; sig++ {
			protected.actions[sig], _ = swap(sig, nil)
		}
	}
	protected.calls++
	return endProtection
}

func endProtection() {
	protected.Lock()
	defer protected.Unlock()
	protected.calls--
	for sig := unix.Signal(1); sig <= lastSignal; sig++ {
		now, ok := swap(sig, nil)
		if !ok {
			continue
		}
		if sig <= lastStandardSignal && wasTaken(sig, protected.actions[sig], now) {
			now = protected.actions[sig]
			swap(sig, &now)
		}
		if now.needsRepair() {
			repair(sig, now)
		}
	}
}

// wasTaken reports whether the change from before to now costs the program a
// signal that it depends on.
func wasTaken(sig unix.Signal, before, now action) bool {
	if before.handler <= sigIgnore || now.handler == before.handler || signal.Ignored(sig) {
		return false
	}
	switch sig {
	case unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGUSR1, unix.SIGUSR2:
		return true // operators send these to the program
	case unix.SIGURG:
		return true // Go preempts goroutines with it
	}
	// A driver may need the others, as PoCL does SIGFPE for a kernel's division by
	// zero. A handler that runs only once is just a crash reporter, though, and
	// would turn a nil dereference that Go can recover from into a crash.
	return now.flags&runsOnce != 0
}
