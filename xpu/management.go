package xpu

// #include "calls.h"
import "C"

import (
	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/internal/backend"
)

// managementFiles are the names of XPUML, the vendor's management library.
var managementFiles = []string{"libxpuml.so.1", "libxpuml.so"}

// managementStatuses are XPUML's codes for a failed query of one card.
var managementStatuses = map[int]backend.Status{
	1:   {Name: "XPUML_ERROR_UNINITIALIZED", Kind: device.ErrUnavailable, Meaning: "other code has shut XPUML down"},
	2:   {Name: "XPUML_ERROR_INVALID_ARGUMENT", Kind: device.ErrInvalid, Meaning: "XPUML refused an argument"},
	3:   {Name: "XPUML_ERROR_NOT_SUPPORTED", Kind: device.ErrUnsupported, Meaning: "the card or driver cannot do this"},
	4:   {Name: "XPUML_ERROR_NO_PERMISSION", Kind: device.ErrUnavailable, Meaning: "this user may not ask about the card"},
	15:  {Name: "XPUML_ERROR_XPU_IS_LOST", Kind: device.ErrDeviceLost, Meaning: "the card has fallen off the bus"},
	999: {Name: "XPUML_ERROR_UNKNOWN", Meaning: "XPUML failed and does not say why"},
}

// findManagement takes XPUML into use if it is there and answers for this card.
// The card is as usable without it, so no failure here is an error.
func (c *card) findManagement() {
	if c.info.Memory == 0 || !c.loadCompanion(managementFiles, C.SL_FIRST_MANAGEMENT, C.SL_FUNCTION_COUNT) {
		return
	}
	if !C.sl_xpu_find_managed(&c.target) {
		return
	}
	r := C.sl_xpu_memory_info(&c.target)
	c.managed = r.status == 0 && r.total > 0
}

func (c *card) memoryInfo() (free, total int64, err error) {
	if err := c.Enter(nil); err != nil {
		return 0, 0, err
	}
	r := C.sl_xpu_memory_info(&c.target)
	if r.status != 0 {
		code := int(r.status)
		return 0, 0, c.Exit(managementStatuses[code].Explain(backendName, c.info.Index, symbols[C.SL_xpumlDeviceGetMemoryInfo], code))
	}
	return int64(r.free), int64(r.total), c.Exit(nil)
}
