package backing

import (
	"fmt"
	"math/bits"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/device"
)

// A driver's reservations take the process's own addresses, and the Go runtime dies
// if it finds none for its heap. So all pools together take at most half.

// allAddresses is what the pools of the process have reserved.
var allAddresses atomic.Int64

// addressBudget returns half of the addresses that the process can have.
var addressBudget = sync.OnceValue(func() int64 {
	size := uint64(1) << 47 // on amd64; an arm64 kernel may have from 39 to 52 bits
	// The kernel hands out addresses from the top down, so any mapping shows how many there are.
	if page, err := unix.MmapPtr(-1, 0, nil, 1, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS); err == nil {
		size = 1 << bits.Len64(uint64(uintptr(page)))
		_ = unix.MunmapPtr(page, 1) // at worst it costs one page of addresses
	}
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_AS, &limit) == nil {
		size = min(size, limit.Cur)
	}
	return int64(size / 2)
})

// addressShare is one pool's part of allAddresses.
type addressShare struct{ bytes atomic.Int64 }

// take counts size more bytes, if the budget allows.
func (a *addressShare) take(size int64) error {
	for {
		taken := allAddresses.Load()
		if taken+size > addressBudget() {
			return fmt.Errorf("%w: the pools of this process have reserved %d bytes of addresses, and %d more would leave it less than half",
				device.ErrOutOfMemory, taken, size)
		}
		if allAddresses.CompareAndSwap(taken, taken+size) {
			a.bytes.Add(size)
			return nil
		}
	}
}

func (a *addressShare) giveBack(size int64) {
	a.bytes.Add(-size)
	allAddresses.Add(-size)
}

// writeOff stops counting what a closed pool could not give back, as on a lost
// device. Nothing ever would, and the other pools must go on.
func (a *addressShare) writeOff() { a.giveBack(a.bytes.Load()) }
