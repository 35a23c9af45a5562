// Package signals keeps vendors' signal handlers from killing a Go process, or
// from taking the signals that it depends on.
//
// A goroutine's stack is too small for a handler, so Go needs every handler to
// run on the thread's signal stack, and dies when one that did not calls Go's
// own. Vendor libraries written for C programs seldom ask for that.
package signals

import (
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	lastSignal = 64
	sigIgnore  = 1          // SIG_IGN; SIG_DFL is 0
	onStack    = 0x08000000 // SA_ONSTACK
)

// action is the kernel's struct sigaction on amd64 and arm64. Going past libc
// needs no cgo, and keeps the restorer that the handler came with.
type action struct {
	handler  uintptr
	flags    uint64
	restorer uintptr
	mask     uint64
}

func (a action) needsRepair() bool { return a.handler > sigIgnore && a.flags&onStack == 0 }

// Repair adds SA_ONSTACK to every handler that lacks it, and changes nothing
// else. It costs a system call for each signal. A handler that is installed
// afterwards stays as it is until the next call.
func Repair() {
	for sig := unix.Signal(1); sig <= lastSignal; sig++ {
		if seen, ok := swap(sig, nil); ok && seen.needsRepair() {
			repair(sig, seen)
		}
	}
}

// repair replaces seen. The kernel has no compare-and-swap, so an action that
// another thread installed since then is displaced, and must be put back.
func repair(sig unix.Signal, seen action) {
	for want := seen; ; {
		if want.needsRepair() {
			want.flags |= onStack
		}
		displaced, ok := swap(sig, &want)
		if !ok || displaced == seen || displaced == want {
			return
		}
		seen, want = want, displaced
	}
}

// buffers are the kernel's arguments. On the stack, -asan would move them to
// the heap at every call.
var buffers struct {
	sync.Mutex
	next, old action
}

// swap returns the signal's action, and installs next unless that is nil.
func swap(sig unix.Signal, next *action) (old action, ok bool) {
	buffers.Lock()
	defer buffers.Unlock()
	var install *action
	if next != nil {
		buffers.next, install = *next, &buffers.next
	}
	_, _, errno := unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(sig),
		uintptr(unsafe.Pointer(install)), uintptr(unsafe.Pointer(&buffers.old)), unsafe.Sizeof(old.mask), 0, 0)
	return buffers.old, errno == 0
}
