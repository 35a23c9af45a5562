package smoke

import (
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/internal/bytesize"
	"github.com/sluice/sluice/internal/meter"
)

// reshape makes the host behave as shape says, and returns what it takes.
func reshape(d *rigged, shape device.Info) *meter.Device {
	below := meter.New(d.Device, 1)
	d.caps.Virtual = nil
	d.info.Alignment, d.info.Unaligned = max(shape.Alignment, 64), shape.Unaligned
	d.info.Padding, d.info.MaxAlloc = shape.Padding, shape.MaxAlloc
	// The host's pages are aligned, so each allocation starts a little way in.
	var shift int64
	if shape.Unaligned {
		shift = 16
	}
	d.alloc = func(n int64) (device.Addr, error) {
		if shape.MaxAlloc > 0 && n > shape.MaxAlloc {
			return 0, device.ErrOutOfMemory
		}
		a, err := below.Alloc(n + shift)
		return a + device.Addr(shift), err
	}
	d.free = func(a device.Addr, n int64) error { return below.Free(a-device.Addr(shift), n+shift) }
	return below
}

func TestAwkwardDevicesPassWithinMaxBytes(t *testing.T) {
	const kib, mib = 1 << 10, bytesize.MiB
	for _, c := range []struct {
		maxBytes int64
		shape    device.Info
	}{
		{MinBytes, device.Info{Alignment: 512, Unaligned: true, Padding: 32}},
		{MinBytes, device.Info{Alignment: 64 * kib, Unaligned: true, Padding: 100, MaxAlloc: 256 * kib}},
		{MinBytes, device.Info{MaxAlloc: 32 * kib}},
		{MinBytes, device.Info{Padding: 32}},
		{MinBytes, device.Info{MaxAlloc: 1500000}},
		{128 * mib, device.Info{Alignment: 2 * mib, Unaligned: true}},
		{80 * mib, device.Info{Padding: 2 * mib}},
	} {
		t.Run(fmt.Sprintf("%d %t %d %d", c.shape.Alignment, c.shape.Unaligned, c.shape.Padding, c.shape.MaxAlloc), func(t *testing.T) {
			if testing.Short() && c.shape.Padding != 100 {
				t.Skip("one awkward device stands for all")
			}
			t.Parallel()
			var below *meter.Device
			cfg := riggedConfig("host", func(d *rigged) { below = reshape(d, c.shape) })
			cfg.MaxBytes = c.maxBytes
			_, err := Run(t.Context(), cfg)
			require.NoError(t, err)
			const shifts = 4 * kib
			assert.LessOrEqual(t, below.Read().PeakReserved, c.maxBytes+shifts)
			assert.Zero(t, below.Read().Reserved)
		})
	}
}

func TestDevicesTooAwkwardToCheckSayWhy(t *testing.T) {
	for want, shape := range map[string]device.Info{
		"need 32 MiB but may use only 8 MiB, as --max-bytes says": {Alignment: bytesize.MiB},
		"allocates at most 4096 bytes":                            {MaxAlloc: 4096},
	} {
		_, err := Run(t.Context(), riggedConfig("host", func(d *rigged) { reshape(d, shape) }))
		assert.ErrorContains(t, err, want)
	}
}

func TestUnknownCapacityIsNeverExceeded(t *testing.T) {
	tg := open(t, riggedConfig("host", func(d *rigged) {
		d.info.Memory, d.caps.MemoryInfo = 0, nil
		d.alloc = func(n int64) (device.Addr, error) {
			if n > MinBytes {
				return 0, errors.New("a plugin would have exited")
			}
			return d.Device.Alloc(n)
		}
	}))
	assert.Contains(t, tg.describe(), "unknown capacity; using up to 8 MiB")
	detail, err := tg.outOfMemory(t.Context())
	require.NoError(t, err)
	assert.Contains(t, detail, "skipped a request beyond the device's capacity")
}

func TestL3(t *testing.T) {
	for want, rig := range map[string]func(*rigged){
		"4 buffers of 64 KiB in an L3 of 1 MiB": func(*rigged) {},
		"the check needs 256 KiB of L3":         func(d *rigged) { d.caps.L3.Size = 4096 },
		"L3 is taken": func(d *rigged) {
			d.caps.L3.Alloc = func(int64) (device.Addr, error) { return 0, device.ErrOutOfMemory }
		},
		"allocation: device lost": func(d *rigged) {
			d.caps.L3.Alloc = func(int64) (device.Addr, error) { return 0, device.ErrDeviceLost }
		},
		"trim: L3 is stuck": func(d *rigged) {
			refusal := errors.New("L3 is stuck")
			d.caps.L3.Free = func(a device.Addr, n int64) (err error) {
				if err, refusal = refusal, nil; err != nil {
					return err
				}
				return d.Device.Free(a, n)
			}
		},
		"after a copy out of L3": func(d *rigged) { d.copy = func(_, _ device.Addr, _ int64) error { return nil } },
	} {
		detail, err := open(t, riggedConfig("host", func(d *rigged) {
			d.caps.Async = nil
			d.caps.L3 = &device.L3Memory{Size: bytesize.MiB, Alloc: d.Device.Alloc, Free: d.Device.Free}
			rig(d)
		})).l3(t.Context())
		if err != nil {
			detail = err.Error()
		}
		assert.Contains(t, detail, want)
	}
}
