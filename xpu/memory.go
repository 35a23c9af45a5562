package xpu

// #include "calls.h"
import "C"

import (
	"errors"
	"unsafe"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/internal/signals"
)

// pageSize is the unit of main memory. One page never crosses a region's edge.
const pageSize = 32 << 10

// Alloc asks for ordinary main memory, which must lie within one 4 GiB region,
// and failing that for the dearer kind that may span several. The size does not
// decide which: newer cards may have neither the regions nor that kind.
func (c *card) Alloc(size int64) (device.Addr, error) {
	if err := c.Enter(c.CheckRequest("Alloc", size)); err != nil {
		return 0, err
	}
	defer signals.Protect()()
	addr, err := c.malloc("Alloc", size, C.SL_MAIN)
	if errors.Is(err, device.ErrOutOfMemory) && size > pageSize {
		if across, second := c.malloc("Alloc", size, C.SL_MAIN_ACROSS_REGIONS); !c.unknownKind(second) {
			addr, err = across, second
		}
	}
	return addr, c.Exit(err)
}

// unknownKind reports whether err only refuses a kind of memory. XRE 5 may say
// so with CUDA's code, which must not turn a full card into a lost one.
func (c *card) unknownKind(err error) bool {
	const cudaNotSupported = 801
	e, ok := errors.AsType[*device.Error](err)
	return isRefusal(err) || ok && bool(c.target.xre5) && max(e.Code, -e.Code) == cudaNotSupported
}

func (c *card) allocL3(size int64) (device.Addr, error) {
	const op = "L3.Alloc"
	if err := c.Enter(c.CheckRequest(op, size)); err != nil {
		return 0, err
	}
	defer signals.Protect()()
	addr, err := c.malloc(op, size, C.SL_L3)
	return addr, c.Exit(err)
}

func (c *card) malloc(op string, size int64, kind C.int) (device.Addr, error) {
	r := C.sl_xpu_alloc(&c.target, C.uint64_t(size), kind)
	addr, err := c.made(op, r, func() C.sl_outcome { return C.sl_xpu_release(&c.target, r.value) })
	return device.Addr(addr), err
}

func (c *card) Free(addr device.Addr, size int64) error { return c.free("Free", addr, size) }

func (c *card) freeL3(addr device.Addr, size int64) error { return c.free("L3.Free", addr, size) }

func (c *card) free(op string, addr device.Addr, size int64) error {
	if err := c.Enter(c.CheckFree(op, addr, size)); err != nil {
		return err
	}
	return c.leave(C.sl_xpu_release(&c.target, C.uintptr_t(addr)))
}

func (c *card) allocPinned(size int64) ([]byte, error) {
	const op = "Pinned.Alloc"
	if err := c.Enter(c.CheckRequest(op, size)); err != nil {
		return nil, err
	}
	defer signals.Protect()()
	r := C.sl_xpu_alloc_pinned(&c.target, C.uint64_t(size))
	_, err := c.made(op, r, func() C.sl_outcome { return C.sl_xpu_release_pinned(&c.target, (*C.uint8_t)(r.memory)) })
	if err := c.Exit(err); err != nil {
		return nil, err
	}
	return unsafe.Slice((*byte)(r.memory), size), nil
}

func (c *card) freePinned(b []byte) error {
	if err := c.Enter(c.CheckSize("Pinned.Free", int64(len(b)))); err != nil {
		return err
	}
	return c.leave(C.sl_xpu_release_pinned(&c.target, first(b)))
}

func first(b []byte) *C.uint8_t { return (*C.uint8_t)(unsafe.SliceData(b)) }
