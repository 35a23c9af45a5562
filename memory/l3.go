package memory

import (
	"errors"
	"fmt"

	"github.com/sluice/sluice/device"
)

// AllocL3 is Alloc for the device's L3, a small and fast memory on the chip,
// with its own limit and figures. The buffer works wherever any other does. On
// a device that has none, the error matches [device.ErrUnsupported].
func (p *Pool) AllocL3(s *Stream, size int64) (Buffer, error) {
	h := p.l3
	if h == nil {
		return Buffer{}, fmt.Errorf("%s: L3: %w", p.info.Spec(), device.ErrUnsupported)
	}
	if !h.accepts(s, size) {
		return Buffer{}, h.refuse(s, size)
	}
	return h.allocOpen(s, size)
}

// AllocPreferL3 returns L3 if it can be had with no wait for queued work, on the
// host or on the device, and otherwise main memory. It works on every device.
func (p *Pool) AllocPreferL3(s *Stream, size int64) (Buffer, error) {
	if h := p.l3; h != nil && h.accepts(s, size) {
		if _, err := s.enter(); err != nil {
			return Buffer{}, err
		}
		defer s.exit()
		m := h.newMiss(s, size)
		m.aloof = true
		if b, err := m.issue(m.serve(0)); !errors.Is(err, device.ErrOutOfMemory) {
			return b, err
		}
	}
	return p.Alloc(s, size)
}

// InL3 reports whether the buffer is live and lies in L3.
func (b Buffer) InL3() bool {
	if b.record == nil {
		return false
	}
	b.record.stream.cache.mu.Lock()
	defer b.record.stream.cache.mu.Unlock()
	return b.checkLocked() == nil && b.record.heap.supply.kind == l3Memory
}
