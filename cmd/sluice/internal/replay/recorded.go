package replay

import (
	"fmt"

	"github.com/sluice/sluice/cmd/sluice/internal/trace"
	"github.com/sluice/sluice/internal/bytesize"
)

// Recorded is what PyTorch reserved in the recorded run, to hold against the first pass.
type Recorded struct {
	PeakReserved int64    `json:"peak_reserved"`
	Comparable   bool     `json:"comparable"`
	Caveats      []string `json:"caveats"` // why it is not
}

// compare adds to the recording's caveats those that come from the replay.
func compare(recorded *trace.Recorded, cfg Config, passes []Pass) *Recorded {
	if recorded == nil {
		return nil
	}
	caveats := append([]string{}, recorded.Caveats...)
	switch {
	case len(passes) == 0:
		caveats = append(caveats, "The replay did not reach the end of the recording.")
	case cfg.Capacity > 0 && cfg.Capacity < recorded.PeakReserved:
		caveats = append(caveats, fmt.Sprintf("The replay was held to %s. PyTorch had more room, and might have done with less too.",
			bytesize.Format(cfg.Capacity)))
	}
	if cfg.Verify {
		caveats = append(caveats, "Verifying keeps freed memory busy for a while, so the replay may reserve more.")
	}
	return &Recorded{PeakReserved: recorded.PeakReserved, Comparable: len(caveats) == 0, Caveats: caveats}
}
