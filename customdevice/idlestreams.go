//go:build cgo

package customdevice

import (
	"sync"

	"github.com/sluice/sluice/device"
)

// idleStreams are the closed streams of a plugin that cannot destroy one. They are
// used again, so that a program which makes a stream for each request leaks none.
type idleStreams struct {
	mu      sync.Mutex
	handles []device.Stream
}

func (idle *idleStreams) put(s device.Stream) {
	idle.mu.Lock()
	defer idle.mu.Unlock()
	idle.handles = append(idle.handles, s)
}

func (idle *idleStreams) take() (s device.Stream, ok bool) {
	idle.mu.Lock()
	defer idle.mu.Unlock()
	last := len(idle.handles) - 1
	if last < 0 {
		return 0, false
	}
	s, idle.handles = idle.handles[last], idle.handles[:last]
	return s, true
}
