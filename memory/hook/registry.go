package hook

import (
	"sync"
	"sync/atomic"
)

// C knows a hook or a stack by a number that is never used again, so a stale
// context finds nothing rather than someone else's memory.
var (
	lastID atomic.Uintptr
	hooks  registry[Hook]
	stacks registry[stack]
)

type registry[T Hook | stack] struct {
	all  sync.Map // of *entry[T], by id
	last atomic.Pointer[entry[T]]
}

type entry[T Hook | stack] struct {
	id    uintptr
	value *T
}

func (r *registry[T]) add(value *T) uintptr {
	e := &entry[T]{lastID.Add(1), value}
	r.all.Store(e.id, e)
	r.last.Store(e)
	return e.id
}

// find returns nil once the id has been removed.
func (r *registry[T]) find(id uintptr) *T {
	if e := r.last.Load(); e != nil && e.id == id { // most programs have only one
		return e.value
	}
	if e, ok := r.all.Load(id); ok {
		return e.(*entry[T]).value
	}
	return nil
}

func (r *registry[T]) remove(id uintptr) {
	if e, ok := r.all.LoadAndDelete(id); ok {
		r.last.CompareAndSwap(e.(*entry[T]), nil)
	}
}

// entryPoints are the addresses of the C functions.
type entryPoints struct{ alloc, free, save, scratchAlloc, scratchFree uintptr }
