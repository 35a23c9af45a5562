package bench

import (
	"errors"
	"time"

	"github.com/sluice/sluice/device"
)

// A step makes one named driver call, measures something about it, and reports
// whether it succeeded. It makes the call even after an earlier failure, since
// the call may be one that gives something back.
type step func(name string, bytes int64, call func() error) bool

// undo measures a call that gives something back. If that fails it has had no
// effect, so it is tried once more.
func (measure step) undo(name string, bytes int64, call func() error) {
	measure(name, bytes, func() error { return retryOnce(call) })
}

// retryOnce returns the first failure of call, even if the second try works.
func retryOnce(call func() error) error {
	err := call()
	if err != nil && !errors.Is(err, device.ErrDeviceLost) {
		_ = call() // the first failure says all that the second would
	}
	return err
}

func (measure step) malloc(dev device.Device, size int64) {
	var addr device.Addr
	if measure("malloc", size, func() (err error) { addr, err = dev.Alloc(size); return err }) {
		measure.undo("free", size, func() error { return dev.Free(addr, size) })
	}
}

func (measure step) pinned(pinned *device.PinnedMemory, size int64) {
	var b []byte
	if measure("pinned alloc", size, func() (err error) { b, err = pinned.Alloc(size); return err }) {
		measure.undo("pinned free", size, func() error { return pinned.Free(b) })
	}
}

func (measure step) virtual(vm *device.VirtualMemory, size int64) {
	var addr device.Addr
	var handle device.Physical
	if !measure("reserve", size, func() (err error) { addr, err = vm.Reserve(size); return err }) {
		return
	}
	defer measure.undo("unreserve", size, func() error { return vm.Unreserve(addr, size) })
	if !measure("create", size, func() (err error) { handle, err = vm.Create(size); return err }) {
		return
	}
	defer measure.undo("release", size, func() error { return vm.Release(handle) })
	if measure("map", size, func() error { return vm.Map(addr, size, handle) }) {
		measure("set access", size, func() error { return vm.SetAccess(addr, size) })
		measure.undo("unmap", size, func() error { return vm.Unmap(addr, size) })
	}
}

func (measure step) events(dev device.Device) {
	var s device.Stream
	var e device.Event
	if !measure("create stream", 0, func() (err error) { s, err = dev.NewStream(0); return err }) {
		return
	}
	defer measure.undo("destroy stream", 0, func() error { return dev.DestroyStream(s) })
	if !measure("create event", 0, func() (err error) { e, err = dev.NewEvent(); return err }) {
		return
	}
	defer measure.undo("destroy event", 0, func() error { return dev.DestroyEvent(e) })
	if !measure("record event", 0, func() error { return dev.RecordEvent(e, s) }) {
		return
	}
	measure("wait for event", 0, func() error { return retryOnce(func() error { return dev.WaitEvent(e) }) })
	if query := dev.Capabilities().QueryEvent; query != nil {
		measure("query event", 0, func() error { _, err := query(e); return err })
	}
}

func microseconds(d time.Duration) float64 { return float64(d.Nanoseconds()) / 1e3 }
