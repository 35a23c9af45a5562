package memory

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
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

// supply and space are the only code that takes memory from the driver or gives
// it back, so that Reserved cannot drift from what the driver holds.
type supply struct {
	// Fixed at birth.
	kind      Kind
	spec      string
	alloc     func(size int64) (base uint64, bytes []byte, err error)
	free      func(*segment) error
	alignment int64 // that a segment's address needs
	unit      int64 // that every block's size is a multiple of
	padding   int64 // after every buffer
	limit     int64
	maxAlloc  int64 // the most for one driver call
	largest   int64 // the largest buffer that could ever fit
	// keepIdle says that only a Trim or a shortage gives memory back. Freeing pinned
	// memory waits for all of the device's work, and has deadlocked NCCL.
	keepIdle bool

	// slack is added to every call once the driver has given a misaligned address.
	slack         atomic.Int64
	addresses     ranges // that are reserved for virtual memory
	held          ranges
	reserved      gauge
	allocs, frees atomic.Int64
	maps, unmaps  atomic.Int64
	mappings      mappingBudget
	viewsBuilt    atomic.Uint64 // the clock by which views note their last use
	noVirtual     atomic.Bool   // the driver has said that virtual memory does not work after all
}

// cardSupply is for either of the memories on a card.
func cardSupply(k Kind, info device.Info, capacity, limit int64,
	alloc func(int64) (device.Addr, error), free func(device.Addr, int64) error,
) *supply {
	s := &supply{
		kind: k, spec: info.Spec(), alignment: max(info.Alignment, 1), padding: info.Padding,
		alloc: func(size int64) (uint64, []byte, error) {
			addr, err := alloc(size)
			return uint64(addr), nil, err
		},
		free: func(seg *segment) error { return free(device.Addr(seg.Base), seg.Taken) },
	}
	return s.bounded(least(limit, capacity), info.MaxAlloc)
}

// hostSupply falls back on ordinary pages if the device cannot pin any.
func hostSupply(info device.Info, pinned *device.PinnedMemory, limit int64) *supply {
	if pinned == nil {
		pinned = &device.PinnedMemory{Alloc: mapPages, Free: unix.Munmap, FreeNeverWaits: true}
	}
	s := &supply{
		kind: KindHost, spec: info.Spec(), alignment: 1, keepIdle: !pinned.FreeNeverWaits,
		alloc: func(size int64) (uint64, []byte, error) {
			b, err := pinned.Alloc(size)
			return uint64(uintptr(unsafe.Pointer(unsafe.SliceData(b)))), b, err
		},
		free: func(seg *segment) error { return pinned.Free(seg.Bytes) },
	}
	return s.bounded(least(limit, hostCapacity()), 0)
}

func (s *supply) bounded(limit, maxAlloc int64) *supply {
	s.unit = max(s.alignment, place.MinAlignment)
	s.limit = limit &^ (s.unit - 1)
	s.maxAlloc = least(s.limit, maxAlloc) &^ (s.unit - 1)
	s.largest = min(s.limit, s.maxAlloc) - s.padding
	return s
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

func (s *supply) blockSize(size int64) int64 { return place.RoundUp(size+s.padding, s.unit) }

// room returns the size of the largest segment that the limit allows now.
func (s *supply) room() int64 {
	return (s.limit - s.reserved.now.Load() - s.slack.Load()) &^ (s.unit - 1)
}

// most is room, held to what one driver call can give.
func (s *supply) most() int64 { return min(s.room(), (s.maxAlloc-s.slack.Load())&^(s.unit-1)) }

// take returns a new segment, or nil and no error if the limit has no room.
// A segment that comes with an error is one that the driver would not take back.
// Calls must not overlap, or two could pass the limit together.
func (s *supply) take(size int64) (*segment, error) {
	if size > s.most() {
		return nil, nil
	}
	taken := size + s.slack.Load()
	base, bytes, err := s.alloc(taken)
	if err != nil {
		return nil, err
	}
	seg := &segment{Addr: base + -base&uint64(s.alignment-1), Size: size, Base: base, Taken: taken, Bytes: bytes}
	// It is not freed either, since that could free the memory that it overlaps.
	if other := s.held.add(seg); other != nil {
		return nil, fmt.Errorf("%s: the driver returned %d bytes at %#x, which overlap the %d at %#x that the pool still holds",
			s.spec, taken, base, other.Taken, other.Base)
	}
	s.reserved.add(taken)
	s.allocs.Add(1)
	if seg.Addr+uint64(size) <= base+uint64(taken) {
		return seg, nil
	}
	s.slack.Store(s.alignment)
	if err := s.giveBack(seg); err != nil {
		return seg, err
	}
	return s.take(size)
}

// giveBack returns a segment. If the driver refuses, it stays counted.
func (s *supply) giveBack(seg *segment) error {
	s.held.remove(seg) // first, since the driver may give it out again at once
	if err := s.free(seg); err != nil {
		if !errors.Is(err, device.ErrDeviceLost) {
			s.held.add(seg)
		}
		return err
	}
	s.reserved.sub(seg.Taken)
	s.frees.Add(1)
	return nil
}

// ranges is a set of segments in address order, to catch a driver that gives
// out the same memory twice.
type ranges struct {
	mu       sync.Mutex
	segments []*segment
}

func (r *ranges) search(seg *segment) (int, bool) {
	return slices.BinarySearchFunc(r.segments, seg, func(a, b *segment) int { return cmp.Compare(a.Base, b.Base) })
}

// add adds seg, unless it overlaps a member, which it then returns.
func (r *ranges) add(seg *segment) (overlapped *segment) {
	r.mu.Lock()
	defer r.mu.Unlock()
	i, _ := r.search(seg)
	for _, other := range r.segments[max(0, i-1):min(i+1, len(r.segments))] {
		if other.Base < seg.Base+uint64(seg.Taken) && seg.Base < other.Base+uint64(other.Taken) {
			return other
		}
	}
	r.segments = slices.Insert(r.segments, i, seg)
	return nil
}

// meets reports whether a member has some of the addresses of s.
func (r *ranges) meets(s span) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	i, _ := r.search(&segment{Base: s.end()})
	return i > 0 && r.segments[i-1].Base+uint64(r.segments[i-1].Taken) > s.addr
}

func (r *ranges) remove(seg *segment) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if i, ok := r.search(seg); ok {
		r.segments = slices.Delete(r.segments, i, i+1)
	}
}
