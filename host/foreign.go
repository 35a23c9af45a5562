package host

import (
	"fmt"
	"runtime/debug"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/device"
)

// checkAddr reads only the two ends, since reading every page would bring in
// the whole of a mapped file.
func (c *cpu) checkAddr(addr device.Addr, size int64) error {
	const op = "CheckAddr"
	if err := c.checkOpen(); err != nil {
		return err
	}
	if size < 1 {
		return invalid(op, fmt.Sprintf("size %d is not positive", size))
	}
	return c.access(op, addr, size, func(b []byte) error {
		touch(b)
		return nil
	})
}

// touch ignores what it reads, so a lender that is still writing is no race.
//
//go:norace
//go:noinline
func touch(b []byte) byte { return b[0] | b[len(b)-1] }

// foreignBytes returns memory that the backend did not allocate, if every page
// of it is mapped. The pages may still forbid an access; see [guarded].
func foreignBytes(op string, addr device.Addr, size int64) ([]byte, error) {
	start, end := uintptr(addr), uintptr(addr)+uintptr(size)
	first := start - start%uintptr(unix.Getpagesize())
	// The kernel rounds the length up, which wraps to nothing near the top of the addresses.
	mapped := addr != 0 && start < end && end <= ^uintptr(0)>>1
	if mapped {
		// With MS_ASYNC, Linux only looks for gaps. A sandbox's refusal says nothing.
		_, _, errno := unix.Syscall(unix.SYS_MSYNC, first, end-first, unix.MS_ASYNC)
		mapped = errno != unix.ENOMEM
	}
	if !mapped {
		return nil, invalid(op, fmt.Sprintf("%d bytes at %#x are not all mapped in this process", size, addr))
	}
	return Bytes(addr, size), nil
}

// Bytes returns the memory at one of the host's addresses, for a kernel written in
// Go. It checks nothing, except that no bytes give nil: the caller must know the
// range to be live, as a buffer's is inside a Launch that lists it.
//
//go:nocheckptr
func Bytes(addr device.Addr, size int64) []byte {
	if addr == 0 || size <= 0 || uint64(addr)+uint64(size) < uint64(addr) {
		return nil
	}
	start := uintptr(addr)
	return unsafe.Slice(*(**byte)(unsafe.Pointer(&start)), size)
}

// guarded turns a fault in use, such as a write to a read-only page, into an error.
func guarded(op string, b []byte, use func([]byte) error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		switch fault := recover().(type) {
		case nil:
		case interface{ Addr() uintptr }:
			err = invalid(op, fmt.Sprintf("the page at %#x does not allow this access", fault.Addr()))
		default:
			err = fmt.Errorf("host: %s: %v", op, fault)
		}
	}()
	return use(b)
}
