// Package xpu is the backend for Kunlunxin XPUs. It loads their runtime,
// libxpurt of XRE 4 or XRE 5, at run time, so building needs no SDK and one
// binary runs with or without a card. With the build tag fake, the simulator
// stands in for the runtime.
//
// A [device.Stream] is an XPUStream, a [device.Event] an XPUEvent and a
// [device.Addr] a pointer from xpu_malloc. Two cards hand out equal addresses.
// A failed call is a [*device.Error] whose Code is the runtime's, usually negated.
//
// The backend has run only on the simulator; docs/xpu.md says what is inferred.
package xpu

import (
	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/internal/backend"
)

const backendName = "xpu"

// Open opens the card that xpu_set_device knows by index. The error matches
// [device.ErrUnavailable] if there is no runtime or no such card.
func Open(index int) (device.Device, error) {
	if err := backend.CheckIndex(backendName, index); err != nil {
		return nil, err
	}
	d, err := loadDriver(index)
	if err != nil {
		return nil, err
	}
	return d.open(index)
}

// List describes the cards without making any of them current. The error says
// why there are none, or why some are left out.
func List() ([]device.Info, error) {
	d, err := loadDriver(0)
	if err != nil {
		return nil, err
	}
	return d.list()
}
