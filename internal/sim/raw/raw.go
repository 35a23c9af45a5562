//go:build fake && cgo

// Package raw lets the simulator's tests call driver functions directly, in
// ways that no backend would. Test files cannot use cgo themselves.
package raw

/*
#include <signal.h>
#include <stddef.h>
#include <stdint.h>

// Every argument of the driver's functions travels in an integer register or a
// stack slot of that width, so one signature serves for all.
typedef uintptr_t word;
static int call(void *f, word *a) {
	int (*function)(word, word, word, word, word, word, word, word, word, word, word) = f;
	return function(a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8], a[9], a[10]);
}

static void count(void *card, void *stream, int32_t *calls, int *status) {
	(void)card, (void)stream, (void)status;
	++*calls;
}

static uintptr_t counter(void) { return (uintptr_t)count; }

static int on_stack(int number) {
	struct sigaction action;
	return !sigaction(number, NULL, &action) && action.sa_flags & SA_ONSTACK;
}
*/
import "C"

import (
	"syscall"
	"unsafe"

	"github.com/sluice/sluice/internal/sim"
)

// Counter returns a plugin's stream callback that adds one to the int32 at its
// user pointer.
func Counter() uintptr { return uintptr(C.counter()) }

// OnStack reports whether the signal's handler has SA_ONSTACK.
func OnStack(s syscall.Signal) bool { return C.on_stack(C.int(s)) != 0 }

// CUDA is [Call] for a function of the CUDA driver.
//
//go:uintptrescapes
func CUDA(name string, args ...uintptr) int { return Call(sim.LookupCUDA(name), args...) }

// Call calls a function with up to eleven arguments and returns its status, or -1
// if f is nil. Convert pointers in the call expression itself.
//
//go:uintptrescapes
func Call(f unsafe.Pointer, args ...uintptr) int {
	if f == nil {
		return -1
	}
	var a [11]C.word
	for i := range min(len(args), len(a)) {
		a[i] = C.word(args[i])
	}
	return int(C.call(f, &a[0]))
}
