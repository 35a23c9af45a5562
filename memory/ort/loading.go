package ort

import (
	"errors"
	"runtime"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// loading is held while an allocator is registered. The process has one
// environment, and a new session takes whatever is registered there.
var loading struct {
	sync.Mutex
	thread     atomic.Int64  // that of the Load which holds the lock, or zero
	registered *registration // that of the innermost Load
}

// registration is an allocator's place in the environment.
type registration struct {
	allocator *Allocator
	env       environment // nil while it is not registered
}

// takeLoadingTurn returns at once inside another Load of the same goroutine, which it
// knows by the thread that the goroutine is locked to.
func takeLoadingTurn() (end func()) {
	runtime.LockOSThread()
	thread := int64(unix.Gettid())
	if loading.thread.Load() == thread {
		return runtime.UnlockOSThread
	}
	loading.Lock()
	loading.thread.Store(thread)
	return func() {
		loading.thread.Store(0)
		loading.Unlock()
		runtime.UnlockOSThread()
	}
}

// whileRegistered calls create with a in place of the allocator of any Load around it.
func (a *Allocator) whileRegistered(create func() error) (err error) {
	outer, inner := loading.registered, &registration{allocator: a}
	loading.registered = inner
	defer func() {
		loading.registered = outer
		if failure := errors.Join(inner.end(), outer.begin()); failure != nil {
			err = errors.Join(err, failure)
		}
	}()
	if err := outer.end(); err != nil {
		return err
	}
	if err := inner.begin(); err != nil {
		return err
	}
	return Explain(create())
}

func (r *registration) begin() (err error) {
	if r == nil {
		return nil
	}
	if r.env, err = r.allocator.shim.register(); err != nil {
		return r.allocator.describe(err)
	}
	return nil
}

func (r *registration) end() error {
	if r == nil || r.env == nil {
		return nil
	}
	env := r.env
	r.env = nil
	if err := r.allocator.shim.unregister(env); err != nil {
		return r.allocator.describe(err)
	}
	return nil
}
