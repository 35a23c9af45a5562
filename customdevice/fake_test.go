//go:build cgo && fake

package customdevice_test

import (
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/customdevice"
	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/device/devicetest"
	"github.com/sluice/sluice/fake"
)

func openSimulated(t *testing.T, sim *fake.Sim) device.Device {
	t.Helper()
	deviceType, number, _ := strings.Cut(sim.Spec(), ":")
	index, err := strconv.Atoi(number)
	require.NoError(t, err)
	dev, err := customdevice.Open(deviceType, index)
	require.NoError(t, err)
	return dev
}

func TestBuiltInPluginsExistBesideLoadedOnes(t *testing.T) {
	assert.False(t, load(t, "layout_b").open(0).Info().Simulated)
	private := openSimulated(t, fake.New(t, fake.Config{Face: fake.Plugin, NoEventQuery: true}))
	assert.True(t, private.Info().Simulated)
	assert.Nil(t, private.Capabilities().QueryEvent)
	require.NoError(t, private.Close())

	plugins, err := customdevice.Plugins()
	require.NoError(t, err)
	assert.Subset(t, types(plugins), []string{"fake", "layout_b"})
	assert.NotContains(t, types(plugins), private.Info().Backend)

	_, err = customdevice.Load(build(t, "like_simulator"))
	assert.ErrorContains(t, err, `"fake" is taken by the simulator`)
}

func TestConformanceOnTheSimulator(t *testing.T) {
	sim := fake.New(t, fake.Config{Face: fake.Plugin, Memory: 256 * mib})
	devicetest.Run(t, func(t *testing.T) device.Device { return openSimulated(t, sim) })
}

func TestNullStreamOnlyWhereThePluginHasOne(t *testing.T) {
	open := func(cfg fake.Config) device.Device {
		cfg.Face = fake.Plugin
		dev := openSimulated(t, fake.New(t, cfg))
		t.Cleanup(func() { assert.NoError(t, dev.Close()) })
		return dev
	}
	err := open(fake.Config{}).Capabilities().CheckStream(0)
	assert.ErrorIs(t, err, device.ErrInvalid)
	assert.ErrorContains(t, err, "no null stream")
	assert.NoError(t, open(fake.Config{Synchronous: true}).Capabilities().CheckStream(0))

	minimal := open(fake.Config{Minimal: true})
	assert.Nil(t, minimal.Capabilities().CheckStream)
	assert.NoError(t, minimal.WaitStream(0))
}
