package hook

import (
	"errors"
	"fmt"
	"slices"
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
		if h.scratch, err = h.scope.NewScope(memory.ScopeConfig{Name: "scratch", ShortLived: true, HeldOutside: true}); err != nil {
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
	st.hook.mu.Lock()
	defer st.hook.mu.Unlock()
	if err := st.hook.handOutLocked(&b); err != nil {
		return 0, err
	}
	st.levels[level-1] = append(st.levels[level-1], b)
	return b.buffer.Addr(), nil
}

func (st *stack) free(handle device.Stream) error {
	st.mu.Lock()
	defer st.mu.Unlock()
	top := len(st.levels) - 1
	if top < 0 {
		return errNoLevel
	}
	blocks := st.levels[top]
	var s *memory.Stream
	var err error
	if len(blocks) > 0 {
		s, err = st.hook.forgetLevel(blocks, handle)
	}
	if errors.Is(err, errClosed) { // the level stays for Close to free
		return err
	}
	// Otherwise it closes whatever happens, or the caller's later frees would each
	// close the wrong one.
	st.levels[top], st.levels = blocks[:0], st.levels[:top]
	defer clear(blocks)
	if err != nil {
		return err
	}
	return st.hook.giveAll(blocks, s)
}

// forgetLevel finds the stream on which C frees a level. C will not free those blocks again,
// and the work of an unknown stream cannot be followed, so they then wait for its AddStream.
func (h *Hook) forgetLevel(blocks []block, handle device.Stream) (*memory.Stream, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	s, err := h.streamLocked(handle)
	switch {
	case err == nil:
		h.takeBackLocked(blocks...)
	case !h.closed:
		h.stranded[handle] = append(h.stranded[handle], blocks...)
	}
	return s, err
}

// empty takes the blocks out of all levels, for Close.
func (st *stack) empty() []block {
	st.mu.Lock()
	defer st.mu.Unlock()
	left := slices.Concat(st.levels...)
	clear(st.levels)
	return left
}
