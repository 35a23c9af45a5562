package main

import (
	"cmp"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/bytesize"
)

type devicesDocument struct {
	outcome
	Backends []backendEntry `json:"backends"`
}

type backendEntry struct {
	Name    string        `json:"name"`
	Devices []deviceEntry `json:"devices"`
	Error   string        `json:"error,omitempty"`
}

type deviceEntry struct {
	Device    string `json:"device"`
	Name      string `json:"name"`
	Driver    string `json:"driver"`
	Memory    int64  `json:"memory"`
	Simulated bool   `json:"simulated"`
}

func (a *app) devicesCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "devices",
		Short: "List the devices, and say why each absent backend is absent",
		Args:  cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			backends := describe(a.list())
			if a.json {
				return a.emit(devicesDocument{outcomeOf(nil), backends})
			}
			a.printDevices(backends)
			return nil
		},
	}
}

func describe(backends []sluice.Backend) []backendEntry {
	entries := []backendEntry{}
	for _, b := range backends {
		entry := backendEntry{Name: b.Name, Devices: []deviceEntry{}, Error: outcomeOf(b.Err).Error}
		for _, d := range b.Devices {
			entry.Devices = append(entry.Devices, deviceEntry{d.Spec(), d.Name, d.Driver, d.Memory, d.Simulated})
		}
		entries = append(entries, entry)
	}
	return entries
}

func (a *app) printDevices(backends []backendEntry) {
	rows := [][]string{{"DEVICE", "NAME", "MEMORY", "DRIVER"}}
	for _, b := range backends {
		for _, d := range b.Devices {
			rows = append(rows, []string{label(d.Device, d.Simulated), d.Name, bytesize.Format(d.Memory), cmp.Or(d.Driver, "-")})
		}
	}
	a.printTable(rows)
	for _, b := range backends {
		switch reason := strings.TrimPrefix(b.Error, b.Name+": "); {
		case len(b.Devices) == 0:
			a.printf("\n%s is absent: %s\n", b.Name, cmp.Or(reason, "no devices"))
		case b.Error != "":
			a.printf("\n%s is incomplete: %s\n", b.Name, reason)
		}
	}
}
