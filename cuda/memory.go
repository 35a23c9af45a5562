package cuda

// #include "calls.h"
import "C"

import (
	"cmp"
	"unsafe"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/internal/signals"
)

func (g *gpu) Alloc(size int64) (device.Addr, error) {
	if err := g.Enter(g.CheckRequest("Alloc", size)); err != nil {
		return 0, err
	}
	defer g.allocs.Repair()
	g.copies.prepare()
	r := C.sl_cuda_alloc(&g.card, C.size_t(size))
	addr, err := g.leaveMade(r, func() C.sl_result { return C.sl_cuda_free(&g.card, C.CUdeviceptr(r.value)) })
	return device.Addr(addr), err
}

func (g *gpu) Free(addr device.Addr, size int64) error {
	if err := g.Enter(g.CheckFree("Free", addr, size)); err != nil {
		return err
	}
	return g.leave(C.sl_cuda_free(&g.card, C.CUdeviceptr(addr)))
}

func (g *gpu) queueAlloc(s device.Stream, size int64) (device.Addr, error) {
	const op = "StreamAlloc.Alloc"
	if err := g.Enter(cmp.Or(g.checkStream(op, s), g.CheckRequest(op, size))); err != nil {
		return 0, err
	}
	r := C.sl_cuda_queue_alloc(&g.card, C.uintptr_t(s), C.size_t(size))
	addr, err := g.leaveMade(r, func() C.sl_result { return C.sl_cuda_queue_free(&g.card, C.uintptr_t(s), C.CUdeviceptr(r.value)) })
	return device.Addr(addr), err
}

func (g *gpu) queueFree(s device.Stream, addr device.Addr) error {
	if err := g.Enter(g.checkStream("StreamAlloc.Free", s)); err != nil {
		return err
	}
	return g.leave(C.sl_cuda_queue_free(&g.card, C.uintptr_t(s), C.CUdeviceptr(addr)))
}

func (g *gpu) allocPinned(size int64) ([]byte, error) {
	if err := g.Enter(g.CheckRequest("Pinned.Alloc", size)); err != nil {
		return nil, err
	}
	defer signals.Protect()()
	r := C.sl_cuda_alloc_pinned(&g.card, C.size_t(size))
	if _, err := g.leaveMade(r, func() C.sl_result { return C.sl_cuda_free_pinned(&g.card, (*C.uint8_t)(r.memory)) }); err != nil {
		return nil, err
	}
	if r.memory == nil {
		return nil, g.Null("Pinned.Alloc")
	}
	return unsafe.Slice((*byte)(r.memory), size), nil
}

func (g *gpu) freePinned(b []byte) error {
	if err := g.Enter(g.CheckSize("Pinned.Free", int64(len(b)))); err != nil {
		return err
	}
	return g.leave(C.sl_cuda_free_pinned(&g.card, first(b)))
}

func (g *gpu) memoryInfo() (free, total int64, err error) {
	if err := g.Enter(nil); err != nil {
		return 0, 0, err
	}
	r := C.sl_cuda_memory_info(&g.card)
	if err := g.leave(r); err != nil {
		return 0, 0, err
	}
	return int64(r.value), int64(r.second), nil
}

func first(b []byte) *C.uint8_t { return (*C.uint8_t)(unsafe.SliceData(b)) }
