package sluice

import (
	"fmt"

	"github.com/sluice/sluice/customdevice"
	"github.com/sluice/sluice/device"
)

// pluginLoader names the entry of List for what concerns no loaded plugin.
const pluginLoader = "customdevice"

func listPlugins() []Backend {
	plugins, err := customdevice.Plugins()
	var found []Backend
	for _, p := range plugins {
		devices, err := p.List()
		found = append(found, Backend{Name: p.Type(), Devices: devices, Err: err})
	}
	if len(plugins) == 0 && err == nil {
		err = fmt.Errorf("%s: %w: no plugin is loaded; CUSTOM_DEVICE_ROOT names a directory of them", pluginLoader, device.ErrUnavailable)
	}
	if err != nil {
		found = append(found, Backend{Name: pluginLoader, Err: err})
	}
	return found
}
