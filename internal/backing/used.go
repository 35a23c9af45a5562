package backing

import (
	"sync"
	"sync/atomic"
)

// A driver keeps one process's bytes from another. Within a process it may hand back what
// was given to it, as it was, at any address and to any pool.

// usedMemories has, for each memory of the machine, whether a pool has given some of it back.
var usedMemories = struct {
	mu    sync.Mutex
	flags map[string]*atomic.Bool
}{flags: make(map[string]*atomic.Bool)}

func usedFlag(memory string) *atomic.Bool {
	usedMemories.mu.Lock()
	defer usedMemories.mu.Unlock()
	if usedMemories.flags[memory] == nil {
		usedMemories.flags[memory] = new(atomic.Bool)
	}
	return usedMemories.flags[memory]
}

// NoteUsedGoesBack is called before memory that anyone may have written goes back to the driver.
func (s *Supply) NoteUsedGoesBack() { s.usedWentBack.Store(true) }

// MayHoldOldBytes reports whether memory that has come from the driver so far may hold what
// a user of some pool of this process wrote.
func (s *Supply) MayHoldOldBytes() bool { return s.usedWentBack.Load() }
