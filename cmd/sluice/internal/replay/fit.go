package replay

import (
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/sluice/sluice/cmd/sluice/internal/trace"
	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/internal/addressonly"
)

// fit finds an address-only device that completes a cold pass when one with a
// page less does not. Success is not quite monotonic in capacity, so a still
// smaller device may happen to work.
func fit(ctx context.Context, tr *trace.Trace, cfg Config) (int64, error) {
	const mostPages = math.MaxInt64 / page
	// Both bounds count pages. The lower cannot even hold the live bytes.
	fails, works := addressonly.Pages(tr.PeakLive)-1, int64(0)
	step := fails/8 + 1
	for works != fails+1 {
		if fails == mostPages {
			return 0, fmt.Errorf("no device of any size completes the trace: %w", device.ErrOutOfMemory)
		}
		try := fails + (works-fails)/2
		if works == 0 {
			try, step = min(fails+step, mostPages), 2*step
		}
		trial := Config{Capacity: try * page, NoVMM: cfg.NoVMM}
		if cfg.Progress != nil {
			trial.Progress = func(p Progress) { cfg.Progress(Progress{Trying: trial.Capacity, Part: p.Part}) }
		}
		switch _, err := measure(ctx, tr, trial); {
		case err == nil:
			works = try
		case errors.Is(err, device.ErrOutOfMemory):
			fails = try
		default:
			return 0, fmt.Errorf("looking for the smallest device: %w", err)
		}
	}
	return works * page, nil
}
