package ort

// #include "loop.h"
// #include "shim.h"
import "C"

import (
	"errors"
	"fmt"
	"runtime"
	"runtime/cgo"
	"unsafe"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/memory/hook"
)

// The build fails unless the two structs are of one size.
var _ [unsafe.Sizeof(hook.Handler{})]byte = [C.sizeof_sluice_ort_handler]byte{}

// shim is an allocator's side in C++.
type shim struct {
	library
	cuda      bool
	info      *C.sluice_ort_memory_info
	allocator *C.sluice_ort_allocator
}

type environment *C.sluice_ort_env

func (l library) newShim(a *Allocator, h *hook.Hook) (shim, error) {
	config := C.sluice_ort_config{api: l.api, stream: C.uintptr_t(a.target.stream)}
	if a.target.cuda {
		config.cuda = 1
	}
	var info *C.sluice_ort_memory_info
	if err := l.check("CreateMemoryInfo", C.sluice_ort_new_memory_info(l.api, config.cuda, C.int(a.target.card), &info)); err != nil { //nolint:gocritic // in code that cgo generates
		return shim{}, err
	}
	owner, handler := cgo.NewHandle(a), h.Handler()
	config.info, config.owner = info, C.uintptr_t(owner)
	allocator := C.sluice_ort_new_allocator(config, (*C.sluice_ort_handler)(unsafe.Pointer(&handler))) //nolint:gocritic // in code that cgo generates
	if allocator == nil {
		owner.Delete()
		return shim{}, errors.New("the C heap is exhausted")
	}
	return shim{l, a.target.cuda, info, allocator}, nil
}

// register holds the environment only until unregister, so that the program's
// own binding decides how it is set up and when it ends.
func (s shim) register() (environment, error) {
	var env *C.sluice_ort_env
	if err := s.check("CreateEnv", C.sluice_ort_retain_env(s.api, &env)); err != nil { //nolint:gocritic // in code that cgo generates
		return nil, err
	}
	var err error
	if !s.cuda {
		err = s.learnLoops(env)
	}
	if err == nil {
		err = s.check("RegisterAllocator", C.sluice_ort_register(s.api, env, s.allocator))
	}
	if err != nil {
		C.sluice_ort_release_env(s.api, env)
		return nil, err
	}
	return env, nil
}

func (s shim) unregister(env environment) error {
	defer C.sluice_ort_release_env(s.api, env)
	return s.check("UnregisterAllocator", C.sluice_ort_unregister(s.api, env, s.info))
}

// loopsLearned is guarded by loading.
var loopsLearned = map[library]bool{}

// learnLoops finds out, once, where the library cannot survive a refusal; see loop.h.
func (l library) learnLoops(env environment) error {
	if loopsLearned[l] {
		return nil
	}
	var found C.int
	err := l.check("a trial session", C.sluice_ort_learn_loops(l.api, env, &found)) //nolint:gocritic // in code that cgo generates
	if err == nil && found == 0 {
		err = errors.New("a trial session shared no loop among its threads")
	}
	if err != nil {
		return fmt.Errorf("%w: cannot tell where this build of ONNX Runtime survives a refusal: %w", device.ErrUnavailable, err)
	}
	loopsLearned[l] = true
	return nil
}

func (s shim) overdraft() Overdraft {
	o := C.sluice_ort_overdraft_of(s.allocator)
	return Overdraft{Allocs: int64(o.blocks), Live: int64(o.live), Peak: int64(o.peak)}
}

// pause waits for the allocation that is under way, and holds back the next.
func (s shim) pause() (resume func()) {
	runtime.LockOSThread()
	C.sluice_ort_pause(s.allocator)
	return func() {
		C.sluice_ort_resume(s.allocator)
		runtime.UnlockOSThread()
	}
}
