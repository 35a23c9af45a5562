package backing

import (
	"cmp"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/device"
)

// A driver can keep only so many mappings, however small they are.
const (
	// assumedCeiling stays below the 520,000 mappings at which an H100 is
	// reported to refuse.
	assumedCeiling = 400_000
	// maxIdleMappings takes about a second to unmap, at published prices.
	maxIdleMappings = 32 << 10
	// ceilingLife is how long Promise goes by the count at which the driver refused.
	// It may have lacked memory for page tables, which passes.
	ceilingLife = time.Minute
)

type mappingBudget struct {
	now atomic.Int64
	// promised is how many others must leave free, however many of them are already made.
	promised atomic.Int64
	refused  atomic.Pointer[observedCeiling]
}

// observedCeiling is how many mappings there were when the driver refused more.
type observedCeiling struct {
	mappings int64
	at       time.Time
}

// Mappings returns how many there are now.
func (v *Virtual) Mappings() int64 { return v.budget.now.Load() }

// IdleMappings returns how many mappings may be kept for reuse.
func (v *Virtual) IdleMappings() int64 { return min(v.ceiling()/4, maxIdleMappings) }

func (v *Virtual) ceiling() int64 { return int64(cmp.Or(v.vm.MaxMappings, assumedCeiling)) }

// checkCeiling refuses more mappings if they would pass ceiling. That also keeps
// mapping from running ahead of the unmaps, which are made in the background.
func (v *Virtual) checkCeiling(more, ceiling int64, promised bool) error {
	taken := v.budget.now.Load()
	if !promised {
		taken += v.budget.promised.Load()
	}
	if taken+more > ceiling {
		return mappingRefusal{fmt.Errorf("%s: %w: %d mappings are made or promised, and %d more would pass the ceiling of %d",
			v.supply.Card.Info.Spec(), device.ErrOutOfMemory, taken, more, ceiling)}
	}
	return nil
}

// Promise sets a mapping aside for each of some granules that are about to be taken.
func (v *Virtual) Promise(granules int64) error {
	ceiling := v.ceiling()
	if seen := v.budget.refused.Load(); seen != nil && time.Since(seen.at) < ceilingLife {
		ceiling = min(ceiling, seen.mappings)
	}
	v.budget.promised.Add(granules)
	// To take a granule may itself need two mappings: one at home, and one in a view.
	err := v.checkCeiling(2*granules, ceiling, false)
	if err != nil {
		v.Unpromise(granules)
	}
	return err
}

// Unpromise undoes Promise.
func (v *Virtual) Unpromise(granules int64) { v.budget.promised.Add(-granules) }

type mappingRefusal struct{ error }

func (r mappingRefusal) Unwrap() error { return r.error }

// IsMappingRefusal reports a failure that free memory would not cure. The driver has run
// out of addresses or mappings, or turns out not to support virtual memory.
func IsMappingRefusal(err error) bool { return errors.As(err, new(mappingRefusal)) }

// classify is for the result of a call that reserves, maps or sets access.
func (v *Virtual) classify(err error) error {
	if errors.Is(err, device.ErrOutOfMemory) {
		return mappingRefusal{err}
	}
	return v.noteUnsupported(err)
}

// noteCeiling is classify for a call that maps, or sets access, with the given
// number of mappings that count as not made.
func (v *Virtual) noteCeiling(err error, unfinished int) error {
	if errors.Is(err, device.ErrOutOfMemory) {
		v.budget.refused.Store(&observedCeiling{v.budget.now.Load() - int64(unfinished), time.Now()})
	}
	return v.classify(err)
}
