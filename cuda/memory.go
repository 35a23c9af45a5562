package cuda

// #include "calls.h"
import "C"

import (
	"fmt"
	"unsafe"

	"github.com/sluice/sluice/device"
)

func (g *gpu) checkSize(op string, size int64) error {
	if size < 1 {
		return g.invalid(op, fmt.Sprintf("size %d is not positive", size))
	}
	return nil
}

// maxSize is beyond any address space. A larger request is refused here, since
// the driver's rounding of it could overflow.
const maxSize = 1 << 57

// checkRequest judges the size of something to be made.
func (g *gpu) checkRequest(op string, size int64) error {
	if size > maxSize {
		return fmt.Errorf("%s: %s: %w: %d bytes are more than can be addressed", g.info.Spec(), op, device.ErrOutOfMemory, size)
	}
	return g.checkSize(op, size)
}

func (g *gpu) Alloc(size int64) (device.Addr, error) {
	if err := g.enter(g.checkRequest("Alloc", size)); err != nil {
		return 0, err
	}
	r := C.sl_cuda_alloc(&g.card, C.size_t(size))
	addr, err := g.leaveMade(r, func() C.sl_result { return C.sl_cuda_free(&g.card, C.CUdeviceptr(r.value)) })
	return device.Addr(addr), err
}

func (g *gpu) Free(addr device.Addr, size int64) error {
	refused := g.checkSize("Free", size)
	if addr == 0 {
		refused = g.invalid("Free", "the address is null") // which the driver would accept
	}
	if err := g.enter(refused); err != nil {
		return err
	}
	return g.leave(C.sl_cuda_free(&g.card, C.CUdeviceptr(addr)))
}

func (g *gpu) allocPinned(size int64) ([]byte, error) {
	if err := g.enter(g.checkRequest("Pinned.Alloc", size)); err != nil {
		return nil, err
	}
	r := C.sl_cuda_alloc_pinned(&g.card, C.size_t(size))
	if _, err := g.leaveMade(r, func() C.sl_result { return C.sl_cuda_free_pinned(&g.card, (*C.uint8_t)(r.memory)) }); err != nil {
		return nil, err
	}
	return unsafe.Slice((*byte)(r.memory), size), nil
}

func (g *gpu) freePinned(b []byte) error {
	if err := g.enter(g.checkSize("Pinned.Free", int64(len(b)))); err != nil {
		return err
	}
	return g.leave(C.sl_cuda_free_pinned(&g.card, first(b)))
}

func (g *gpu) memoryInfo() (free, total int64, err error) {
	if err := g.enter(nil); err != nil {
		return 0, 0, err
	}
	r := C.sl_cuda_memory_info(&g.card)
	if err := g.leave(r); err != nil {
		return 0, 0, err
	}
	return int64(r.value), int64(r.second), nil
}

func first(b []byte) *C.uint8_t { return (*C.uint8_t)(unsafe.SliceData(b)) }
