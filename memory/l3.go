package memory

import (
	"errors"
	"fmt"

	"github.com/sluice/sluice/device"
)

// AllocL3 is Alloc for the device's L3, a small and fast memory on the chip,
// with its own limit and figures. The buffer works wherever any other does. On
// a device that has none, the error matches [device.ErrUnsupported].
func (p *Pool) AllocL3(s *Stream, size int64) (Buffer, error) { return p.root().AllocL3(s, size) }

// AllocPreferL3 returns L3 if it can be had with no wait for queued work, on the
// host or on the device, and otherwise main memory. It works on every device.
func (p *Pool) AllocPreferL3(s *Stream, size int64) (Buffer, error) {
	return p.root().AllocPreferL3(s, size)
}

// AllocL3 is [Pool.AllocL3] for a buffer that is freed with the scope. Only
// [Config.L3Limit] bounds it.
func (sc *Scope) AllocL3(s *Stream, size int64) (Buffer, error) {
	if sc == nil || sc.pool == nil {
		return Buffer{}, errNoScope
	}
	h := sc.pool.l3
	if h == nil {
		return Buffer{}, fmt.Errorf("%s: L3: %w", sc.pool.info.Spec(), device.ErrUnsupported)
	}
	return sc.allocSlowly(h, s, size)
}

// AllocPreferL3 is [Pool.AllocPreferL3] in the scope.
func (sc *Scope) AllocPreferL3(s *Stream, size int64) (Buffer, error) {
	if sc == nil || sc.pool == nil {
		return Buffer{}, errNoScope
	}
	h := sc.pool.l3
	if h == nil || !h.accepts(s, size) {
		return sc.Alloc(s, size)
	}
	b, err := sc.allocating(s, func(t *tab) (Buffer, error) {
		m := sc.newMiss(h, s, t, size)
		m.aloof = true
		b, err := m.alloc(0)
		if errors.Is(err, device.ErrOutOfMemory) {
			err = errNoRoom // not worth a diagnosis
		}
		return b, err
	})
	if errors.Is(err, errNoRoom) {
		return sc.Alloc(s, size)
	}
	return b, err
}
