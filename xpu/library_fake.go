//go:build cgo && fake

package xpu

import (
	"unsafe"

	"github.com/sluice/sluice/internal/dl"
	"github.com/sluice/sluice/internal/sim"
)

const simulated = true

// openLibrary returns the runtime, of either generation, that serves a card.
func openLibrary(index int) (dl.Resolver, error) {
	return func(symbol string) unsafe.Pointer { return sim.LookupXPU(index, symbol) }, nil
}

// openBeside returns the simulator again, since it is the runtime's companions too.
func openBeside(runtime dl.Resolver, _ []string) dl.Resolver { return runtime }
