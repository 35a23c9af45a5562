// Package sluice gives a Go inference server one safe, tight pool of accelerator
// memory, on NVIDIA GPUs, Kunlunxin XPUs and any device with a plugin.
//
// This package finds and opens devices: [List] says what the machine has, and
// [Open] turns a name such as "cuda:0" into a device. The rest is in:
//
//   - [github.com/sluice/sluice/memory]: the pool, with its streams, buffers and scopes;
//   - [github.com/sluice/sluice/tensor]: types and shapes over buffers;
//   - [github.com/sluice/sluice/fake]: simulated devices for tests, under the build tag fake;
//   - [github.com/sluice/sluice/device]: the kinds of error, and the contract of a backend.
//
// Drivers are loaded at run time, so building needs no SDK. This package links
// every backend, which takes a C and a C++ compiler. A program that needs just
// one may import [cuda], [xpu], [customdevice] or [host] instead. With
// CGO_ENABLED=0 only the host opens, and the others say why they cannot.
package sluice

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice/sluice/cuda"
	"github.com/sluice/sluice/customdevice"
	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/host"
	"github.com/sluice/sluice/xpu"
)

// Backend is what [List] found of one kind of device.
type Backend struct {
	Name    string // "cuda", "xpu", "host", a plugin's device type or "customdevice"
	Devices []device.Info
	Err     error // why Devices is empty or incomplete
}

// accelerator is a built-in backend whose cards are numbered.
type accelerator struct {
	name string
	list func() ([]device.Info, error)
	open func(index int) (device.Device, error)
}

// accelerators is in the order that "auto" prefers. Plugins come after them.
var accelerators = []accelerator{{"cuda", cuda.List, cuda.Open}, {"xpu", xpu.List, xpu.Open}}

// forms lists the specs that Open understands.
const forms = "cuda:N, xpu:N, <plugin type>:N, host or auto"

// List describes every backend: cuda, xpu, each plugin under its device type,
// and the host. If there is no plugin, or a library failed to load, an entry
// named "customdevice" says why.
//
// List loads the drivers. On CUDA and XPU it creates no context and takes no
// device memory, but it runs init_device on every card of every plugin, which
// may do both for the life of the process.
func List() []Backend {
	var found []Backend
	for _, a := range accelerators {
		devices, err := a.list()
		found = append(found, Backend{Name: a.name, Devices: devices, Err: err})
	}
	found = append(found, listPlugins()...)
	cpu, err := host.Open()
	if err != nil {
		return append(found, Backend{Name: "host", Err: err})
	}
	return append(found, Backend{Name: "host", Devices: []device.Info{cpu.Info()}, Err: cpu.Close()})
}

// Open opens the device that spec names:
//
//	cuda:N  the NVIDIA card with that number
//	xpu:N   the Kunlunxin card with that number
//	TYPE:N  a device of the plugin with that type, from $CUSTOM_DEVICE_ROOT or [customdevice.Load]
//	cuda    the same as cuda:0, and likewise for the others
//	host    the machine's own memory
//	auto    the first accelerator in the order above, and never the host
//
// A malformed spec matches [device.ErrInvalid], and an unknown backend or an
// absent card [device.ErrUnavailable]. A spec may be opened more than once:
// the Devices are the same card, and each is closed on its own.
func Open(spec string) (device.Device, error) {
	switch spec {
	case "host":
		return host.Open()
	case "auto":
		return openFirst(accelerators, listPlugins)
	}
	name, index, err := parse(spec)
	if err != nil {
		return nil, fmt.Errorf("sluice: open %q: %w: %w; use %s", spec, device.ErrInvalid, err, forms)
	}
	for _, a := range accelerators {
		if a.name == name {
			return a.open(index)
		}
	}
	dev, err := customdevice.Open(name, index)
	if errors.Is(err, customdevice.ErrUnknownType) {
		return nil, fmt.Errorf("sluice: open %q: no backend is called %q; use %s: %w", spec, name, forms, err)
	}
	return dev, err
}

// openFirst tries card 0 of each backend, then the first other one that it lists.
// It loads the plugins only if it gets as far as them.
func openFirst(builtIn []accelerator, plugins func() []Backend) (device.Device, error) {
	var causes []error
	for _, a := range builtIn {
		dev, err := a.open(0)
		if err == nil {
			return dev, nil
		}
		causes = append(causes, err)
		// Card 0 may be absent or broken. A failure to list would only repeat that.
		cards, _ := a.list()
		if i := slices.IndexFunc(cards, func(c device.Info) bool { return c.Index != 0 }); i >= 0 {
			if dev, err = a.open(cards[i].Index); err == nil {
				return dev, nil
			}
			causes = append(causes, err)
		}
	}
	for _, p := range plugins() {
		causes = append(causes, p.Err)
		if len(p.Devices) == 0 {
			continue
		}
		dev, err := Open(p.Devices[0].Spec()) // a plugin need not count from 0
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
