// Package sluice finds and opens the devices whose memory package memory
// manages. It is the only package that knows every backend; a program that
// needs just one may import that backend instead.
package sluice

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/sluice/sluice/cuda"
	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/host"
)

// Backend is what [List] found of one kind of device.
type Backend struct {
	Name    string
	Devices []device.Info
	Err     error // why Devices is empty or incomplete
}

// accelerator is a backend whose cards are numbered.
type accelerator struct {
	name string
	list func() ([]device.Info, error)
	open func(index int) (device.Device, error)
}

// accelerators is in the order that "auto" prefers.
var accelerators = []accelerator{{"cuda", cuda.List, cuda.Open}}

// List describes every backend, accelerators first and the host last. It loads
// their drivers, but creates no context and takes no device memory.
func List() []Backend {
	var found []Backend
	for _, a := range accelerators {
		devices, err := a.list()
		found = append(found, Backend{Name: a.name, Devices: devices, Err: err})
	}
	cpu, err := host.Open()
	if err != nil {
		return append(found, Backend{Name: "host", Err: err})
	}
	return append(found, Backend{Name: "host", Devices: []device.Info{cpu.Info()}, Err: cpu.Close()})
}

// Open opens the device that spec names:
//
//	cuda:N  the NVIDIA card with that number
//	cuda    the same as cuda:0
//	host    the machine's own memory
//	auto    the first accelerator, and never the host
//
// A malformed spec matches [device.ErrInvalid], and an unknown backend or an
// absent card [device.ErrUnavailable]. A spec may be opened more than once:
// the Devices are the same card, and each is closed on its own.
func Open(spec string) (device.Device, error) {
	switch spec {
	case "host":
		return host.Open()
	case "auto":
		return openFirst(accelerators)
	}
	name, index, err := parse(spec)
	if err != nil {
		return nil, fmt.Errorf("sluice: open %q: %w: %w; use %s", spec, device.ErrInvalid, err, forms())
	}
	for _, a := range accelerators {
		if a.name == name {
			return a.open(index)
		}
	}
	return nil, fmt.Errorf("sluice: open %q: %w: no backend is called %q; use %s", spec, device.ErrUnavailable, name, forms())
}

func openFirst(among []accelerator) (device.Device, error) {
	var causes []error
	for _, a := range among {
		dev, err := a.open(0)
		if err == nil {
			return dev, nil
		}
		causes = append(causes, err)
	}
	return nil, fmt.Errorf("sluice: open \"auto\": %w: no accelerator could be opened (ask for \"host\" to use the CPU):\n%w",
		device.ErrUnavailable, errors.Join(causes...))
}

// parse splits an accelerator's spec into its backend and card number.
func parse(spec string) (name string, index int, err error) {
	name, number, numbered := strings.Cut(spec, ":")
	switch {
	case name == "":
		return "", 0, errors.New("no backend is named")
	case strings.ContainsFunc(name, func(r rune) bool { return r <= ' ' }):
		return "", 0, errors.New("the backend's name contains white space")
	case !numbered:
		return name, 0, nil
	case name == "host" || name == "auto":
		return "", 0, fmt.Errorf("%s takes no card number", name)
	}
	n, err := strconv.ParseUint(number, 10, 31)
	if err != nil {
		return "", 0, fmt.Errorf("%q is not a card number", number)
	}
	return name, int(n), nil
}

// forms lists the specs that Open understands.
func forms() string {
	var b strings.Builder
	for _, a := range accelerators {
		b.WriteString(a.name + ":N, ")
	}
	return b.String() + "host or auto"
}
