package devicetest_test

import (
	"math"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/device/devicetest"
)

// quirky takes every liberty with memory and handles that the contract allows,
// and fails the test if the suite does not respect one.
type quirky struct {
	*lazy
	t *testing.T
}

// ends maps each live allocation's start to its end, for all quirky devices.
var ends sync.Map

const skew = 8

func (q quirky) Alloc(size int64) (device.Addr, error) {
	if size < 1 || size == math.MaxInt64 {
		return q.lazy.Alloc(size)
	}
	assert.LessOrEqual(q.t, size, q.info.MaxAlloc, "a plugin might have ended the process")
	addr, err := q.lazy.Alloc(size + skew)
	if err == nil {
		ends.Store(addr+skew, addr+skew+device.Addr(size))
	}
	return addr + skew, err
}

func (q quirky) Free(addr device.Addr, size int64) error {
	if size < 1 {
		return device.ErrInvalid
	}
	ends.Delete(addr)
	return q.lazy.Free(addr-skew, size+skew)
}

func (q quirky) Upload(dst device.Addr, src []byte) error {
	for start, end := range ends.Range {
		if dst >= start.(device.Addr) && dst < end.(device.Addr) {
			assert.LessOrEqual(q.t, dst+device.Addr(len(src))+device.Addr(q.info.Padding), end, "no padding")
			assert.NotEqual(q.t, start, dst, "not aligned")
		}
	}
	return q.lazy.Upload(dst, src)
}

// alive fails once the device is closed.
func (q quirky) alive() error { return q.lazy.Upload(0, nil) }

func (q quirky) NewStream(int) (device.Stream, error)          { return 0, q.alive() }
func (q quirky) DestroyStream(device.Stream) error             { return q.alive() }
func (q quirky) WaitStream(device.Stream) error                { return q.alive() }
func (q quirky) NewEvent() (device.Event, error)               { return 1, q.alive() }
func (q quirky) DestroyEvent(device.Event) error               { return q.alive() }
func (q quirky) RecordEvent(device.Event, device.Stream) error { return q.alive() }
func (q quirky) WaitEvent(device.Event) error                  { return q.alive() }

func TestEveryLibertyIsAllowed(t *testing.T) {
	for name, memory := range map[string]int64{"unknown capacity": 0, "known capacity": 8 << 20} {
		t.Run(name, func(t *testing.T) {
			devicetest.Run(t, func(t *testing.T) device.Device {
				l := openLazy(t)
				l.caps = device.Capabilities{}
				l.info.Memory, l.info.Unaligned, l.info.Padding, l.info.MaxAlloc = memory, true, 32, 100<<10
				return quirky{l, t}
			})
		})
	}
}

// strict fails the test if a handle with pending work is destroyed.
type strict struct {
	*lazy
	t       *testing.T
	pending *sync.Map // the queue and position of each event's last record
}

type position struct {
	q   *queue
	end int
}

func (d strict) RecordEvent(e device.Event, s device.Stream) error {
	q := d.queue(s)
	d.pending.Store(e, position{q, len(q.work)})
	return d.lazy.RecordEvent(e, s)
}

func (d strict) DestroyEvent(e device.Event) error {
	if at, ok := d.pending.Load(e); ok {
		assert.GreaterOrEqual(d.t, at.(position).q.done, at.(position).end, "the event is pending")
	}
	return d.lazy.DestroyEvent(e)
}

func (d strict) DestroyStream(s device.Stream) error {
	q := d.queue(s)
	assert.Len(d.t, q.work, q.done, "the stream is busy")
	return d.lazy.DestroyStream(s)
}

func TestPendingHandlesAreKeptWithoutDestroyPending(t *testing.T) {
	devicetest.Run(t, func(t *testing.T) device.Device {
		l := openLazy(t)
		l.caps.DestroyPending = false
		return strict{l, t, new(sync.Map)}
	})
}
