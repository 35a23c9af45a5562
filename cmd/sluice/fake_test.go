//go:build fake && cgo

package main

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/smoke"
)

func fakeApp() *app {
	a := testApp()
	earlier := len(violations()) // they last as long as the process
	a.list, a.violations = sluice.List, func() []string { return violations()[earlier:] }
	return a
}

func TestSmokeChecksEverySimulatedCard(t *testing.T) {
	code, stdout, stderr := execute(fakeApp(), "smoke", "--max-bytes", "8m", "--json")
	require.Zero(t, code, stderr)
	doc := decode[smokeDocument](t, stdout)
	assert.True(t, doc.OK)
	var specs []string
	for _, d := range doc.Devices {
		specs = append(specs, d.Device)
		assert.True(t, d.Simulated)
		for _, c := range d.Checks {
			assert.Equal(t, smoke.Pass, c.Status, c.Name)
		}
	}
	assert.Equal(t, []string{"cuda:0", "cuda:1"}, specs)
}

func TestSimulatedResultsSaySo(t *testing.T) {
	for _, args := range [][]string{
		{"devices"},
		{"smoke", "--device", "auto", "--max-bytes", "8m"},
		{"replay", "-", "--device", "cuda:0", "--verify"},
	} {
		code, stdout, stderr := execute(fakeApp(), args...)
		assert.Zero(t, code, stderr)
		assert.Contains(t, stdout, "cuda:0 (simulated)")
	}
}

// The race is made on the raw device; the next command must bring it up.
func TestRaceOnADefaultDeviceFailsTheRun(t *testing.T) {
	a := fakeApp()
	dev, err := sluice.Open("cuda:0")
	require.NoError(t, err)
	addr, err := dev.Alloc(512)
	require.NoError(t, err)
	first, err := dev.NewStream(0)
	require.NoError(t, err)
	second, err := dev.NewStream(0)
	require.NoError(t, err)
	fill := dev.Capabilities().Fill
	require.NoError(t, errors.Join(
		fill(first, addr, 1, 512), fill(second, addr, 2, 512),
		dev.WaitStream(first), dev.WaitStream(second), dev.DestroyStream(first), dev.DestroyStream(second),
		dev.Free(addr, 512), dev.Close()))

	code, _, stderr := execute(a, "replay", "-", "--device", "cuda:0")
	assert.Equal(t, exitFailed, code)
	assert.Contains(t, stderr, "race")
}
