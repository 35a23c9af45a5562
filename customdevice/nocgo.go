//go:build !cgo

package customdevice

import (
	"errors"
	"fmt"

	"github.com/sluice/sluice/device"
)

var errNoCgo = errors.New("this program was built with CGO_ENABLED=0, so it cannot load plugins")

type library struct{}

func (*library) open(int) (device.Device, error) { return nil, unavailable() }
func (*library) list() ([]device.Info, error)    { return nil, unavailable() }

func load(string) (*Plugin, error)   { return nil, errNoCgo }
func lookup(string) (*Plugin, error) { return nil, nil }
func listed() ([]*Plugin, error)     { return nil, unavailable() }

func unavailable() error { return fmt.Errorf("%w: %w", device.ErrUnavailable, errNoCgo) }
