package host

import (
	"iter"
	"unsafe"

	"golang.org/x/sys/unix"
)

// leastSparseFill is the size from which a fill with zero asks which pages are resident.
const leastSparseFill = 1 << 20

// runsOf cuts whole pages into runs, and yields each with whether it is resident.
// Pages of which the kernel will not say count as resident.
func runsOf(pages []byte) iter.Seq2[[]byte, bool] {
	return func(yield func([]byte, bool) bool) {
		page := unix.Getpagesize()
		var states [4096]byte
		for len(pages) > 0 {
			n := min(len(pages)/page, len(states))
			_, _, errno := unix.Syscall(unix.SYS_MINCORE, uintptr(unsafe.Pointer(&pages[0])), uintptr(n*page), uintptr(unsafe.Pointer(&states[0])))
			if errno != 0 {
				yield(pages, true)
				return
			}
			for from, to := 0, 0; from < n; from = to {
				for to < n && states[to]&1 == states[from]&1 {
					to++
				}
				if !yield(pages[from*page:to*page], states[from]&1 != 0) {
					return
				}
			}
			pages = pages[n*page:]
		}
	}
}

func residentBytes(pages []byte) (bytes int64) {
	for run, resident := range runsOf(pages) {
		if resident {
			bytes += int64(len(run))
		}
	}
	return bytes
}

// zero clears a part of the region, of at least two pages, and commits at most the
// pages at its ends. Resident pages are written, which is much quicker than to fault
// them in again. The others are discarded, since they may have bytes in swap.
func (r region) zero(b []byte) {
	page := unix.Getpagesize()
	from := int(-uintptr(unsafe.Pointer(&b[0])) % uintptr(page))
	to := len(b) - (len(b)-from)%page
	clear(b[:from])
	clear(b[to:])
	discard := unix.MADV_DONTNEED
	if r.kind == reservation {
		discard = unix.MADV_REMOVE // the bytes are the store's, and outlive the page tables
	}
	for run, resident := range runsOf(b[from:to]) {
		if resident || unix.Madvise(run, discard) != nil {
			clear(run)
		}
	}
}
