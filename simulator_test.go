//go:build fake && cgo

package sluice

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/fake"
)

func TestConformanceSimulator(t *testing.T) {
	const memory = 100 << 20
	for name, cfg := range map[string]fake.Config{
		"default":           {Memory: memory, Seed: 1},
		"blocking free":     {Memory: memory, Seed: 2, BlockingFree: true},
		"no virtual memory": {Memory: memory, Seed: 3, NoVirtualMemory: true},
	} {
		t.Run(name, func(t *testing.T) { conform(t, fake.New(t, cfg).Spec()) })
	}
	t.Run("two cards", func(t *testing.T) {
		cfg := fake.Config{Memory: memory, Seed: 4}
		conform(t, fake.New(t, cfg).Spec(), fake.New(t, cfg).Spec())
	})
}

func TestSimulatedCardsSaySo(t *testing.T) {
	cards := List()[0].Devices
	assert.Len(t, cards, 2)
	for _, card := range cards {
		assert.True(t, card.Simulated)
	}
	_, err := Open("cuda:2147483647")
	assert.ErrorIs(t, err, device.ErrUnavailable)
	assert.ErrorContains(t, err, "found cuda:0, cuda:1")
}
