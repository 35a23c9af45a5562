package ccall

// #cgo CFLAGS: -I${SRCDIR}/../../hook
// #include <stdint.h>
// #include "sluice_hook.h"
//
// static int call_alloc(const sluice_handler *h, size_t size, uintptr_t stream, uintptr_t *addr) {
// 	void *p = NULL;
// 	int status = h->alloc(h->ctx, &p, size, (void *)stream);
// 	*addr = (uintptr_t)p;
// 	return status;
// }
//
// static int call_free(const sluice_handler *h, uintptr_t addr, size_t size, uintptr_t stream) {
// 	return h->free(h->ctx, (void *)addr, size, (void *)stream);
// }
import "C"

import (
	"unsafe"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/memory/hook"
)

// Alloc allocates through the hook's handler, as a C library would.
func Alloc(h *hook.Hook, size int64, s device.Stream) (device.Addr, error) {
	handler := h.Handler()
	var addr C.uintptr_t
	C.call_alloc((*C.sluice_handler)(unsafe.Pointer(&handler)), C.size_t(size), C.uintptr_t(s), &addr)
	return device.Addr(addr), h.Err()
}

// Free is the other half of Alloc.
func Free(h *hook.Hook, addr device.Addr, size int64, s device.Stream) error {
	handler := h.Handler()
	C.call_free((*C.sluice_handler)(unsafe.Pointer(&handler)), C.uintptr_t(addr), C.size_t(size), C.uintptr_t(s))
	return h.Err()
}
