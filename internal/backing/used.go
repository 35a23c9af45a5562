package backing

import (
	"sync"
	"sync/atomic"
)

// A driver keeps one process's bytes from another. Within a process it may hand back what
// was given to it, as it was, at any address and to any pool.

// usedMemory is what the pools of the process have given back of one memory of the machine.
type usedMemory struct {
	anyones, scopes atomic.Bool
}

var usedMemories = struct {
	mu     sync.Mutex
	byName map[string]*usedMemory
}{byName: make(map[string]*usedMemory)}

func usedMemoryOf(name string) *usedMemory {
	usedMemories.mu.Lock()
	defer usedMemories.mu.Unlock()
	if usedMemories.byName[name] == nil {
		usedMemories.byName[name] = new(usedMemory)
	}
	return usedMemories.byName[name]
}

// NoteUsedGoesBack is called before memory that anyone may have written goes back to the
// driver. byScopes says that its pool keeps owners apart.
func (s *Supply) NoteUsedGoesBack(byScopes bool) {
	s.wentBack.anyones.Store(true)
	if byScopes {
		s.wentBack.scopes.Store(true)
	}
}

// MayHoldOldBytes reports whether memory that has come from the driver so far may hold what
// a user of some pool of this process wrote.
func (s *Supply) MayHoldOldBytes() bool { return s.wentBack.anyones.Load() }

// MayHoldScopesBytes is MayHoldOldBytes for the pools that keep owners apart.
func (s *Supply) MayHoldScopesBytes() bool { return s.wentBack.scopes.Load() }
