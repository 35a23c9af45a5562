package host

import (
	"fmt"
	"slices"
	"sort"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/device"
)

// space knows every address that the backend has handed out, so that a wrong
// one is refused before it is touched.
type space struct {
	capacity int64 // immutable
	ceiling  ceiling

	// mu guards the rest. Copies hold it for reading while they run, so that
	// a racing Free cannot pull memory from under them.
	mu       sync.RWMutex
	used     int64
	areas    areas
	regions  []region                // by address
	granules map[device.Addr]granule // the mapped parts of reservations
	handles  map[device.Physical]*physical
	last     device.Physical
	store    store
}

func newSpace(capacity int64, maxMapCount int, available func() int64) *space {
	return &space{
		capacity: capacity,
		ceiling:  ceiling{available: available},
		areas:    newAreas(maxMapCount),
		granules: map[device.Addr]granule{},
		handles:  map[device.Physical]*physical{},
	}
}

type regionKind string

const (
	allocation  regionKind = "allocation"
	pinned      regionKind = "pinned allocation"
	reservation regionKind = "reservation"
)

// region is a range of addresses that came from one mmap.
type region struct {
	kind  regionKind
	start unsafe.Pointer
	size  int64

	// What mmap gave, which is larger for a reservation that had to be aligned.
	mmapStart unsafe.Pointer
	mmapSize  uintptr
}

func (r region) addr() device.Addr { return device.Addr(uintptr(r.start)) }

func (r region) at(addr device.Addr) unsafe.Pointer { return unsafe.Add(r.start, addr-r.addr()) }

// afterLocked returns the index of the first region that starts above addr.
func (s *space) afterLocked(addr device.Addr) int {
	return sort.Search(len(s.regions), func(i int) bool { return s.regions[i].addr() > addr })
}

// findLocked returns the region that holds all of a range of positive size.
func (s *space) findLocked(addr device.Addr, size int64) (region, bool) {
	i := s.afterLocked(addr) - 1
	if i < 0 {
		return region{}, false
	}
	r := s.regions[i]
	offset := uint64(addr - r.addr())
	return r, offset < uint64(r.size) && size <= r.size-int64(offset)
}

// touchesLocked reports whether a range has a byte in the pages of any region.
func (s *space) touchesLocked(addr device.Addr, size int64) bool {
	i := s.afterLocked(addr)
	if i > 0 && uint64(addr-s.regions[i-1].addr()) < uint64(wholePages(s.regions[i-1].size)) {
		return true
	}
	return i < len(s.regions) && uint64(s.regions[i].addr()-addr) < uint64(size)
}

func (s *space) insertLocked(r region) {
	s.regions = slices.Insert(s.regions, s.afterLocked(r.addr()), r)
}

// exactLocked returns the region that is exactly the given range.
func (s *space) exactLocked(op string, kind regionKind, addr device.Addr, size int64) (region, error) {
	r, ok := s.findLocked(addr, size)
	if !ok || r.kind != kind || r.addr() != addr || r.size != size {
		return region{}, invalid(op, fmt.Sprintf("no %s is exactly %d bytes at %#x", kind, size, addr))
	}
	return r, nil
}

func (s *space) removeLocked(r region) error {
	if err := unix.MunmapPtr(r.mmapStart, r.mmapSize); err != nil {
		return systemError("munmap", err)
	}
	i := s.afterLocked(r.addr())
	s.regions = slices.Delete(s.regions, i-1, i)
	return nil
}

// bytesLocked returns a range of positive size, if it is usable memory of the
// backend's, or else lies wholly outside that and is mapped.
func (s *space) bytesLocked(op string, addr device.Addr, size int64) ([]byte, error) {
	r, ok := s.findLocked(addr, size)
	if !ok && !s.touchesLocked(addr, size) {
		return foreignBytes(op, addr, size)
	}
	if !ok {
		return nil, invalid(op, fmt.Sprintf("%d bytes at %#x do not lie in one allocation or reservation", size, addr))
	}
	if r.kind == reservation {
		for g := range granulesOf(addr, size) {
			if !s.granules[g].accessible {
				return nil, invalid(op, fmt.Sprintf("%#x is not mapped, or awaits SetAccess", g))
			}
		}
	}
	return unsafe.Slice((*byte)(r.at(addr)), size), nil
}

func wholePages(size int64) int64 {
	page := int64(unix.Getpagesize())
	return (size + page - 1) / page * page
}
