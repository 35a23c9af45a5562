package cardtest

import (
	"cmp"
	"slices"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/internal/backing"
	"github.com/sluice/sluice/internal/place"
)

// Recycled is the physical addresses of all memory that is taken after some that work
// has touched went back. It stands for what a driver hands out again as it was.
var Recycled = backing.Span{Addr: 1 << 56, Size: 1 << 56}

type memory struct {
	held         int64
	nextPhysical uint64 // physical addresses are never used again
	lastHandle   device.Physical
	handles      map[device.Physical]*physical
	ranges       []backing.Span // that Alloc and Reserve have given out, in order
	mappings     []mapping      // in order; an allocation is one too
}

type physical struct {
	backing.Span
	refs    int
	touched bool
}

type mapping struct {
	backing.Span
	to   *physical
	open bool
}

func overlap(a, b backing.Span) bool { return a.Addr < b.End() && b.Addr < a.End() }

// Held returns how much physical memory is taken.
func (c *Card) Held() int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.held
}

// Ranges returns how many ranges of addresses are taken.
func (c *Card) Ranges() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.ranges)
}

// Physical returns the physical addresses behind s, in order. It is a fault if some have none.
func (c *Card) Physical(s backing.Span) []backing.Span {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.physicalLocked(s)
}

func (c *Card) physicalLocked(s backing.Span) (spans []backing.Span) {
	var size int64
	for _, m := range c.meetingLocked(s) {
		if shared := m.Intersect(s); m.open {
			spans = append(spans, backing.Span{Addr: m.to.Addr + (shared.Addr - m.Addr), Size: shared.Size})
			size += shared.Size
		}
	}
	if size != s.Size {
		_ = c.faultLocked("only %d of the %d bytes at %#x can be reached", size, s.Size, s.Addr)
	}
	return spans
}

func (c *Card) meetingLocked(s backing.Span) []mapping {
	from, to := c.indexLocked(s.Addr), c.indexLocked(s.End())
	if from > 0 && c.mappings[from-1].End() > s.Addr {
		from--
	}
	return c.mappings[from:to]
}

func (c *Card) indexLocked(addr uint64) int {
	i, _ := slices.BinarySearchFunc(c.mappings, addr, func(m mapping, addr uint64) int { return cmp.Compare(m.Addr, addr) })
	return i
}

// addressesLocked gives the lowest that fit, so that those which went back soon come again.
func (c *Card) addressesLocked(size int64, skew uint64) backing.Span {
	s, i := backing.Span{Addr: max(c.config.Base, Granule) + skew, Size: size}, 0
	for ; i < len(c.ranges) && s.End() > c.ranges[i].Addr; i++ {
		s.Addr = uint64(place.RoundUp(int64(c.ranges[i].End()), Granule)) + skew
	}
	c.ranges = slices.Insert(c.ranges, i, s)
	return s
}

func (c *Card) dropAddressesLocked(s backing.Span) error {
	i := slices.Index(c.ranges, s)
	if i < 0 || len(c.meetingLocked(s)) > 0 {
		return c.faultLocked("the %d bytes at %#x are no range, or still mapped", s.Size, s.Addr)
	}
	c.ranges = slices.Delete(c.ranges, i, i+1)
	return nil
}

func (c *Card) newPhysicalLocked(size int64) (*physical, error) {
	if c.held+size > c.config.Memory {
		return nil, device.ErrOutOfMemory
	}
	p := &physical{Span: backing.Span{Addr: c.nextPhysical, Size: size}}
	c.nextPhysical = p.End()
	c.held += size
	return p, nil
}

func (c *Card) dropLocked(p *physical) {
	p.refs--
	if p.refs > 0 {
		return
	}
	c.held -= p.Size
	if p.touched {
		c.nextPhysical = max(c.nextPhysical, Recycled.Addr)
	}
}

func (c *Card) mapLocked(m mapping) {
	m.to.refs++
	c.mappings = slices.Insert(c.mappings, c.indexLocked(m.Addr), m)
}

func (c *Card) unmapLocked(s backing.Span) error {
	mappings := c.meetingLocked(s)
	var size int64
	for _, m := range mappings {
		size += m.Size
	}
	if size != s.Size || mappings[0].Addr != s.Addr {
		return c.faultLocked("the %d bytes at %#x are not whole mappings", s.Size, s.Addr)
	}
	for _, t := range c.pendingLocked() {
		if overlap(t.addresses, s) {
			_ = c.faultLocked("%#x is unmapped under pending work at %#x", s.Addr, t.addresses.Addr)
		}
	}
	for _, m := range mappings {
		c.dropLocked(m.to)
	}
	c.mappings = slices.Delete(c.mappings, c.indexLocked(s.Addr), c.indexLocked(s.End()))
	return nil
}

func spanAt(addr device.Addr, size int64) backing.Span {
	return backing.Span{Addr: uint64(addr), Size: size}
}

// Alloc is part of [device.Device].
func (c *Card) Alloc(size int64) (addr device.Addr, err error) {
	err = c.do(Alloc, func() error {
		p, err := c.newPhysicalLocked(size)
		if err == nil {
			s := c.addressesLocked(size, c.config.Skew)
			c.mapLocked(mapping{s, p, true})
			addr = device.Addr(s.Addr)
		}
		return err
	})
	return addr, err
}

// Free is part of [device.Device].
func (c *Card) Free(addr device.Addr, size int64) error {
	return c.do(Free, func() error {
		if err := c.unmapLocked(spanAt(addr, size)); err != nil {
			return err
		}
		return c.dropAddressesLocked(spanAt(addr, size))
	})
}

func (c *Card) reserve(size int64) (addr device.Addr, err error) {
	err = c.do(Reserve, func() error {
		if size <= 0 || size%Granule != 0 {
			return c.faultLocked("a range of %d bytes", size)
		}
		addr = device.Addr(c.addressesLocked(size, 0).Addr)
		return nil
	})
	return addr, err
}

func (c *Card) unreserve(addr device.Addr, size int64) error {
	return c.do(Unreserve, func() error { return c.dropAddressesLocked(spanAt(addr, size)) })
}

func (c *Card) create(size int64) (handle device.Physical, err error) {
	err = c.do(Create, func() error {
		if size <= 0 || size%Granule != 0 {
			return c.faultLocked("a handle of %d bytes", size)
		}
		p, err := c.newPhysicalLocked(size)
		if err == nil {
			p.refs = 1
			c.lastHandle++
			handle, c.handles[c.lastHandle] = c.lastHandle, p
		}
		return err
	})
	return handle, err
}

func (c *Card) release(handle device.Physical) error {
	return c.do(Release, func() error {
		p := c.handles[handle]
		if p == nil {
			return c.faultLocked("there is no handle %d", handle)
		}
		delete(c.handles, handle)
		c.dropLocked(p)
		return nil
	})
}

func (c *Card) mapHandle(addr device.Addr, size int64, handle device.Physical) error {
	return c.do(Map, func() error {
		s, p := spanAt(addr, size), c.handles[handle]
		reserved := slices.ContainsFunc(c.ranges, func(r backing.Span) bool { return r.Contains(s) })
		if p == nil || p.Size != size || addr%Granule != 0 || !reserved || len(c.meetingLocked(s)) > 0 {
			return c.faultLocked("%d bytes of handle %d cannot be mapped at %#x", size, handle, addr)
		}
		c.mapLocked(mapping{s, p, false})
		return nil
	})
}

func (c *Card) setAccess(addr device.Addr, size int64) error {
	return c.do(SetAccess, func() error {
		mappings := c.meetingLocked(spanAt(addr, size))
		for i := range mappings {
			mappings[i].open = true
		}
		c.physicalLocked(spanAt(addr, size))
		return nil
	})
}

func (c *Card) unmap(addr device.Addr, size int64) error {
	return c.do(Unmap, func() error { return c.unmapLocked(spanAt(addr, size)) })
}
