package smoke

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/sluice/sluice/device"
)

// addQueuedCopies makes the pool take the paths that it takes on a card.
func addQueuedCopies(d *rigged) {
	dev := d.Device
	d.caps.Async = &device.AsyncCopy{
		Upload:   func(_ device.Stream, dst device.Addr, src []byte) error { return dev.Upload(dst, src) },
		Download: func(_ device.Stream, dst []byte, src device.Addr) error { return dev.Download(dst, src) },
		Copy:     func(_ device.Stream, dst, src device.Addr, n int64) error { return dev.Copy(dst, src, n) },
	}
}

func TestChecksFailOnBrokenDevices(t *testing.T) {
	for _, c := range []struct {
		fault string
		check func(*target, context.Context) (string, error)
		want  string
		rig   func(d *rigged)
	}{
		{"uploads drop an odd last byte", (*target).roundTrip, "partial upload", func(d *rigged) {
			upload := d.caps.Async.Upload
			d.caps.Async.Upload = func(s device.Stream, a device.Addr, b []byte) error { return upload(s, a, b[:len(b)&^1]) }
		}},
		{"blocking downloads flip a bit", (*target).roundTrip, "byte 100 of", func(d *rigged) {
			d.download = func(b []byte, a device.Addr) error {
				defer func() { b[100] ^= 1 }()
				return d.Device.Download(b, a)
			}
		}},
		{"fills round up", (*target).fill, "byte 2 of", func(d *rigged) {
			fill := d.caps.Fill
			d.caps.Fill = func(s device.Stream, a device.Addr, v byte, n int64) error { return fill(s, a, v, (n+3)&^3) }
		}},
		{"copies align their source", (*target).copy, "partial copies", func(d *rigged) {
			queue := d.caps.Async.Copy
			d.caps.Async.Copy = func(s device.Stream, dst, src device.Addr, n int64) error { return queue(s, dst, src&^3, n) }
		}},
		{"blocking copies do nothing", (*target).copy, "blocking copies", func(d *rigged) {
			d.copy = func(_, _ device.Addr, _ int64) error { return nil }
		}},
		{"queued downloads do nothing", (*target).pinned, "to and from the device", func(d *rigged) {
			d.caps.Async.Download = func(device.Stream, []byte, device.Addr) error { return nil }
		}},
		{"addresses are misaligned", (*target).accounting, "aligned", func(d *rigged) {
			d.alloc = func(n int64) (device.Addr, error) {
				a, err := d.Device.Alloc(n + 8)
				return a + 8, err
			}
			d.free = func(a device.Addr, n int64) error { return d.Device.Free(a-8, n+8) }
		}},
		{"frees fail", (*target).accounting, "free refused", func(d *rigged) {
			d.free = func(a device.Addr, n int64) error {
				return errors.Join(errors.New("free refused"), d.Device.Free(a, n))
			}
		}},
		{"more is free than exists", (*target).accounting, "bytes free of", func(d *rigged) {
			d.caps.MemoryInfo = func() (int64, int64, error) { return 1 << 30, 1 << 20, nil }
		}},
		{"sizes are cut to 32 bits", (*target).outOfMemory, "granted", func(d *rigged) {
			d.alloc = func(n int64) (device.Addr, error) { return d.Device.Alloc(max(int64(uint32(n)), 1)) }
			d.free = func(a device.Addr, n int64) error { return d.Device.Free(a, max(int64(uint32(n)), 1)) }
		}},
		{"out of memory has no kind", (*target).outOfMemory, "code 2", func(d *rigged) {
			d.alloc = func(n int64) (device.Addr, error) {
				if n > d.info.Memory {
					return 0, &device.Error{Code: 2}
				}
				return d.Device.Alloc(n)
			}
		}},
		{"out of memory is sticky", (*target).outOfMemory, "allocation: ", func(d *rigged) {
			var stuck error
			d.alloc = func(n int64) (a device.Addr, _ error) {
				if stuck == nil {
					a, stuck = d.Device.Alloc(n)
				}
				return a, stuck
			}
			create := d.caps.Virtual.Create
			d.caps.Virtual.Create = func(n int64) (device.Physical, error) {
				if stuck != nil {
					return 0, stuck
				}
				return create(n)
			}
		}},
		{"every mapping gets memory of its own", (*target).virtual, "at the second address", func(d *rigged) {
			v := *d.caps.Virtual
			d.caps.Virtual.Map = func(a device.Addr, n int64, _ device.Physical) error {
				p, err := v.Create(n)
				return errors.Join(err, v.Map(a, n, p), v.Release(p))
			}
		}},
		{"queued downloads do nothing, so views read wrong", (*target).virtual, "two holes", func(d *rigged) {
			d.info.MaxAlloc = 0
			d.caps.Async.Download = func(device.Stream, []byte, device.Addr) error { return nil }
		}},
		{"set-access fails", (*target).virtual, "set access: not supported", func(d *rigged) {
			d.caps.Virtual.SetAccess = func(device.Addr, int64) error { return device.ErrUnsupported }
		}},
		{"fills do nothing", (*target).serving, "the answer", func(d *rigged) {
			d.caps.Fill = func(device.Stream, device.Addr, byte, int64) error { return nil }
		}},
	} {
		t.Run(c.fault, func(t *testing.T) {
			cfg := riggedConfig("host", func(d *rigged) { addQueuedCopies(d); c.rig(d) })
			_, err := c.check(open(t, cfg), t.Context())
			assert.ErrorContains(t, err, c.want)
		})
	}
}

// A free that gets lost above the meter looks like a pool that miscounts.
func TestAccountingNoticesWrongFigures(t *testing.T) {
	tg := open(t, riggedConfig("host", func(*rigged) {}))
	tg.dev = &rigged{
		Device: tg.meter, info: tg.info, caps: tg.caps,
		alloc: tg.meter.Alloc, free: tg.meter.Device.Free, close: tg.meter.Close,
	}
	_, err := tg.accounting(t.Context())
	assert.ErrorContains(t, err, "the pool's Reserved is")
}
