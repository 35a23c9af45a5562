package ccall

// #cgo CFLAGS: -I${SRCDIR}/../../hook
// #include <stdint.h>
// #include "sluice_hook.h"
//
// static uintptr_t call_alloc(const sluice_handler *h, size_t size, uintptr_t stream) {
// 	void *p = NULL;
// 	h->alloc(h->ctx, &p, size, (void *)stream);
// 	return (uintptr_t)p;
// }
//
// static void call_free(const sluice_handler *h, uintptr_t addr, size_t size, uintptr_t stream) {
// 	h->free(h->ctx, (void *)addr, size, (void *)stream);
// }
import "C"

import (
	"unsafe"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/memory/hook"
)

// Alloc allocates through the hook's handler, as a C library would. The hook keeps
// the error behind a failing status.
func Alloc(h *hook.Hook, size int64, s device.Stream) (device.Addr, error) {
	handler := (*C.sluice_handler)(unsafe.Pointer(new(h.Handler())))
	addr := C.call_alloc(handler, C.size_t(size), C.uintptr_t(s))
	return device.Addr(addr), h.Err()
}

// Free is the other half of Alloc.
func Free(h *hook.Hook, addr device.Addr, size int64, s device.Stream) error {
	handler := (*C.sluice_handler)(unsafe.Pointer(new(h.Handler())))
	C.call_free(handler, C.uintptr_t(addr), C.size_t(size), C.uintptr_t(s))
	return h.Err()
}
