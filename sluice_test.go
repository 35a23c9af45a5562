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
		assert.ErrorContains(t, err, "cuda:N, xpu:N, <plugin type>:N, host or auto", spec)
	}
}

func TestAbsentDevices(t *testing.T) {
	for spec, why := range map[string]string{
		"tpu:0":           `no backend is called "tpu"; use cuda:N, xpu:N, <plugin type>:N, host or auto`,
		"CUDA":            `no backend is called "CUDA"`,
		"cuda:2147483647": "cuda",
		"xpu:2147483647":  "xpu",
	} {
		dev, err := Open(spec)
		assert.Nil(t, dev, spec)
		assert.ErrorIs(t, err, device.ErrUnavailable, spec)
		assert.ErrorContains(t, err, why, spec)
	}
}

func TestListAgreesWithOpen(t *testing.T) {
	backends := List()
	require.GreaterOrEqual(t, len(backends), 4)
	assert.Equal(t, "cuda", backends[0].Name)
	assert.Equal(t, "xpu", backends[1].Name)
	last := backends[len(backends)-1]
	assert.Equal(t, "host", last.Name)
	assert.Len(t, last.Devices, 1)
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
	backends := List()
	accelerators := backends[:len(backends)-1]
	for _, b := range accelerators {
		if len(b.Devices) > 0 {
			assert.Equal(t, b.Devices[0], mustOpen(t, "auto").Info())
			return
		}
	}
	_, err := Open("auto")
	assert.ErrorIs(t, err, device.ErrUnavailable)
	for _, b := range accelerators {
		assert.ErrorContains(t, err, b.Err.Error())
	}
}

func TestAutoTriesEveryBackend(t *testing.T) {
	absent := func(why string) accelerator {
		return accelerator{
			list: func() ([]device.Info, error) { return nil, errors.New(why) },
			open: func(int) (device.Device, error) { return nil, errors.New(why) },
		}
	}
	plugins := []Backend{{Err: errors.New("bad libc")}, {Devices: []device.Info{{Backend: "gone", Index: 7}}}}
	_, err := openFirst([]accelerator{absent("no liba"), absent("no libb")}, func() []Backend { return plugins })
	assert.ErrorIs(t, err, device.ErrUnavailable)
	assert.ErrorContains(t, err, "no liba\nno libb\nbad libc\n"+`sluice: open "gone:7"`)

	want := mustOpen(t, "host")
	got, err := openFirst([]accelerator{absent("no liba"), {open: func(int) (device.Device, error) { return want, nil }}},
		func() []Backend { t.Error("the plugins were loaded for nothing"); return nil })
	require.NoError(t, err)
	assert.Same(t, want, got)

	fromTwo := accelerator{
		list: func() ([]device.Info, error) { return []device.Info{{Index: 2}, {Index: 3}}, nil },
		open: func(index int) (device.Device, error) {
			if index != 2 {
				return nil, device.ErrUnavailable
			}
			return want, nil
		},
	}
	got, err = openFirst([]accelerator{fromTwo}, func() []Backend { return nil })
	require.NoError(t, err)
	assert.Same(t, want, got)

	got, err = openFirst(nil, func() []Backend { return append(plugins, Backend{Devices: []device.Info{want.Info()}}) })
	require.NoError(t, err)
	assert.Equal(t, want.Info(), got.Info())
	assert.NoError(t, got.Close())
}
