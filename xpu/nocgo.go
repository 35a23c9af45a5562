//go:build !cgo

package xpu

import (
	"fmt"

	"github.com/sluice/sluice/device"
)

var errNoCgo = fmt.Errorf("%s: %w: this program was built with CGO_ENABLED=0, so it cannot load libxpurt or the simulator",
	backendName, device.ErrUnavailable)

type driver struct{}

func loadDriver(int) (driver, error)           { return driver{}, errNoCgo }
func (driver) open(int) (device.Device, error) { return nil, errNoCgo }
func (driver) list() ([]device.Info, error)    { return nil, errNoCgo }
