package bench

import (
	"errors"
	"slices"
	"time"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/internal/place"
)

// callSamples is how often each driver call is timed.
const callSamples = 21

// Call is the median time of one driver call, the binding's share included.
type Call struct {
	Name         string  `json:"name"`
	Bytes        int64   `json:"bytes"`
	Microseconds float64 `json:"us"`
}

// stopwatch gathers samples of calls, in the order that it first sees them.
type stopwatch struct {
	calls   []Call
	samples [][]float64
	err     error
}

// time reports whether call succeeded.
func (w *stopwatch) time(name string, bytes int64, call func() error) bool {
	start := time.Now()
	err := call()
	elapsed := time.Since(start)
	key := Call{Name: name, Bytes: bytes}
	i := slices.Index(w.calls, key)
	if i < 0 {
		i, w.calls, w.samples = len(w.calls), append(w.calls, key), append(w.samples, nil)
	}
	w.samples[i] = append(w.samples[i], float64(elapsed.Nanoseconds())/1e3)
	w.err = errors.Join(w.err, err)
	return err == nil
}

func timeCalls(dev device.Device) ([]Call, error) {
	w := new(stopwatch)
	vm, most := dev.Capabilities().Virtual, dev.Info().MaxAlloc
	for range callSamples {
		for _, size := range []int64{place.Page, place.MaxHandle} {
			if most == 0 || size <= most {
				w.malloc(dev, size)
			}
			if vm != nil {
				w.virtual(vm, place.RoundUp(size, vm.Granularity))
			}
		}
		if w.events(dev); w.err != nil {
			return nil, w.err
		}
	}
	for i := range w.calls {
		w.calls[i].Microseconds = Median(w.samples[i])
	}
	return w.calls, nil
}

func (w *stopwatch) malloc(dev device.Device, size int64) {
	var addr device.Addr
	if w.time("malloc", size, func() (err error) { addr, err = dev.Alloc(size); return err }) {
		w.time("free", size, func() error { return dev.Free(addr, size) })
	}
}

func (w *stopwatch) virtual(vm *device.VirtualMemory, size int64) {
	var addr device.Addr
	var handle device.Physical
	if !w.time("reserve", size, func() (err error) { addr, err = vm.Reserve(size); return err }) {
		return
	}
	defer w.time("unreserve", size, func() error { return vm.Unreserve(addr, size) })
	if !w.time("create", size, func() (err error) { handle, err = vm.Create(size); return err }) {
		return
	}
	defer w.time("release", size, func() error { return vm.Release(handle) })
	if w.time("map", size, func() error { return vm.Map(addr, size, handle) }) {
		w.time("set access", size, func() error { return vm.SetAccess(addr, size) })
		w.time("unmap", size, func() error { return vm.Unmap(addr, size) })
	}
}

func (w *stopwatch) events(dev device.Device) {
	var s device.Stream
	var e device.Event
	if !w.time("create stream", 0, func() (err error) { s, err = dev.NewStream(0); return err }) {
		return
	}
	defer w.time("destroy stream", 0, func() error { return dev.DestroyStream(s) })
	if !w.time("create event", 0, func() (err error) { e, err = dev.NewEvent(); return err }) {
		return
	}
	defer w.time("destroy event", 0, func() error { return dev.DestroyEvent(e) })
	if !w.time("record event", 0, func() error { return dev.RecordEvent(e, s) }) {
		return
	}
	w.time("wait for event", 0, func() error { return dev.WaitEvent(e) })
	if query := dev.Capabilities().QueryEvent; query != nil {
		w.time("query event", 0, func() error { _, err := query(e); return err })
	}
}
