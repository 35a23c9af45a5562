// Package hook lets a C or C++ library allocate from a [memory.Scope], through
// function pointers. sluice_hook.h, in this directory, declares them, and
// sluice_xdnn.hpp attaches them to a context of Kunlunxin's XDNN library.
//
// [Handler] is a stream-ordered allocator, and [Scratch] a stack of levels that are
// freed whole. C may call both from threads that Go never saw, and from inside a
// Launch. A failure is a status there, and a typed error from [Hook.Err].
package hook

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/memory"
)

var (
	errClosed = fmt.Errorf("hook is %w", memory.ErrClosed)
	errNoHook = fmt.Errorf("%w: a hook must come from New", memory.ErrInvalid)
)

// Hook is one library's way into a pool. It is safe from any goroutine.
type Hook struct {
	id      uintptr
	name    string
	scope   *memory.Scope
	streams atomic.Pointer[[]*memory.Stream] // never changed in place

	mu        sync.Mutex
	closed    bool
	blocks    blocks
	scratch   *memory.Scope // nil until NewScratch
	scratches []uintptr
	err       error
	stats     Stats
}

// Stats count a hook's calls from C.
type Stats struct {
	Allocs, Frees int64 // blocks, through the handler and scratch levels alike
	Failures      int64
	// Live is the bytes that C has now. Captured is what it has freed, but allocated
	// or freed while a graph was being captured. That is kept for the graph until Close.
	Live, Captured int64
}

// New makes a hook that allocates from a new child of scope with the given name,
// under which it shows in errors. C may name the handles of streams, and no others:
// the pool must know when a stream ends. See [memory.Pool.BorrowStream].
func New(scope *memory.Scope, name string, streams ...*memory.Stream) (*Hook, error) {
	if errNoCgo != nil {
		return nil, errNoCgo
	}
	h := &Hook{name: name}
	h.streams.Store(new([]*memory.Stream))
	var err error
	if h.scope, err = scope.NewScope(memory.ScopeConfig{Name: name}); err != nil {
		return nil, err
	}
	for _, s := range streams {
		if err := h.AddStream(s); err != nil {
			return nil, errors.Join(err, h.scope.Close())
		}
	}
	h.id = hooks.add(h)
	return h, nil
}

func (h *Hook) made() bool { return h != nil && h.scope != nil }

// AddStream lets C name the handle of s. It replaces a stream with the same handle,
// as the driver may have given out again.
func (h *Hook) AddStream(s *memory.Stream) error {
	if !h.made() {
		return errNoHook
	}
	if s.Pool() != h.scope.Pool() {
		return fmt.Errorf("%w: the stream is not of the hook's pool", memory.ErrInvalid)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.closed {
		return errClosed
	}
	streams := slices.DeleteFunc(slices.Clone(*h.streams.Load()), func(old *memory.Stream) bool { return old.Handle() == s.Handle() })
	streams = append(streams, s)
	h.streams.Store(&streams)
	return nil
}

func (h *Hook) stream(handle device.Stream) (*memory.Stream, error) {
	for _, s := range *h.streams.Load() {
		if s.Handle() == handle {
			return s, nil
		}
	}
	return nil, fmt.Errorf("%w: stream %#x was not given to the hook; see AddStream", memory.ErrInvalid, uintptr(handle))
}

// Err returns the error of the latest call from C that failed, and forgets it. It
// is nil if none has failed since. Calls after Close leave none.
func (h *Hook) Err() error {
	if !h.made() {
		return errNoHook
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	err := h.err
	h.err = nil
	return err
}

// Stats returns the current figures.
func (h *Hook) Stats() Stats {
	if !h.made() {
		return Stats{}
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	st := h.stats
	st.Live = max(0, h.scope.Stats().Allocated-st.Captured)
	return st
}

// Close frees what C has left, as of the work queued so far on the streams that it
// was allocated on, and makes later calls from C fail. The library must have
// stopped using that memory. A second Close does nothing.
func (h *Hook) Close() error {
	if !h.made() {
		return errNoHook
	}
	h.mu.Lock()
	h.closed, h.blocks, h.stats.Captured = true, blocks{}, 0
	hooks.remove(h.id)
	for _, id := range h.scratches {
		stacks.remove(id)
	}
	h.mu.Unlock()
	return h.scope.Close()
}

// take allocates for C, but leaves the counting to its caller.
func (h *Hook) take(scope *memory.Scope, size uint64, handle device.Stream) (block, error) {
	s, err := h.stream(handle)
	if err != nil {
		return block{}, err
	}
	captured, err := s.Capturing()
	if err != nil {
		return block{}, err
	}
	buffer, err := scope.Alloc(s, int64(min(size, math.MaxInt64)))
	return block{buffer, s, captured}, err
}

// give frees b, which work queued on s may still use, unless a graph may. So it
// keeps b too if it cannot tell.
func (h *Hook) give(b block, s *memory.Stream) error {
	captured, err := s.Capturing()
	if s != b.stream && err == nil && !captured {
		captured, err = b.stream.Capturing()
	}
	if captured || b.captured || err != nil {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.stats.Captured += b.buffer.Size()
		return err
	}
	if err = b.buffer.FreeOn(s); errors.Is(err, memory.ErrFreed) {
		return fmt.Errorf("the hook's scope is %w", memory.ErrClosed)
	}
	return err
}
