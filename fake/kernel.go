//go:build fake && cgo

package fake

import (
	"fmt"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/internal/sim"
)

// Range is device or pinned memory that a [Kernel] uses.
type Range struct{ r sim.Range }

// Read is a range that a kernel only reads.
func Read(addr device.Addr, size int64) Range { return Range{sim.Range{Addr: addr, Size: size}} }

// Write is a range that a kernel writes, and may read too.
func Write(addr device.Addr, size int64) Range {
	return Range{sim.Range{Addr: addr, Size: size, Write: true}}
}

// Kernel queues fn on a stream of any simulated device. Like a real launch, it
// needs that device to be current on the thread, as it is inside the pool's
// Launch or after [device.Device.Bind]. The null stream is that of the device
// that the thread bound last.
//
// fn runs later, on a goroutine of its own; mem[i] is the memory of ranges[i]
// until it returns. It may block, which holds up its stream and nothing else.
// With a nil fn the ranges are judged but not touched. On a synchronous
// plugin, Kernel returns only once fn has.
func Kernel(h device.Stream, fn func(mem [][]byte), ranges ...Range) error {
	for i, r := range ranges {
		if r.r.Size < 0 {
			return fmt.Errorf("fake: kernel range %d has size %d: %w", i, r.r.Size, device.ErrInvalid)
		}
	}
	return sim.Launch(h, fn, rawRanges(ranges))
}

func rawRanges(ranges []Range) []sim.Range {
	raw := make([]sim.Range, len(ranges))
	for i, r := range ranges {
		raw[i] = r.r
	}
	return raw
}
