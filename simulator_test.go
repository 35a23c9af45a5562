//go:build fake && cgo

package sluice

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/fake"
)

func TestConformanceOfEverySimulatedDriver(t *testing.T) {
	for name, cfg := range map[string]fake.Config{
		"cuda":                       {Seed: 1},
		"cuda, blocking free":        {Seed: 2, BlockingFree: true},
		"cuda, no virtual memory":    {Seed: 3, NoVirtualMemory: true},
		"xre 4":                      {Seed: 4, Face: fake.XPU4},
		"xre 5":                      {Seed: 5, Face: fake.XPU5},
		"plugin":                     {Seed: 6, Face: fake.Plugin},
		"plugin, no event query":     {Seed: 7, Face: fake.Plugin, NoEventQuery: true},
		"plugin, no async copy":      {Seed: 8, Face: fake.Plugin, NoAsyncCopy: true},
		"plugin, no stream wait":     {Seed: 9, Face: fake.Plugin, NoStreamWait: true},
		"plugin, none of the three":  {Seed: 10, Face: fake.Plugin, NoEventQuery: true, NoAsyncCopy: true, NoStreamWait: true},
		"plugin, minimal":            {Seed: 11, Face: fake.Plugin, Minimal: true},
		"plugin, synchronous":        {Seed: 12, Face: fake.Plugin, Synchronous: true},
		"plugin, misaligned":         {Seed: 13, Face: fake.Plugin, Misaligned: true},
		"plugin, aligned and padded": {Seed: 14, Face: fake.Plugin, Alignment: 8192, Padding: 1000},
	} {
		cfg.Memory = 100 << 20
		t.Run(name, func(t *testing.T) {
			if testing.Short() && name != "plugin, minimal" {
				t.Skip("the sanitizers see every face in the test of two cards")
			}
			t.Parallel()
			conform(t, fake.New(t, cfg).Spec())
		})
	}
}

func TestConformanceOfTwoSimulatedCards(t *testing.T) {
	for _, face := range []fake.Face{fake.CUDA, fake.XPU4, fake.XPU5, fake.Plugin} {
		t.Run(face.String(), func(t *testing.T) {
			t.Parallel()
			cfg := fake.Config{Face: face, Memory: 100 << 20, Seed: 15}
			conform(t, fake.New(t, cfg).Spec(), fake.New(t, cfg).Spec())
		})
	}
}

func TestSimulatedCardsSaySo(t *testing.T) {
	var specs []string
	for _, b := range List() {
		for _, card := range b.Devices {
			if card.Simulated {
				specs = append(specs, card.Spec())
			}
		}
	}
	assert.Equal(t, []string{"cuda:0", "cuda:1", "xpu:0", "xpu:1", "fake:0"}, specs)

	for name, found := range map[string]string{"cuda": "cuda:0, cuda:1", "xpu": "xpu:0, xpu:1", "fake": "fake:0"} {
		assert.Equal(t, name+":0", mustOpen(t, name).Info().Spec())
		_, err := Open(name + ":2147483647")
		assert.ErrorIs(t, err, device.ErrUnavailable)
		assert.ErrorContains(t, err, "found "+found)
	}
}
