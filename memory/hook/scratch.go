package hook

import (
	"errors"
	"fmt"
	"sync"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/memory"
)

var errNoLevel = fmt.Errorf("%w: no such level of scratch memory is open", memory.ErrInvalid)

// Scratch is laid out like C's sluice_scratch. It holds no Go pointer, so pass C its
// address, and let C keep a copy.
type Scratch struct {
	Context           uintptr
	Save, Alloc, Free uintptr
	Stream            device.Stream
}

// NewScratch makes a stack of scratch levels for one library context, which runs on
// s unless it names another of the hook's streams. It lasts until the hook's Close.
func (h *Hook) NewScratch(s *memory.Stream) (Scratch, error) {
	if err := h.AddStream(s); err != nil {
		return Scratch{}, err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.closed {
		return Scratch{}, errClosed
	}
	if h.scratch == nil {
		var err error
		if h.scratch, err = h.scope.NewScope(memory.ScopeConfig{Name: "scratch", ShortLived: true}); err != nil {
			return Scratch{}, err
		}
	}
	id := stacks.add(&stack{hook: h, scope: h.scratch})
	h.scratches = append(h.scratches, id)
	return Scratch{id, entries.save, entries.scratchAlloc, entries.scratchFree, s.Handle()}, nil
}

// stack is the state behind a Scratch.
type stack struct {
	hook  *Hook
	scope *memory.Scope

	mu     sync.Mutex
	levels [][]block // those past len keep their room for the next save
}

func (st *stack) save() {
	st.mu.Lock()
	defer st.mu.Unlock()
	if n := len(st.levels); n < cap(st.levels) {
		st.levels = st.levels[:n+1]
	} else {
		st.levels = append(st.levels, nil)
	}
}

func (st *stack) alloc(size uint64, handle device.Stream, level uint64) (device.Addr, error) {
	st.mu.Lock()
	defer st.mu.Unlock()
	if level == 0 {
		level = uint64(len(st.levels))
	}
	if level == 0 || level > uint64(len(st.levels)) {
		return 0, errNoLevel
	}
	if size == 0 {
		return 0, nil
	}
	b, err := st.hook.take(st.scope, size, handle)
	if err != nil {
		return 0, err
	}
	st.levels[level-1] = append(st.levels[level-1], b)
	st.hook.count(1, 0)
	return b.buffer.Addr(), nil
}

func (st *stack) free(handle device.Stream) error {
	st.mu.Lock()
	defer st.mu.Unlock()
	top := len(st.levels) - 1
	if top < 0 {
		return errNoLevel
	}
	// The level closes whatever happens, or the caller's later frees would each
	// close the wrong one. Blocks that cannot be freed stay until Close.
	blocks := st.levels[top]
	st.levels[top], st.levels = blocks[:0], st.levels[:top]
	defer clear(blocks)
	if len(blocks) == 0 {
		return nil
	}
	s, err := st.hook.stream(handle)
	if err != nil {
		return err
	}
	for i := len(blocks) - 1; i >= 0; i-- { // in reverse, which a request's memory likes best
		err = errors.Join(err, st.hook.give(blocks[i], s))
	}
	st.hook.count(0, int64(len(blocks)))
	return err
}

func (h *Hook) count(allocs, frees int64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.stats.Allocs += allocs
	h.stats.Frees += frees
}
