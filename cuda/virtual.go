package cuda

// #include "calls.h"
import "C"

import (
	"cmp"
	"fmt"

	"github.com/sluice/sluice/device"
)

// virtual is a card's virtual memory.
type virtual struct{ *gpu }

// findVirtual leaves handles nil if the driver or the card has no virtual memory that works.
func (g *gpu) findVirtual() error {
	if !g.driver.Has(C.SL_cuDeviceGetAttribute, C.SL_cuMemGetAllocationGranularity,
		C.SL_cuMemAddressReserve, C.SL_cuMemAddressFree, C.SL_cuMemCreate, C.SL_cuMemRelease,
		C.SL_cuMemMap, C.SL_cuMemSetAccess, C.SL_cuMemUnmap) {
		return nil
	}
	if ok, err := g.has(C.CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED); !ok {
		return err
	}
	kinds, err := g.claimedKinds()
	if err != nil {
		return err
	}
	handles := &handleChoice{gpu: g, open: kinds}
	if err := handles.try(); err != nil || handles.granularity() == 0 {
		return err
	}
	g.handles, g.granularity = handles, handles.granularity()
	return nil
}

func (v virtual) offer() *device.VirtualMemory {
	return &device.VirtualMemory{
		Granularity: v.granularity,
		Reserve:     v.reserve,
		Unreserve:   v.unreserve,
		Create:      v.create,
		Release:     v.release,
		Map:         v.mapHandle,
		SetAccess:   v.setAccess,
		Unmap:       v.unmap,
	}
}

func (v virtual) checkGranular(op string, addr device.Addr, size int64) error {
	if size < 1 || size%v.granularity != 0 {
		return v.Invalid(op, fmt.Sprintf("size %d is not a positive multiple of %d", size, v.granularity))
	}
	if addr%device.Addr(v.granularity) != 0 {
		return v.Invalid(op, fmt.Sprintf("address %#x is not a multiple of %d", addr, v.granularity))
	}
	return nil
}

func (v virtual) reserve(size int64) (device.Addr, error) {
	if err := v.Enter(cmp.Or(v.checkGranular("Reserve", 0, size), v.CheckRequest("Reserve", size))); err != nil {
		return 0, err
	}
	r := C.sl_cuda_reserve(&v.card, C.size_t(size), C.size_t(v.granularity))
	addr, err := v.leaveMade(r, func() C.sl_result { return C.sl_cuda_unreserve(&v.card, C.CUdeviceptr(r.value), C.size_t(size)) })
	return device.Addr(addr), err
}

func (v virtual) unreserve(addr device.Addr, size int64) error {
	if err := v.Enter(v.checkGranular("Unreserve", addr, size)); err != nil {
		return err
	}
	return v.leave(C.sl_cuda_unreserve(&v.card, C.CUdeviceptr(addr), C.size_t(size)))
}

func (v virtual) create(size int64) (device.Physical, error) {
	if err := v.Enter(cmp.Or(v.checkGranular("Create", 0, size), v.CheckRequest("Create", size))); err != nil {
		return 0, err
	}
	defer v.allocs.Repair()
	v.copies.prepare()
	properties, err := v.handles.properties()
	if err != nil {
		return 0, v.Exit(err)
	}
	r := C.sl_cuda_create_handle(&v.card, C.size_t(size), properties)
	p, err := v.leaveMade(r, func() C.sl_result {
		return C.sl_cuda_release_handle(&v.card, C.CUmemGenericAllocationHandle(r.value))
	})
	return device.Physical(p), err
}

func (v virtual) release(p device.Physical) error {
	if err := v.Enter(nil); err != nil {
		return err
	}
	return v.leave(C.sl_cuda_release_handle(&v.card, C.CUmemGenericAllocationHandle(p)))
}

func (v virtual) mapHandle(addr device.Addr, size int64, p device.Physical) error {
	if err := v.Enter(v.checkGranular("Map", addr, size)); err != nil {
		return err
	}
	r := C.sl_cuda_map(&v.card, C.CUdeviceptr(addr), C.size_t(size), C.CUmemGenericAllocationHandle(p))
	if r.status == C.CUDA_SUCCESS {
		v.access.mappings.add(addr, size)
	}
	_, err := v.leaveMade(r, func() C.sl_result { return C.sl_cuda_unmap(&v.card, C.CUdeviceptr(addr), C.size_t(size)) })
	return err
}

func (v virtual) setAccess(addr device.Addr, size int64) error {
	if err := v.Enter(v.checkGranular("SetAccess", addr, size)); err != nil {
		return err
	}
	a := v.access
	a.granting.RLock()
	users := *a.users.Load()
	r := v.grant(addr, size, users)
	if r.acted {
		a.mappings.markAccessible(addr, size, v.granularity)
	}
	a.granting.RUnlock()
	if len(users) > 1 && refusesPeer(r) {
		// This turns the pool to plain allocations, which are open to the peers already.
		err := explain(v.info.Index, r)
		err.Kind = device.ErrUnsupported
		return v.Exit(err)
	}
	return v.leave(r)
}

func (v virtual) unmap(addr device.Addr, size int64) error {
	if err := v.Enter(v.checkGranular("Unmap", addr, size)); err != nil {
		return err
	}
	a := v.access
	a.granting.RLock()
	r := C.sl_cuda_unmap(&v.card, C.CUdeviceptr(addr), C.size_t(size))
	if r.acted {
		a.mappings.remove(addr, size, v.granularity)
	}
	a.granting.RUnlock()
	return v.leave(r)
}
