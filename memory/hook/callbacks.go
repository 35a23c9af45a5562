package hook

// #include <stdint.h>
// #include "entry.h"
import "C"

import (
	"errors"
	"fmt"
	"unsafe"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/memory"
)

var (
	errNoCgo    error
	errNoResult = fmt.Errorf("%w: alloc was given a NULL place for its result", memory.ErrInvalid)

	cHandler, cScratch = C.sluice_hook_handler, C.sluice_hook_scratch

	entries = entryPoints{
		alloc:        uintptr(unsafe.Pointer(cHandler.alloc)),
		free:         uintptr(unsafe.Pointer(cHandler.free)),
		save:         uintptr(unsafe.Pointer(cScratch.save)),
		scratchAlloc: uintptr(unsafe.Pointer(cScratch.alloc)),
		scratchFree:  uintptr(unsafe.Pointer(cScratch.free)),
	}
)

// answer ends a call from C. It stops a panic, as of a device written in Go, which
// must not unwind through C.
func (h *Hook) answer(status *C.int, failure *error) {
	err := *failure
	if cause := recover(); cause != nil {
		err = fmt.Errorf("hook: panic in a call from C: %v", cause)
	}
	switch {
	case err == nil:
		*status = C.SLUICE_HOOK_OK
		return
	case errors.Is(err, device.ErrOutOfMemory):
		*status = C.SLUICE_HOOK_OUT_OF_MEMORY
	case errors.Is(err, memory.ErrInvalid):
		*status = C.SLUICE_HOOK_INVALID
	case errors.Is(err, memory.ErrClosed):
		*status = C.SLUICE_HOOK_CLOSED
	default:
		*status = C.SLUICE_HOOK_FAILED
	}
	h.fail(err)
}

// unknown is the status for a context that no hook or stack has.
func unknown(ctx C.uintptr_t) C.int {
	if ctx == 0 || uintptr(ctx) > lastID.Load() {
		return C.SLUICE_HOOK_INVALID
	}
	return C.SLUICE_HOOK_CLOSED
}

//export sluiceHookAlloc
func sluiceHookAlloc(ctx C.uintptr_t, result *C.uint64_t, size C.uint64_t, stream C.uintptr_t) (status C.int) {
	h := hooks.find(uintptr(ctx))
	if h == nil {
		return unknown(ctx)
	}
	err := errNoResult
	defer h.answer(&status, &err)
	if result != nil {
		var addr device.Addr
		addr, err = h.alloc(uint64(size), device.Stream(stream))
		*result = C.uint64_t(addr)
	}
	return status
}

//export sluiceHookFree
func sluiceHookFree(ctx C.uintptr_t, addr, size C.uint64_t, stream C.uintptr_t) (status C.int) {
	h := hooks.find(uintptr(ctx))
	if h == nil {
		return unknown(ctx)
	}
	var err error
	defer h.answer(&status, &err)
	err = h.free(device.Addr(addr), uint64(size), device.Stream(stream))
	return status
}

//export sluiceScratchSave
func sluiceScratchSave(ctx C.uintptr_t) C.int {
	st := stacks.find(uintptr(ctx))
	if st == nil {
		return unknown(ctx)
	}
	st.save()
	return C.SLUICE_HOOK_OK
}

//export sluiceScratchAlloc
func sluiceScratchAlloc(ctx C.uintptr_t, result *C.uint64_t, size C.uint64_t, stream C.uintptr_t, level C.uint64_t) (status C.int) {
	st := stacks.find(uintptr(ctx))
	if st == nil {
		return unknown(ctx)
	}
	err := errNoResult
	defer st.hook.answer(&status, &err)
	if result != nil {
		var addr device.Addr
		addr, err = st.alloc(uint64(size), device.Stream(stream), uint64(level))
		*result = C.uint64_t(addr)
	}
	return status
}

//export sluiceScratchFree
func sluiceScratchFree(ctx C.uintptr_t, stream C.uintptr_t) (status C.int) {
	st := stacks.find(uintptr(ctx))
	if st == nil {
		return unknown(ctx)
	}
	var err error
	defer st.hook.answer(&status, &err)
	err = st.free(device.Stream(stream))
	return status
}
