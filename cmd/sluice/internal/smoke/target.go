package smoke

import (
	"cmp"
	"errors"
	"fmt"
	"math"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/internal/bytesize"
	"github.com/sluice/sluice/internal/meter"
	"github.com/sluice/sluice/internal/place"
)

const (
	// unit is the page in which the pool grows.
	unit = place.Page
	// simulatedBytes is the default where large buffers would time nothing real.
	simulatedBytes = 32 * bytesize.MiB
	// leastBlock holds the ranges of partsOf.
	leastBlock = 32 << 10
	// mostBuffers is how many small buffers the budget must hold, on a device
	// whose padding or alignment makes even those large.
	mostBuffers = 32
)

// target is an open device under test.
type target struct {
	cfg     Config
	dev     device.Device // above meter
	meter   *meter.Device
	info    device.Info
	caps    device.Capabilities
	budget  int64 // the most device memory to hold; a multiple of unit
	largest int64 // the largest buffer that one allocation holds

	loadKernels func(device.Device) (kernels, error)
}

func openTarget(cfg Config, spec string) (*target, error) {
	dev, err := cfg.Open(spec)
	if err != nil {
		return nil, err
	}
	m := meter.New(dev, 1)
	t := &target{cfg: cfg, dev: m, meter: m, info: m.Info(), caps: m.Capabilities(), loadKernels: loadTestKernels}
	if err := errors.Join(t.setBudget(), t.setLargest()); err != nil {
		return nil, errors.Join(err, dev.Close())
	}
	return t, nil
}

func (t *target) setBudget() (err error) {
	free, known := t.info.Memory, t.info.Memory > 0
	if t.caps.MemoryInfo != nil {
		if free, _, err = t.caps.MemoryInfo(); err != nil {
			return err
		}
		known = known || free > 0
	}
	need := max(MinBytes, place.RoundUp(mostBuffers*t.footprint(1), unit))
	t.budget = cmp.Or(t.cfg.MaxBytes, DefaultMaxBytes)
	if t.cfg.MaxBytes == 0 && t.info.Simulated {
		t.budget = max(simulatedBytes, need)
	}
	why := "as --max-bytes says"
	if known && free/2 < t.budget { // half of what is free stays with the card's other users
		t.budget, why = free/2, fmt.Sprintf("with %s free on the device", bytesize.Format(free))
	}
	t.budget = t.budget / unit * unit
	if t.budget < need {
		return fmt.Errorf("%w: the checks need %s but may use only %s, %s",
			device.ErrOutOfMemory, bytesize.Format(need), bytesize.Format(t.budget), why)
	}
	return nil
}

func (t *target) setLargest() error {
	t.largest = cmp.Or(t.info.MaxAlloc, math.MaxInt64)/t.grain()*t.grain() - t.slack() - t.info.Padding
	if t.largest < leastBlock {
		return fmt.Errorf("the checks need buffers of %s, but the device allocates at most %d bytes at once, padding and alignment included",
			bytesize.Format(leastBlock), t.info.MaxAlloc)
	}
	return nil
}

func (t *target) describe() string {
	capacity := "unknown capacity"
	if t.info.Memory > 0 {
		capacity = bytesize.Format(t.info.Memory)
	}
	return fmt.Sprintf("%s, %s; using up to %s", t.info.Name, capacity, bytesize.Format(t.budget))
}

// grain is what the pool rounds sizes to.
func (t *target) grain() int64 { return max(t.info.Alignment, place.MinAlignment) }

// slack is what the pool may add to a driver call, to align the result.
func (t *target) slack() int64 {
	if t.info.Unaligned {
		return t.grain()
	}
	return 0
}

// footprint is the most that a buffer in an allocation of its own adds to Reserved.
func (t *target) footprint(size int64) int64 {
	return place.RoundUp(size+t.info.Padding, t.grain()) + t.slack()
}

// snug returns a size near pages, a multiple of unit, that fills an allocation
// of its own. A check can then tell what fits under a limit.
func (t *target) snug(pages int64) int64 {
	size := pages - t.info.Padding
	if size < unit/2 {
		size += unit
	}
	return min(size, t.largest)
}

// share returns about 1/n of the budget, as a multiple of unit up to most.
func (t *target) share(n, most int64) int64 {
	return max(min(t.budget/n, most)/unit, 1) * unit
}

// block is the size of the buffers whose transfers are timed. Three fit.
func (t *target) block() int64 { return t.snug(t.share(8, 256*bytesize.MiB)) }
