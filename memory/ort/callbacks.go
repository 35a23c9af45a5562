package ort

// #include "shim.h"
import "C"

import (
	"cmp"
	"context"
	"fmt"
	"runtime/cgo"
	"unsafe"

	"github.com/sluice/sluice/memory"
)

// sluiceOrtNoteRefusal keeps the cause of the allocation that has just failed, until
// a thread can safely throw it.
//
//export sluiceOrtNoteRefusal
func sluiceOrtNoteRefusal(owner C.uintptr_t) {
	a := allocatorOf(owner)
	cause := a.hookFailure()
	err := a.describe(cause)
	a.undelivered.Store(&cause)
	a.latest.Store(&err)
}

//export sluiceOrtDeliverRefusal
func sluiceOrtDeliverRefusal(owner C.uintptr_t, refusal *C.sluice_ort_refusal) {
	a := allocatorOf(owner)
	a.refuse(*a.undelivered.Swap(nil), refusal)
}

//export sluiceOrtFreeFailed
func sluiceOrtFreeFailed(owner C.uintptr_t) {
	a := allocatorOf(owner)
	err := a.describe(a.hookFailure())
	a.latest.Store(&err)
}

//export sluiceOrtWrongStream
func sluiceOrtWrongStream(owner, stream C.uintptr_t, refusal *C.sluice_ort_refusal) {
	a := allocatorOf(owner)
	a.refuse(fmt.Errorf("%w: ONNX Runtime computes on stream %#x, not on %#x; give its CUDA provider the allocator's ProviderOptions",
		memory.ErrInvalid, uintptr(stream), uintptr(a.target.stream)), refusal)
}

// sluiceOrtWait reports whether the work on the allocator's stream has run.
//
//export sluiceOrtWait
func sluiceOrtWait(owner C.uintptr_t, refusal *C.sluice_ort_refusal) C.int {
	a, err := allocatorOf(owner), memory.ErrClosed
	if open := a.source.Load(); open != nil {
		err = open.stream.Wait(context.Background())
	}
	if err != nil {
		a.refuse(err, refusal)
		return 0
	}
	return 1
}

func allocatorOf(owner C.uintptr_t) *Allocator { return cgo.Handle(owner).Value().(*Allocator) }

// hookFailure takes the cause of the handler's call that has just failed.
func (a *Allocator) hookFailure() error {
	open := a.source.Load()
	if open == nil {
		return memory.ErrClosed
	}
	// Frees do not take turns, so a bad one may have taken this call's error too.
	return cmp.Or(open.hook.Err(), memory.ErrInvalid)
}

func (a *Allocator) refuse(cause error, refusal *C.sluice_ort_refusal) {
	err := a.describe(cause)
	a.latest.Store(&err)
	text := unsafe.Slice((*byte)(unsafe.Pointer(&refusal.text[0])), len(refusal.text))
	text[copy(text[:len(text)-1], remember(err))] = 0
}
