//go:build cgo && fake

package cuda

import (
	"github.com/sluice/sluice/internal/dl"
	"github.com/sluice/sluice/internal/sim"
)

const simulated = true

func openLibrary() (dl.Resolver, error) { return sim.LookupCUDA, nil }
