package guest

// #include <stdlib.h>
// #include "guest.h"
import "C"

import (
	"runtime/cgo"
	"unsafe"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/memory/hook"
)

// Status is what a hook's C function returns.
type Status int

// The statuses of sluice_hook.h.
const (
	OK          Status = C.SLUICE_HOOK_OK
	OutOfMemory Status = C.SLUICE_HOOK_OUT_OF_MEMORY
	Invalid     Status = C.SLUICE_HOOK_INVALID
	Closed      Status = C.SLUICE_HOOK_CLOSED
	Failed      Status = C.SLUICE_HOOK_FAILED
)

// The sizes of the C structs.
const (
	HandlerSize = C.sizeof_sluice_handler
	ScratchSize = C.sizeof_sluice_scratch
)

func flag(b bool) C.int {
	if b {
		return 1
	}
	return 0
}

// Alloc calls the handler's alloc. Like those below, it does so from a new C thread.
func Alloc(h hook.Handler, size uint64, s device.Stream) (device.Addr, Status) {
	handler := unsafe.Pointer(&h)
	r := C.guest_alloc(handler, C.uint64_t(size), C.uintptr_t(s), 0)
	return device.Addr(r.addr), Status(r.status)
}

// AllocIntoNull gives alloc no place for its result.
func AllocIntoNull(h hook.Handler, s device.Stream) Status {
	handler := unsafe.Pointer(&h)
	return Status(C.guest_alloc(handler, 1, C.uintptr_t(s), 1).status)
}

// Free calls the handler's free.
func Free(h hook.Handler, addr device.Addr, size uint64, s device.Stream) Status {
	handler := unsafe.Pointer(&h)
	return Status(C.guest_free(handler, C.uint64_t(addr), C.uint64_t(size), C.uintptr_t(s)))
}

func scratch(s hook.Scratch) *C.sluice_scratch {
	// In C memory, since the context is no pointer that Go could check.
	c := (*C.sluice_scratch)(C.malloc(ScratchSize))
	*(*hook.Scratch)(unsafe.Pointer(c)) = s
	return c
}

// Save opens a level.
func Save(s hook.Scratch) Status {
	c := scratch(s)
	defer C.free(unsafe.Pointer(c))
	return Status(C.guest_save(c))
}

// AllocScratch adds to a level.
func AllocScratch(s hook.Scratch, size, level uint64) (device.Addr, Status) {
	c := scratch(s)
	defer C.free(unsafe.Pointer(c))
	r := C.guest_scratch_alloc(c, C.uint64_t(size), C.uint64_t(level))
	return device.Addr(r.addr), Status(r.status)
}

// FreeScratch closes a level.
func FreeScratch(s hook.Scratch) Status {
	c := scratch(s)
	defer C.free(unsafe.Pointer(c))
	return Status(C.guest_scratch_free(c, C.uintptr_t(s.Stream)))
}

// Pairs allocates and frees n times, going through sizes.
func Pairs(h hook.Handler, s device.Stream, sizes []int64, n int) Status {
	handler := unsafe.Pointer(&h)
	return Status(C.guest_pairs(handler, C.uintptr_t(s), (*C.int64_t)(unsafe.SliceData(sizes)), C.int(len(sizes)), C.int64_t(n)))
}

// EmptyPairs makes n pairs of calls from C to a Go function that does nothing.
func EmptyPairs(n int) { C.guest_empty_pairs(C.int64_t(n)) }

//export guestNothing
func guestNothing(C.uintptr_t, C.uint64_t, C.uint64_t, C.uintptr_t) C.int { return 0 }

// XDNN is a context of the stand-in for that library.
type XDNN struct{ context unsafe.Pointer }

// Kernel queues the setting of size bytes at dst to those at src plus add. Without
// a src they are taken as zero, and without a dst they are the layer's result.
type Kernel func(s device.Stream, dst, src device.Addr, size int64, add byte) error

// NewXDNN attaches s to a new context, whose guards copy the hooks before or after they save.
func NewXDNN(s hook.Scratch, copiesFirst bool) XDNN {
	c := scratch(s)
	defer C.free(unsafe.Pointer(c))
	return XDNN{C.xdnn_new(c, flag(copiesFirst))}
}

// SetStream moves the context to another stream.
func (x XDNN) SetStream(s device.Stream) { C.xdnn_set_stream(x.context, C.uintptr_t(s)) }

// Layer runs an operation with nested guards, which needs 5 units of scratch memory
// and whose result is bytes of 7. It reports whether it got that far.
func (x XDNN) Layer(unit int64, onOwnThread bool, kernel Kernel) bool {
	handle := cgo.NewHandle(kernel)
	defer handle.Delete()
	return C.xdnn_layer(x.context, C.uint64_t(unit), C.uintptr_t(handle), flag(onOwnThread)) != 0
}

// Arena returns the size of the context's private scratch memory.
func (x XDNN) Arena() int64 { return int64(C.xdnn_arena(x.context)) }

// Close deletes the context.
func (x XDNN) Close() { C.xdnn_delete(x.context) }

//export guestKernel
func guestKernel(kernels, stream C.uintptr_t, dst, src, size C.uint64_t, add C.uint8_t) C.int {
	kernel := cgo.Handle(kernels).Value().(Kernel)
	return flag(kernel(device.Stream(stream), device.Addr(dst), device.Addr(src), int64(size), byte(add)) != nil)
}
