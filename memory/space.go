package memory

import (
	"cmp"
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/internal/place"
)

// maxRange bounds one reservation of home addresses.
const maxRange = 2 << 40

// space is a heap's virtual memory: ranges of addresses, and the handles of
// physical memory that are at home in them. Like supply, it counts Reserved
// where it calls the driver.
type space struct {
	vm        *device.VirtualMemory
	supply    *supply
	views     bool // a handle may be mapped a second time
	inRequest bool // it is a lease's, and may use the mappings that were promised

	pruning atomic.Bool // views are being unmapped

	// Guarded by lockAll.
	handles   []*handle // in address order
	viewBytes int64     // mapped by the views that caches list

	mu    sync.Mutex
	spent []*view // that will not be used again, to be unmapped
}

// span is a range of addresses.
type span struct {
	addr uint64
	size int64
}

func (s span) end() uint64 { return s.addr + uint64(s.size) }

// handle is one piece of physical memory.
type handle struct {
	span     // its home
	segment  *segment
	physical device.Physical
	views    []*view // guarded by lockAll
	// refs counts the mappings and the handle itself. The driver has the
	// memory back only when all are gone.
	refs atomic.Int32
	// origin is set in a lease's handle, which stands for one of main memory.
	origin *handle
}

// counted returns the handle whose refs count the mappings of h.
func (h *handle) counted() *handle { return cmp.Or(h.origin, h) }

// index returns that of the first handle that starts at addr or above.
func (s *space) index(addr uint64) int {
	i, _ := slices.BinarySearchFunc(s.handles, addr, func(h *handle, addr uint64) int { return cmp.Compare(h.addr, addr) })
	return i
}

// within returns the handles that lie wholly in a range.
func (s *space) within(r span) []*handle {
	handles := s.handles[s.index(r.addr):]
	n := 0
	for n < len(handles) && handles[n].end() <= r.end() {
		n++
	}
	return handles[:n]
}

func (s *space) reserve(size int64) (span, error) {
	addr, err := s.vm.Reserve(size)
	if err == nil {
		s.supply.addresses.add(&segment{Base: uint64(addr), Taken: size})
	}
	return span{uint64(addr), size}, s.mappingError(err)
}

func (s *space) unreserve(r span) func() error {
	return func() error {
		s.supply.addresses.remove(&segment{Base: r.addr}) // first, since the driver may give them out again at once
		return s.vm.Unreserve(device.Addr(r.addr), r.size)
	}
}

// reserveHome returns a new segment of bare addresses. Twice the limit leaves
// room for the gaps between live blocks.
func (s *space) reserveHome(need int64) (*segment, error) {
	r, err := s.reserve(max(need, place.RoundUp(min(2*s.supply.limit, maxRange), s.vm.Granularity)))
	if errors.Is(err, device.ErrOutOfMemory) {
		r, err = s.reserve(need)
	}
	return &segment{Addr: r.addr, Size: r.size}, err
}

func (s *space) create(seg *segment, home span) (*handle, error) {
	physical, err := s.vm.Create(home.size)
	if err != nil {
		return nil, s.noteUnsupported(err)
	}
	s.supply.reserved.add(home.size)
	s.supply.allocs.Add(1)
	h := &handle{span: home, segment: seg, physical: physical}
	h.refs.Store(1)
	return h, nil
}

func (s *space) drop(h *handle) {
	if h.counted().refs.Add(-1) == 0 {
		s.supply.reserved.sub(h.size)
		s.supply.frees.Add(1)
	}
}

func (s *space) release(h *handle) func() error {
	return func() error {
		if err := s.vm.Release(h.physical); err != nil {
			return err
		}
		s.drop(h)
		return nil
	}
}

// mapAll maps handles side by side and opens them to the device. It returns
// those that it mapped, also with an error.
func (s *space) mapAll(addr uint64, handles []*handle) (mapped []*handle, err error) {
	if err := s.checkCeiling(int64(len(handles)), s.ceiling()); err != nil {
		return nil, err
	}
	var size int64
	for i, h := range handles {
		if err := s.vm.Map(device.Addr(addr)+device.Addr(size), h.size, h.physical); err != nil {
			return handles[:i], s.noteCeiling(err, 0)
		}
		h.counted().refs.Add(1)
		s.supply.maps.Add(1)
		s.supply.mappings.now.Add(1)
		size += h.size
	}
	return handles, s.noteCeiling(s.vm.SetAccess(device.Addr(addr), size), len(handles))
}

// unmapAll undoes mapAll.
func (s *space) unmapAll(addr uint64, handles []*handle) func() error {
	return func() error {
		if len(handles) == 0 {
			return nil
		}
		if err := s.vm.Unmap(device.Addr(addr), totalSize(handles)); err != nil {
			return err
		}
		s.supply.unmaps.Add(1)
		s.supply.mappings.now.Add(-int64(len(handles)))
		for _, h := range handles {
			s.drop(h)
		}
		return nil
	}
}

func totalSize(handles []*handle) (size int64) {
	for _, h := range handles {
		size += h.size
	}
	return size
}
