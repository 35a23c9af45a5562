package backend

import (
	"fmt"

	"github.com/sluice/sluice/device"
)

// Invalid reports an argument that the operation op refuses.
func (g *Guard) Invalid(op, why string) error {
	return fmt.Errorf("%s: %s: %w: %s", g.spec, op, device.ErrInvalid, why)
}

// CheckSize refuses a size below one.
func (g *Guard) CheckSize(op string, size int64) error {
	if size < 1 {
		return g.Invalid(op, fmt.Sprintf("size %d is not positive", size))
	}
	return nil
}

// maxSize is beyond any address space. A larger request is refused here, since
// a driver's rounding of it could overflow.
const maxSize = 1 << 57

// CheckRequest judges the size of something to be made.
func (g *Guard) CheckRequest(op string, size int64) error {
	if size > maxSize {
		return fmt.Errorf("%s: %s: %w: %d bytes are more than can be addressed", g.spec, op, device.ErrOutOfMemory, size)
	}
	return g.CheckSize(op, size)
}

// CheckFree judges an allocation to be returned. Drivers accept a null address.
func (g *Guard) CheckFree(op string, addr device.Addr, size int64) error {
	if addr == 0 {
		return g.Invalid(op, "the address is null")
	}
	return g.CheckSize(op, size)
}

// CheckApart refuses overlapping ranges, which a driver would garble in silence.
func (g *Guard) CheckApart(op string, dst, src device.Addr, size int64) error {
	if max(dst, src)-min(dst, src) < device.Addr(size) {
		return g.Invalid(op, fmt.Sprintf("%d bytes at %#x and at %#x overlap", size, dst, src))
	}
	return nil
}

// CheckTwoCards refuses a peer copy within one card.
func (g *Guard) CheckTwoCards(op string, dst, src device.PeerAddr, size int64) error {
	if dst.Index == src.Index && size > 0 {
		return g.Invalid(op, "both addresses are on one card")
	}
	return nil
}

// CheckEvent refuses the null event, for a driver that never makes one.
func (g *Guard) CheckEvent(op string, e device.Event) error {
	if e == 0 {
		return g.Invalid(op, "the event is null")
	}
	return nil
}

// Null reports a driver that claims to have made something, and gave nothing.
func (g *Guard) Null(op string) error {
	return fmt.Errorf("%s: %s: the driver reported success but returned null", g.spec, op)
}
