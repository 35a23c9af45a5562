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
	a := sc.pool.l3
	if a == nil {
		return Buffer{}, fmt.Errorf("%s: L3: %w", sc.pool.info.Spec(), device.ErrUnsupported)
	}
	return sc.allocSlowly(a, s, size)
}

// AllocPreferL3 is [Pool.AllocPreferL3] in the scope.
func (sc *Scope) AllocPreferL3(s *Stream, size int64) (Buffer, error) {
	if sc == nil || sc.pool == nil {
		return Buffer{}, errNoScope
	}
	a := sc.pool.l3
	if a == nil || !sc.pool.accepts(a, s, size) {
		return sc.Alloc(s, size)
	}
	b, err := sc.allocating(a, s, size, func(al *allocation) (Buffer, error) {
		al.need.NoFollow, al.need.Patience = true, 0
		return al.plain()
	})
	if errors.Is(err, device.ErrOutOfMemory) {
		return sc.Alloc(s, size)
	}
	return b, sc.failed(a, err)
}
