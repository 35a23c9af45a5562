//go:build !cgo

package ort

import (
	"fmt"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/memory/hook"
)

var errNoCgo = fmt.Errorf("%w: this program was built with CGO_ENABLED=0, so it cannot load ONNX Runtime", device.ErrUnavailable)

type (
	library     struct{}
	shim        struct{}
	environment *struct{}
)

func openLibrary(string) (library, error)                    { return library{}, errNoCgo }
func (library) newShim(*Allocator, *hook.Hook) (shim, error) { return shim{}, errNoCgo }
func (shim) register() (environment, error)                  { return nil, errNoCgo }
func (shim) unregister(environment) error                    { return errNoCgo }
func (shim) overdraft() Overdraft                            { return Overdraft{} }
func (shim) pause() (resume func())                          { return func() {} }
