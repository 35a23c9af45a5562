package memory

import (
	"github.com/sluice/sluice/internal/backing"
	"github.com/sluice/sluice/internal/place"
)

// Charge returns how much of a request's bytes to allow for a buffer of size: that
// with the device's padding and alignment. The sum over its buffers is enough for a
// request that frees in one of the orders that docs/serving.md lists.
func (p *Pool) Charge(size int64) int64 {
	if size <= 0 || !p.made() {
		return 0
	}
	return p.device.heap.Supply.BlockSize(min(size, backing.NoLimit))
}

// ChargeGrowable is Charge for a growable buffer with the given maximum.
func (p *Pool) ChargeGrowable(maximum int64) int64 {
	charge := p.Charge(maximum)
	if granule := p.Granule(); granule > 0 && maximum > granule {
		// It takes whole granules, and so may strand part of another.
		return place.RoundUp(charge, granule) + granule
	}
	return charge
}
