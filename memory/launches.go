package memory

import (
	"fmt"
	"runtime"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// maxLaunches is how many Launches may be open on one stream. Each holds a thread,
// and all of them block in the driver once the stream's queue is full.
const maxLaunches = 16

// launches is a stream's account of its Launch calls, guarded by the stream's lock.
type launches struct {
	slots       chan struct{} // has an item for each open one that is not within another
	open, spare []*launch
	// As of the end of the last one: the stream's count, and the pool's newest scope.
	lastCount, lastScope uint64
}

// launch is one open Launch.
type launch struct {
	thread   atomic.Int64 // to which its function is locked, while that runs
	hasSlot  bool
	scope    uint64          // the pool's newest when it began
	closings []*scopeClosing // that wait for its end
}

// encloses reports whether the caller is within the Launch's function. No other
// goroutine can run on that thread.
func (l *launch) encloses() bool {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	return l.thread.Load() == int64(unix.Gettid())
}

// beginLaunch waits for a slot, unless the caller is within a Launch that has one.
func (s *Stream) beginLaunch() (*launch, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	all := &s.launches
	if all.slots == nil {
		all.slots = make(chan struct{}, s.pool.launchSlots())
	}
	hasSlot := true
	select {
	case all.slots <- struct{}{}:
	default:
		if hasSlot = !slices.ContainsFunc(all.open, (*launch).encloses); hasSlot {
			s.mu.Unlock()
			err := s.awaitSlot()
			s.mu.Lock()
			if err != nil {
				return nil, err
			}
		}
	}
	if len(all.spare) == 0 {
		all.spare = append(all.spare, new(launch))
	}
	l := all.spare[len(all.spare)-1]
	all.open, all.spare = append(all.open, l), all.spare[:len(all.spare)-1]
	l.hasSlot, l.scope = hasSlot, s.pool.tree.newest.Load()
	return l, nil
}

// runsOnHost reports whether a Launch's function is the work itself.
func (p *Pool) runsOnHost() bool { return p.info.Backend == "host" }

// launchSlots is one on the host, since a stream must run its work in order.
func (p *Pool) launchSlots() int {
	if p.runsOnHost() {
		return 1
	}
	return maxLaunches
}

func (s *Stream) awaitSlot() error {
	select {
	case s.launches.slots <- struct{}{}:
		return nil
	case <-s.pool.health.Lost():
		return s.pool.health.Err()
	case <-s.pool.launchTimeout():
		return s.pool.launchNeverEnded()
	}
}

// launchTimeout bounds the wait for another goroutine's Launch, whose function might
// itself be waiting for the caller.
func (p *Pool) launchTimeout() <-chan time.Time {
	if p.config.StuckTimeout < 0 {
		return nil
	}
	return time.After(p.config.StuckTimeout)
}

func (p *Pool) launchNeverEnded() error {
	return fmt.Errorf("%w: another goroutine's Launch on the stream was still open after %v", ErrConflict, p.config.StuckTimeout)
}

func (s *Stream) endLaunch(l *launch) {
	s.mu.Lock()
	all, work, closings := &s.launches, s.now(), l.closings
	all.lastCount, all.lastScope = work.Count, s.pool.tree.newest.Load()
	i := slices.Index(all.open, l)
	all.open, all.spare, l.closings = slices.Delete(all.open, i, i+1), append(all.spare, l), nil
	if l.hasSlot {
		<-all.slots
	}
	s.mu.Unlock()
	for _, c := range closings {
		c.launchEnded(work)
	}
}
