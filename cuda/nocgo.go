//go:build !cgo

package cuda

import (
	"fmt"

	"github.com/sluice/sluice/device"
)

var errNoCgo = fmt.Errorf("%s: %w: this program was built with CGO_ENABLED=0, so it cannot load libcuda.so.1 or the simulator",
	backendName, device.ErrUnavailable)

type driver struct{}

func loadDriver() (driver, error)              { return driver{}, errNoCgo }
func (driver) open(int) (device.Device, error) { return nil, errNoCgo }
func (driver) list() ([]device.Info, error)    { return nil, errNoCgo }

// Module is compiled code on one card. Without cgo there is none.
type Module struct{ _ [0]func() } // not comparable, as with cgo

// Kernel is an entry point of a [Module].
type Kernel struct{ _ [0]func() }

// LoadModule needs cgo, and fails with [device.ErrUnavailable].
func LoadModule(dev device.Device, image []byte) (*Module, error) { return nil, errNoCgo }

// Kernel needs cgo, and fails with [device.ErrUnavailable].
func (m *Module) Kernel(name string) (*Kernel, error) { return nil, errNoCgo }

// Close does nothing.
func (m *Module) Close() error { return nil }

// Launch needs cgo, and fails with [device.ErrUnavailable].
func (k *Kernel) Launch(s device.Stream, config LaunchConfig, args ...Arg) error { return errNoCgo }
