package cuda

// #include "calls.h"
import "C"

import (
	"errors"
	"slices"
	"sync"

	"github.com/sluice/sluice/device"
)

// handleKind is a set of properties for physical handles. NCCL and GDRCopy can
// register only memory that was created exportable and RDMA-capable.
type handleKind struct {
	properties  C.sl_properties
	granularity int64
}

// claimedKinds lists what the card's attributes promise, the most capable first.
// The last has no properties. It is empty if virtual memory is not supported.
func (g *gpu) claimedKinds() ([]handleKind, error) {
	fd, fdErr := g.has(C.CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED)
	fabric, fabricErr := g.has(C.CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_FABRIC_SUPPORTED)
	rdma, rdmaErr := g.has(C.CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED)
	if err := errors.Join(fdErr, fabricErr, rdmaErr); err != nil {
		return nil, err
	}
	const asFD, asFabric = C.CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, C.CU_MEM_HANDLE_TYPE_FABRIC
	var kinds []handleKind
	for _, p := range []C.sl_properties{
		{handle_types: asFD | asFabric, rdma: true}, {handle_types: asFD, rdma: true},
		{handle_types: asFD | asFabric}, {handle_types: asFD},
		{rdma: true}, {},
	} {
		if p.handle_types&asFD != 0 && !fd || p.handle_types&asFabric != 0 && !fabric || bool(p.rdma) && !rdma {
			continue
		}
		r := C.sl_cuda_granularity(&g.card, p)
		if err := g.failure(r); errors.Is(err, device.ErrDeviceLost) {
			return nil, err
		}
		if r.value != 0 {
			kinds = append(kinds, handleKind{p, int64(r.value)})
		}
	}
	return kinds, nil
}

// handleChoice finds the most capable kind that works. The attributes are not
// enough: WSL 2 claims RDMA and then fails to set access, and a card claims
// fabric handles that the process may not create.
type handleChoice struct {
	gpu *gpu

	mu      sync.Mutex
	best    *handleKind  // nil until a trial has worked
	open    []handleKind // better ones, whose trial has only ever lacked memory
	refusal error        // why the last trial failed
	asked   uint64
}

// properties returns those for the next handle. Open kinds get another trial
// every time while no kind works, and ever more rarely once one does.
func (c *handleChoice) properties() (C.sl_properties, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.asked++
	if c.best == nil || c.asked&(c.asked-1) == 0 {
		if err := c.try(); err != nil {
			return C.sl_properties{}, err
		}
	}
	if c.best == nil {
		return C.sl_properties{}, c.refusal
	}
	return c.best.properties, nil
}

// try gives each open kind a trial, until one works. A refused trial is no error.
func (c *handleChoice) try() error {
	var still []handleKind
	for _, kind := range c.open {
		refusal, err := c.gpu.trial(kind)
		if err != nil {
			return err
		}
		if refusal == nil {
			c.best = &kind
			break
		}
		short := errors.Is(refusal, device.ErrOutOfMemory)
		if short {
			still = append(still, kind)
		}
		if short || len(still) == 0 { // the lack of memory is the failure that a caller can act on
			c.refusal = refusal
		}
	}
	c.open = still
	return nil
}

// granularity suits every kind that may yet be chosen, as all are powers of two.
// It is 0 if none may.
func (c *handleChoice) granularity() (size int64) {
	kinds := c.open
	if c.best != nil {
		kinds = append(slices.Clip(kinds), *c.best)
	}
	for _, kind := range kinds {
		size = max(size, kind.granularity)
	}
	return size
}

// trial makes one accessible mapping and takes it apart. Refusal is why the
// kind did not work; err is a lost device, or a step that could not be undone.
func (g *gpu) trial(kind handleKind) (refusal, err error) {
	card, size := &g.card, C.size_t(kind.granularity)
	step := func(r C.sl_result) bool {
		refusal = g.failure(r)
		if errors.Is(refusal, device.ErrDeviceLost) {
			err = refusal
		}
		return bool(r.acted)
	}
	undo := func(r C.sl_result) { err = errors.Join(err, g.failure(r)) }

	created := C.sl_cuda_create_handle(card, size, kind.properties)
	handle := C.CUmemGenericAllocationHandle(created.value)
	if !step(created) {
		return refusal, err
	}
	defer func() { undo(C.sl_cuda_release_handle(card, handle)) }()
	reserved := C.sl_cuda_reserve(card, size, size)
	addr := C.CUdeviceptr(reserved.value)
	if !step(reserved) {
		return refusal, err
	}
	defer func() { undo(C.sl_cuda_unreserve(card, addr, size)) }()
	if !step(C.sl_cuda_map(card, addr, size, handle)) {
		return refusal, err
	}
	defer func() { undo(C.sl_cuda_unmap(card, addr, size)) }()
	step(g.grant(device.Addr(addr), kind.granularity, []C.int{card.ordinal}))
	return refusal, err
}
