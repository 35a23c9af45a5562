package sluice

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/device/devicetest"
)

func mustOpen(t *testing.T, spec string) device.Device {
	t.Helper()
	dev, err := Open(spec)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, dev.Close()) })
	return dev
}

// conform runs the suite on one card, or on two in turn.
func conform(t *testing.T, specs ...string) {
	opens := 0
	devicetest.Run(t, func(t *testing.T) device.Device {
		opens++
		return mustOpen(t, specs[opens%len(specs)])
	})
}

func TestConformanceHost(t *testing.T) { conform(t, "host") }

func TestMalformedSpecs(t *testing.T) {
	for spec, why := range map[string]string{
		"":                          "no backend is named",
		":0":                        "no backend is named",
		"cu da":                     "white space",
		"cuda:":                     `"" is not a card number`,
		"cuda:-1":                   `"-1" is not a card number`,
		"cuda:+1":                   `"+1" is not a card number`,
		"cuda:one":                  `"one" is not a card number`,
		"cuda:0:1":                  `"0:1" is not a card number`,
		"cuda:4294967296":           "not a card number",
		"cuda:99999999999999999999": "not a card number",
		"host:0":                    "host takes no card number",
		"auto:1":                    "auto takes no card number",
	} {
		dev, err := Open(spec)
		assert.Nil(t, dev, spec)
		assert.ErrorIs(t, err, device.ErrInvalid, spec)
		assert.NotErrorIs(t, err, device.ErrUnavailable, spec)
		assert.ErrorContains(t, err, why, spec)
		assert.ErrorContains(t, err, "cuda:N, host or auto", spec)
	}
}

func TestAbsentDevices(t *testing.T) {
	for spec, why := range map[string]string{
		"tpu:0":           `no backend is called "tpu"; use cuda:N, host or auto`,
		"CUDA":            `no backend is called "CUDA"`,
		"cuda:2147483647": "cuda",
	} {
		dev, err := Open(spec)
		assert.Nil(t, dev, spec)
		assert.ErrorIs(t, err, device.ErrUnavailable, spec)
		assert.ErrorContains(t, err, why, spec)
	}
}

func TestListAgreesWithOpen(t *testing.T) {
	backends := List()
	require.Len(t, backends, 2)
	assert.Equal(t, "cuda", backends[0].Name)
	assert.Equal(t, "host", backends[1].Name)
	assert.Len(t, backends[1].Devices, 1)
	for _, b := range backends {
		if len(b.Devices) == 0 {
			assert.ErrorIs(t, b.Err, device.ErrUnavailable)
		}
		for _, info := range b.Devices {
			assert.Equal(t, b.Name, info.Backend)
			assert.Equal(t, info, mustOpen(t, info.Spec()).Info())
		}
	}
}

func TestAutoIsNeverTheHost(t *testing.T) {
	if cuda := List()[0]; len(cuda.Devices) == 0 {
		_, err := Open("auto")
		assert.ErrorIs(t, err, device.ErrUnavailable)
		assert.ErrorContains(t, err, cuda.Err.Error())
		return
	}
	assert.Equal(t, "cuda:0", mustOpen(t, "auto").Info().Spec())
	assert.Equal(t, "cuda:0", mustOpen(t, "cuda").Info().Spec())
}

func TestAutoTriesEveryBackend(t *testing.T) {
	absent := func(why string) accelerator {
		return accelerator{open: func(int) (device.Device, error) { return nil, errors.New(why) }}
	}
	_, err := openFirst([]accelerator{absent("no liba"), absent("no libb")})
	assert.ErrorIs(t, err, device.ErrUnavailable)
	assert.ErrorContains(t, err, "no liba\nno libb")

	want := mustOpen(t, "host")
	got, err := openFirst([]accelerator{absent("no liba"), {open: func(int) (device.Device, error) { return want, nil }}})
	require.NoError(t, err)
	assert.Same(t, want, got)
}
