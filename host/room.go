package host

import (
	"fmt"
	"sync"
	"time"
	"unsafe"

	"github.com/sluice/sluice/device"
)

// A ceiling is measured again after ceilingLife, or after ceilingCostFactor times as
// long as the measuring took, if that is longer.
const (
	ceilingLife       = 100 * time.Millisecond
	ceilingCostFactor = 20
)

// ceiling is how much the backend may have handed out in all: what the machine has
// available, plus the backend's resident pages, which that figure already leaves out.
// To allocate, touch or free memory does not change the sum, so it needs measuring
// only as often as other users of the machine matter.
type ceiling struct {
	available func() int64

	mu      sync.Mutex // taken before space.mu
	bytes   int64
	expires time.Time
}

// mostUsed returns the most that s.used may be now. It must be called without s.mu.
func (s *space) mostUsed() int64 {
	c := &s.ceiling
	c.mu.Lock()
	defer c.mu.Unlock()
	if start := time.Now(); !start.Before(c.expires) {
		c.bytes = s.measureCeiling()
		c.expires = time.Now().Add(max(ceilingLife, ceilingCostFactor*time.Since(start)))
	}
	return c.bytes
}

// measureCeiling errs on the low side: the lock keeps frees out, and a page that is
// touched between the two readings is in neither.
func (s *space) measureCeiling() int64 {
	s.mu.RLock()
	defer s.mu.RUnlock()
	resident := s.store.resident()
	for _, r := range s.regions {
		if r.kind != reservation {
			resident += residentBytes(unsafe.Slice((*byte)(r.start), wholePages(r.size)))
		}
	}
	return resident + min(s.ceiling.available(), s.capacity-resident)
}

func (s *space) freeLocked(mostUsed int64) int64 { return max(0, mostUsed-s.used) }

// checkRoomLocked refuses what the machine cannot give. The kernel would not: it
// overcommits, and later kills the process.
func (s *space) checkRoomLocked(op string, size, mostUsed int64) error {
	if free := s.freeLocked(mostUsed); size > free || wholePages(size) > free {
		return fmt.Errorf("host: %s: %w: %d bytes requested, %d of %d free", op, device.ErrOutOfMemory, size, free, s.capacity)
	}
	return nil
}
