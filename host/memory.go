package host

import (
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/device"
)

func (c *cpu) Alloc(size int64) (device.Addr, error) {
	r, err := c.alloc("Alloc", allocation, size)
	return r.addr(), err
}

func (c *cpu) Free(addr device.Addr, size int64) error {
	return c.free("Free", allocation, addr, size)
}

// allocPinned does not lock the pages, since no DMA engine reads them.
func (c *cpu) allocPinned(size int64) ([]byte, error) {
	r, err := c.alloc("Pinned.Alloc", pinned, size)
	if err != nil {
		return nil, err
	}
	return unsafe.Slice((*byte)(r.start), size), nil
}

func (c *cpu) freePinned(b []byte) error {
	addr := device.Addr(uintptr(unsafe.Pointer(unsafe.SliceData(b))))
	return c.free("Pinned.Free", pinned, addr, int64(len(b)))
}

func (c *cpu) alloc(op string, kind regionKind, size int64) (region, error) {
	if err := c.checkOpen(); err != nil {
		return region{}, err
	}
	if size < 1 {
		return region{}, invalid(op, fmt.Sprintf("size %d is not positive", size))
	}
	s := c.memory
	most := s.mostUsed()
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.checkRoomLocked(op, size, most); err != nil {
		return region{}, err
	}
	p, err := unix.MmapPtr(-1, 0, nil, uintptr(size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return region{}, systemError("mmap", err)
	}
	r := region{kind: kind, start: p, size: size, mmapStart: p, mmapSize: uintptr(size)}
	s.insertLocked(r)
	s.used += wholePages(size)
	return r, nil
}

func (c *cpu) free(op string, kind regionKind, addr device.Addr, size int64) error {
	if err := c.checkOpen(); err != nil {
		return err
	}
	s := c.memory
	s.mu.Lock()
	defer s.mu.Unlock()
	r, err := s.exactLocked(op, kind, addr, size)
	if err != nil {
		return err
	}
	if err := s.removeLocked(r); err != nil {
		return err
	}
	s.used -= wholePages(size)
	return nil
}

// memoryInfo gives as free exactly what an allocation could have.
func (c *cpu) memoryInfo() (free, total int64, err error) {
	if err := c.checkOpen(); err != nil {
		return 0, 0, err
	}
	s := c.memory
	most := s.mostUsed()
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.freeLocked(most), s.capacity, nil
}

// access calls use with the bytes of a range, unless it is empty or wrong.
// The space is locked for reading meanwhile.
func (c *cpu) access(op string, addr device.Addr, size int64, use func([]byte) error) error {
	if err := c.checkOpen(); err != nil || size == 0 {
		return err
	}
	if size < 0 {
		return invalid(op, fmt.Sprintf("size %d is negative", size))
	}
	c.memory.mu.RLock()
	defer c.memory.mu.RUnlock()
	b, err := c.memory.bytesLocked(op, addr, size)
	if err != nil {
		return err
	}
	return guarded(op, b, use)
}

func (c *cpu) Upload(dst device.Addr, src []byte) error {
	return c.access("Upload", dst, int64(len(src)), func(to []byte) error {
		copy(to, src)
		return nil
	})
}

func (c *cpu) Download(dst []byte, src device.Addr) error {
	return c.access("Download", src, int64(len(dst)), func(from []byte) error {
		copy(dst, from)
		return nil
	})
}

func (c *cpu) Copy(dst, src device.Addr, size int64) error {
	return c.access("Copy", dst, size, func(to []byte) error {
		from, err := c.memory.bytesLocked("Copy", src, size)
		if err != nil {
			return err
		}
		if max(dst, src)-min(dst, src) < device.Addr(size) {
			return invalid("Copy", fmt.Sprintf("%d bytes at %#x and at %#x overlap", size, dst, src))
		}
		copy(to, from)
		return nil
	})
}

func (c *cpu) fill(s device.Stream, dst device.Addr, value byte, size int64) error {
	if err := c.checkStream("Fill", s); err != nil {
		return err
	}
	return c.access("Fill", dst, size, func(to []byte) error {
		if r, own := c.memory.findLocked(dst, size); own && value == 0 && size >= leastSparseFill {
			r.zero(to)
			return nil
		}
		// The source of each copy is kept small enough to stay in the cache.
		const block = 32 << 10
		to[0] = value
		for n := 1; n < len(to); {
			n += copy(to[n:], to[:min(n, block)])
		}
		return nil
	})
}
