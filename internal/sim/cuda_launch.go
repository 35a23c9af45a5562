//go:build fake && cgo

package sim

/*
#include <stdlib.h>
#include "cuda_launch.h"

extern void sluiceSimPlanLaunch(sim_cu_launch *);
*/
import "C"

import (
	"sync"
	"unsafe"
)

// KernelCall is what cuLaunchKernel was given.
type KernelCall struct {
	Grid, Block [3]int
	SharedBytes int
	Args        [][]byte
}

// Planner says what one launch of a kernel does, in the terms of [Launch].
type Planner func(KernelCall) (body func(mem [][]byte), ranges []Range)

// plannerKey has the zero Device for a planner that serves all of them.
type plannerKey struct {
	dev  Device
	name string
}

var planners sync.Map // from plannerKey to Planner

// RegisterKernel makes p stand for the kernels of that name, on dev or, if that
// is the zero Device, wherever no other is registered.
func RegisterKernel(dev Device, name string, p Planner) (remove func()) {
	key := plannerKey{dev, name}
	planners.Store(key, p)
	return func() { planners.Delete(key) }
}

func init() { C.sim_cu_set_planner((*[0]byte)(C.sluiceSimPlanLaunch)) }

//export sluiceSimPlanLaunch
func sluiceSimPlanLaunch(l *C.sim_cu_launch) {
	name := C.GoString(l.name)
	p, ok := planners.Load(plannerKey{Device(l.device), name})
	if !ok {
		if p, ok = planners.Load(plannerKey{name: name}); !ok {
			return
		}
	}
	body, ranges := p.(Planner)(callOf(l))
	raw := rawRanges(ranges)
	l.registered, l.token, l.n_ranges = true, kernels.add(kernel{body, raw}), C.size_t(len(raw))
	l.ranges = (*C.sim_range)(C.malloc(l.n_ranges * C.sizeof_sim_range))
	copy(unsafe.Slice(l.ranges, l.n_ranges), raw)
}

func callOf(l *C.sim_cu_launch) KernelCall {
	call := KernelCall{SharedBytes: int(l.shared_bytes)}
	for i := range call.Grid {
		call.Grid[i], call.Block[i] = int(l.grid[i]), int(l.block[i])
	}
	at := unsafe.Pointer(l.args)
	for _, size := range unsafe.Slice(l.arg_sizes, l.n_args) {
		call.Args = append(call.Args, C.GoBytes(at, C.int(size)))
		at = unsafe.Add(at, size)
	}
	return call
}
