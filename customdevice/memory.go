package customdevice

// #include "calls.h"
import "C"

import (
	"cmp"
	"errors"
	"fmt"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/internal/signals"
)

// hostMemory is the machine's RAM in bytes, or 0 if that is unknown.
var hostMemory = sync.OnceValue(func() int64 {
	var info unix.Sysinfo_t
	if unix.Sysinfo(&info) != nil {
		return 0
	}
	return int64(info.Totalram) * int64(info.Unit)
})

// hasHostFigures spots a plugin that, like custom_cpu, passes the host's figures
// off as the card's. Its free figure is a fraction of the free pages, counts none
// that the kernel could reclaim, and is slow to come by.
func hasHostFigures(info device.Info) bool { return info.Memory == hostMemory() }

// checkBound refuses a size beyond a bound that is known.
func (h *handle) checkBound(op string, size, bound int64, what string) error {
	if bound > 0 && size > bound {
		return h.noRoom(op, size, bound, what)
	}
	return nil
}

func (h *handle) noRoom(op string, size, bound int64, what string) error {
	return fmt.Errorf("%s: %s: %w: %d bytes are more than the %d %s", h.info.Spec(), op, device.ErrOutOfMemory, size, bound, what)
}

// noMemory is the error of an allocating slot that succeeded and gave nothing.
func (h *handle) noMemory(slot C.int) error {
	return &device.Error{Backend: h.info.Backend, Index: h.index, Call: slotName(slot), Text: "it returned no memory", Kind: device.ErrOutOfMemory}
}

// Alloc keeps from the plugin what is known not to fit, since some end the
// process when an allocation fails.
func (h *handle) Alloc(size int64) (device.Addr, error) {
	const op = "Alloc"
	refused := cmp.Or(h.CheckRequest(op, size),
		h.checkBound(op, size, h.info.Memory, "that the card has"),
		h.checkBound(op, size, h.info.MaxAlloc, "that one allocation can take"))
	if err := h.Enter(refused); err != nil {
		return 0, err
	}
	defer signals.Protect()()
	alloc := h.alloc
	if h.trustFree {
		alloc = h.allocIfFree
	}
	addr, err := alloc(size)
	return addr, h.Exit(err)
}

var errTight = errors.New("it may not fit beside the other allocations in flight")

// allocIfFree keeps two allocations from counting on the same free bytes. They
// wait for each other only when not all of them fit.
func (h *handle) allocIfFree(size int64) (device.Addr, error) {
	try := func(lock sync.Locker) (device.Addr, error) {
		lock.Lock()
		defer lock.Unlock()
		inFlight := h.requested.Add(size)
		defer h.requested.Add(-size)
		free, total, err := h.stats()
		switch {
		case err != nil:
			return 0, err
		case total == 0 || inFlight <= free:
			return h.alloc(size)
		case size > free:
			return 0, h.noRoom("Alloc", size, free, "that the plugin reports free")
		}
		return 0, errTight
	}
	addr, err := try(h.allocating.RLocker())
	if errors.Is(err, errTight) {
		return try(&h.allocating)
	}
	return addr, err
}

func (h *handle) alloc(size int64) (device.Addr, error) {
	r := h.inTurn(C.SL_device_memory_allocate, func() C.sl_outcome { return C.sl_plugin_alloc(h.c, C.size_t(size)) })
	if r.value == 0 {
		if err := h.failure(r); err != nil {
			return 0, err
		}
		return 0, h.noMemory(C.SL_device_memory_allocate)
	}
	if err := h.made(r, func() C.sl_outcome { return h.free(device.Addr(r.value), size) }); err != nil {
		return 0, err
	}
	return device.Addr(r.value), nil
}

func (h *handle) Free(addr device.Addr, size int64) error {
	if err := h.Enter(h.CheckFree("Free", addr, size)); err != nil {
		return err
	}
	return h.leave(h.free(addr, size))
}

func (c *card) free(addr device.Addr, size int64) C.sl_outcome {
	return c.inTurn(C.SL_device_memory_deallocate, func() C.sl_outcome { return C.sl_plugin_free(c.c, C.uintptr_t(addr), C.size_t(size)) })
}

func (h *handle) allocPinned(size int64) ([]byte, error) {
	const op = "Pinned.Alloc"
	refused := cmp.Or(h.CheckRequest(op, size), h.checkBound(op, size, hostMemory(), "that the machine has"))
	if err := h.Enter(refused); err != nil {
		return nil, err
	}
	defer signals.Protect()()
	r := C.sl_plugin_alloc_pinned(h.c, C.size_t(size))
	if r.memory == nil {
		if err := h.leave(r); err != nil {
			return nil, err
		}
		return nil, h.noMemory(C.SL_host_memory_allocate)
	}
	undo := func() C.sl_outcome { return C.sl_plugin_free_pinned(h.c, (*C.uint8_t)(r.memory), C.size_t(size)) }
	if err := h.Exit(h.made(r, undo)); err != nil {
		return nil, err
	}
	return unsafe.Slice((*byte)(r.memory), size), nil
}

func (h *handle) freePinned(b []byte) error {
	if err := h.Enter(h.CheckSize("Pinned.Free", int64(len(b)))); err != nil {
		return err
	}
	return h.leave(C.sl_plugin_free_pinned(h.c, first(b), C.size_t(len(b))))
}

func (h *handle) memoryInfo() (free, total int64, err error) {
	if err := h.Enter(nil); err != nil {
		return 0, 0, err
	}
	free, total, err = h.stats()
	return free, total, h.Exit(err)
}

func first(b []byte) *C.uint8_t { return (*C.uint8_t)(unsafe.SliceData(b)) }
