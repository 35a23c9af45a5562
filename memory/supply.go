package memory

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/internal/hostmem"
	"github.com/sluice/sluice/internal/place"
)

// maxLimit keeps arithmetic on sizes far from overflow.
const maxLimit = 1 << 56

// supply is the only code that takes memory from the driver or gives it back,
// so that Reserved cannot drift from what the driver holds.
type supply struct {
	alloc func(size int64) (*segment, error)
	free  func(*segment) error

	host      bool  // the host can touch the memory
	alignment int64 // of every block
	limit     int64 // a multiple of alignment

	reserved      gauge
	allocs, frees atomic.Int64
}

func deviceSupply(dev device.Device, limit int64) *supply {
	info := dev.Info()
	alignment := max(info.Alignment, place.MinAlignment)
	return &supply{
		alignment: alignment,
		limit:     least(limit, info.Memory) &^ (alignment - 1),
		alloc: func(size int64) (*segment, error) {
			addr, err := dev.Alloc(size)
			return &segment{Addr: uint64(addr), Size: size}, err
		},
		free: func(s *segment) error { return dev.Free(device.Addr(s.Addr), s.Size) },
	}
}

// hostSupply falls back on ordinary pages if the device cannot pin any.
func hostSupply(pinned *device.PinnedMemory, limit int64) *supply {
	if pinned == nil {
		pinned = &device.PinnedMemory{Alloc: mapPages, Free: unix.Munmap}
	}
	return &supply{
		host:      true,
		alignment: place.MinAlignment,
		limit:     least(limit, hostCapacity()) &^ (place.MinAlignment - 1),
		alloc: func(size int64) (*segment, error) {
			b, err := pinned.Alloc(size)
			return &segment{Addr: uint64(uintptr(unsafe.Pointer(unsafe.SliceData(b)))), Size: size, Bytes: b}, err
		},
		free: func(s *segment) error { return pinned.Free(s.Bytes) },
	}
}

func mapPages(size int64) ([]byte, error) {
	b, err := unix.Mmap(-1, 0, int(size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if errors.Is(err, unix.ENOMEM) {
		err = device.ErrOutOfMemory
	}
	if err != nil {
		return nil, fmt.Errorf("mapping %d bytes of host memory: %w", size, err)
	}
	return b, nil
}

// hostCapacity is zero if the kernel will not say.
var hostCapacity = sync.OnceValue(func() int64 {
	capacity, _ := hostmem.Capacity()
	return capacity
})

// least returns the tightest of bounds, of which zero means none.
func least(bounds ...int64) int64 {
	limit := int64(maxLimit)
	for _, bound := range bounds {
		if bound > 0 {
			limit = min(limit, bound)
		}
	}
	return limit
}

// room returns how much more the limit allows.
func (s *supply) room() int64 { return s.limit - s.reserved.now.Load() }

// take returns a new segment, or nil if the limit or the driver has no room.
// Calls must not overlap, or two could pass the limit together.
func (s *supply) take(size int64) (*segment, error) {
	if size > s.room() {
		return nil, nil
	}
	seg, err := s.alloc(size)
	if errors.Is(err, device.ErrOutOfMemory) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	s.reserved.add(size)
	s.allocs.Add(1)
	return seg, nil
}

// giveBack returns a segment. If the driver refuses, it stays counted.
func (s *supply) giveBack(seg *segment) error {
	if err := s.free(seg); err != nil {
		return err
	}
	s.reserved.sub(seg.Size)
	s.frees.Add(1)
	return nil
}
