//go:build fake && cgo

// Package raw lets the simulator's tests call driver functions directly, in
// ways that no backend would. Test files cannot use cgo themselves.
package raw

/*
#include <stdint.h>

// Every argument of the driver's functions travels in an integer register, so
// one signature serves for all.
static int call(void *f, uintptr_t a, uintptr_t b, uintptr_t c, uintptr_t d, uintptr_t e, uintptr_t g) {
	return ((int (*)(uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t))f)(a, b, c, d, e, g);
}
*/
import "C"

import "github.com/sluice/sluice/internal/sim"

// CUDA calls a function with up to six arguments and returns its status, or -1
// if there is no such function. Convert pointers in the call expression itself.
//
//go:uintptrescapes
func CUDA(name string, args ...uintptr) int {
	f := sim.LookupCUDA(name)
	if f == nil {
		return -1
	}
	var a [6]C.uintptr_t
	for i := range min(len(args), len(a)) {
		a[i] = C.uintptr_t(args[i])
	}
	return int(C.call(f, a[0], a[1], a[2], a[3], a[4], a[5]))
}
