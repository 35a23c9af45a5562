package host

import (
	"errors"
	"fmt"
	"iter"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/device"
)

const granularity = 2 << 20

// reservedFlags map addresses with no memory behind them.
const reservedFlags = unix.MAP_PRIVATE | unix.MAP_ANONYMOUS | unix.MAP_NORESERVE

// physical is an extent of the store.
type physical struct {
	offset, size int64
	refs         int // its mappings, and its handle until that is released
}

// granule is one mapped unit of a reservation. The zero value is unmapped.
type granule struct {
	memory     *physical
	start      device.Addr // of the whole mapping
	accessible bool
}

// granulesOf yields the address of each granule that a range touches.
func granulesOf(addr device.Addr, size int64) iter.Seq[device.Addr] {
	return func(yield func(device.Addr) bool) {
		for g := addr - addr%granularity; g < addr+device.Addr(size); g += granularity {
			if !yield(g) {
				return
			}
		}
	}
}

func (c *cpu) checkGranular(op string, addr device.Addr, size int64) error {
	if err := c.checkOpen(); err != nil {
		return err
	}
	if size < 1 || size%granularity != 0 {
		return invalid(op, fmt.Sprintf("size %d is not a positive multiple of %d", size, granularity))
	}
	if addr%granularity != 0 {
		return invalid(op, fmt.Sprintf("address %#x is not a multiple of %d", addr, granularity))
	}
	return nil
}

// reservedLocked returns a pointer to a range that lies in one reservation and
// is either wholly mapped or wholly unmapped, as the caller asks.
func (s *space) reservedLocked(op string, addr device.Addr, size int64, mapped bool) (unsafe.Pointer, error) {
	r, ok := s.findLocked(addr, size)
	if !ok || r.kind != reservation {
		return nil, invalid(op, fmt.Sprintf("%d bytes at %#x do not lie in one reservation", size, addr))
	}
	for g := range granulesOf(addr, size) {
		switch _, is := s.granules[g]; {
		case is && !mapped:
			return nil, invalid(op, fmt.Sprintf("%#x is mapped", g))
		case mapped && !is:
			return nil, invalid(op, fmt.Sprintf("%#x is not mapped", g))
		}
	}
	return r.at(addr), nil
}

func (c *cpu) reserve(size int64) (device.Addr, error) {
	if err := c.checkGranular("Reserve", 0, size); err != nil {
		return 0, err
	}
	s := c.memory
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.areas.check("Reserve", areasPerReservation); err != nil {
		return 0, err
	}
	padded := uintptr(size) + granularity
	p, err := unix.MmapPtr(-1, 0, nil, padded, unix.PROT_NONE, reservedFlags)
	if err != nil {
		return 0, systemError("mmap", err)
	}
	r := region{kind: reservation, start: unsafe.Add(p, -uintptr(p)%granularity), size: size, mmapStart: p, mmapSize: padded}
	s.insertLocked(r)
	s.areas.used += areasPerReservation
	return r.addr(), nil
}

func (c *cpu) unreserve(addr device.Addr, size int64) error {
	if err := c.checkGranular("Unreserve", addr, size); err != nil {
		return err
	}
	s := c.memory
	s.mu.Lock()
	defer s.mu.Unlock()
	r, err := s.exactLocked("Unreserve", reservation, addr, size)
	if err != nil {
		return err
	}
	if _, err := s.reservedLocked("Unreserve", addr, size, false); err != nil {
		return err
	}
	if err := s.removeLocked(r); err != nil {
		return err
	}
	s.areas.used -= areasPerReservation
	return nil
}

func (c *cpu) create(size int64) (device.Physical, error) {
	if err := c.checkGranular("Create", 0, size); err != nil {
		return 0, err
	}
	s := c.memory
	most := s.mostUsed()
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.checkRoomLocked("Create", size, most); err != nil {
		return 0, err
	}
	offset, err := s.store.take(size)
	if err != nil {
		return 0, err
	}
	s.used += size
	s.last++
	s.handles[s.last] = &physical{offset: offset, size: size, refs: 1}
	return s.last, nil
}

func (c *cpu) release(h device.Physical) error {
	if err := c.checkOpen(); err != nil {
		return err
	}
	s := c.memory
	s.mu.Lock()
	defer s.mu.Unlock()
	p, err := s.handleLocked("Release", h)
	if err != nil {
		return err
	}
	delete(s.handles, h)
	return s.dropLocked(p)
}

func (s *space) handleLocked(op string, h device.Physical) (*physical, error) {
	p, ok := s.handles[h]
	if !ok {
		return nil, invalid(op, fmt.Sprintf("%#x is not a live handle", h))
	}
	return p, nil
}

// dropLocked ends one reference. Memory that the kernel refuses to take back
// stays counted.
func (s *space) dropLocked(p *physical) error {
	if p.refs--; p.refs > 0 {
		return nil
	}
	if err := s.store.give(p.offset, p.size); err != nil {
		return err
	}
	s.used -= p.size
	return nil
}

func (c *cpu) mapHandle(addr device.Addr, size int64, h device.Physical) error {
	if err := c.checkGranular("Map", addr, size); err != nil {
		return err
	}
	s := c.memory
	s.mu.Lock()
	defer s.mu.Unlock()
	p, err := s.handleLocked("Map", h)
	if err != nil {
		return err
	}
	if size != p.size {
		return invalid("Map", fmt.Sprintf("size %d is not the handle's %d", size, p.size))
	}
	at, err := s.reservedLocked("Map", addr, size, false)
	if err != nil {
		return err
	}
	more := s.areasOfLocked(addr, size, 1)
	if err := s.areas.check("Map", more); err != nil {
		return err
	}
	if _, err := unix.MmapPtr(s.store.fd, p.offset, at, uintptr(size), unix.PROT_NONE, unix.MAP_SHARED|unix.MAP_FIXED); err != nil {
		return systemError("mmap", err)
	}
	p.refs++
	s.areas.used += more
	for g := range granulesOf(addr, size) {
		s.granules[g] = granule{memory: p, start: addr}
	}
	return nil
}

func (c *cpu) setAccess(addr device.Addr, size int64) error {
	if err := c.checkGranular("SetAccess", addr, size); err != nil {
		return err
	}
	s := c.memory
	s.mu.Lock()
	defer s.mu.Unlock()
	at, err := s.reservedLocked("SetAccess", addr, size, true)
	if err != nil {
		return err
	}
	if err := unix.Mprotect(unsafe.Slice((*byte)(at), size), unix.PROT_READ|unix.PROT_WRITE); err != nil {
		return systemError("mprotect", err)
	}
	for g := range granulesOf(addr, size) {
		state := s.granules[g]
		state.accessible = true
		s.granules[g] = state
	}
	return nil
}

func (c *cpu) unmap(addr device.Addr, size int64) error {
	if err := c.checkGranular("Unmap", addr, size); err != nil {
		return err
	}
	s := c.memory
	s.mu.Lock()
	defer s.mu.Unlock()
	at, err := s.reservedLocked("Unmap", addr, size, true)
	if err != nil {
		return err
	}
	end := addr + device.Addr(size)
	if last := s.granules[end-granularity]; s.granules[addr].start != addr || last.start+device.Addr(last.memory.size) != end {
		return invalid("Unmap", fmt.Sprintf("%d bytes at %#x take only part of a mapping", size, addr))
	}
	// Mapping over the range, unlike munmap, leaves no gap for another thread's mmap.
	if _, err := unix.MmapPtr(-1, 0, at, uintptr(size), unix.PROT_NONE, reservedFlags|unix.MAP_FIXED); err != nil {
		return systemError("mmap", err)
	}
	mappings := 0
	for g := range granulesOf(addr, size) {
		if state := s.granules[g]; state.start == g {
			mappings++
			err = errors.Join(err, s.dropLocked(state.memory))
		}
		delete(s.granules, g)
	}
	s.areas.used -= s.areasOfLocked(addr, size, mappings)
	return err
}
