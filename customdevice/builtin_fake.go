//go:build cgo && fake

package customdevice

import (
	"unsafe"

	"github.com/sluice/sluice/internal/sim"
)

func builtinTypes() []string { return sim.PluginTypes() }

func builtinEntry(deviceType string) unsafe.Pointer { return sim.LookupPlugin(deviceType) }
