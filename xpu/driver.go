package xpu

// #cgo CFLAGS: -Wall -Wextra -Wno-unused-parameter
// #include "calls.h"
import "C"

import (
	"errors"
	"fmt"
	"math"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/internal/backend"
	"github.com/sluice/sluice/internal/dl"
	"github.com/sluice/sluice/internal/signals"
)

// alignment is what the vendor's kernels expect. Allocations start on a page.
const alignment = 64

// maxCards is the most that the vendor's runtime can list.
const maxCards = 64

// symbols names the entries of the function table, the required ones first.
var symbols = func() []string {
	names := make([]string, C.SL_FUNCTION_COUNT)
	for i := range names {
		names[i] = C.GoString(C.sl_xpu_symbol(C.int(i)))
	}
	return names
}()

const requiredSymbols = C.SL_REQUIRED_COUNT

// runtimeSymbols are those of libxpurt itself.
var runtimeSymbols = symbols[:C.SL_FIRST_LOOK_ALIKE]

// driver is a runtime that has answered. Loading one again is cheap, so none
// is cached and a failure is never remembered.
type driver struct {
	dl.Table
	blank   C.sl_xpu // with no card
	count   int
	version string
	// openCompanion returns a library that comes with the runtime, or nil.
	openCompanion func(files []string) dl.Resolver
}

func loadDriver(index int) (*driver, error) {
	resolve, err := openLibrary(index)
	if err != nil {
		return nil, fmt.Errorf("xpu: %w: %w", device.ErrUnavailable, err)
	}
	return newDriver(resolve)
}

func newDriver(resolve dl.Resolver) (*driver, error) {
	defer signals.Protect()()
	functions, err := resolve.Table(runtimeSymbols, requiredSymbols)
	if err != nil {
		return nil, fmt.Errorf("xpu: %w: libxpurt %w", device.ErrUnavailable, err)
	}
	d := &driver{Table: functions, openCompanion: func(files []string) dl.Resolver { return openBeside(resolve, files) }}
	for i, addr := range functions {
		d.blank.function[i] = C.uintptr_t(addr)
	}
	d.blank.xre5 = C.bool(d.Has(C.SL_xpu_event_query) || d.Has(C.SL_xpu_memcpy_async))

	// The runtime has no function to initialise it: the first call does.
	r := C.sl_xpu_count(&d.blank)
	if r.status != 0 {
		return nil, d.unavailable(-1, r)
	}
	d.count = int(r.value)
	d.version = d.describeVersion()
	return d, nil
}

// describeVersion notes a version that cannot be read, which is no reason to
// refuse the card.
func (d *driver) describeVersion() string {
	text := "XRE 4"
	if d.blank.xre5 {
		text = "XRE 5"
	}
	for _, part := range []struct {
		name     string
		function int
	}{{"runtime", C.SL_xpu_get_runtime_version}, {"driver", C.SL_xpu_get_driver_version}} {
		if !d.Has(part.function) {
			continue
		}
		if r := C.sl_xpu_version(&d.blank, C.int(part.function)); r.status != 0 {
			text += fmt.Sprintf(", %s unknown (code %d)", part.name, r.status)
		} else {
			text += fmt.Sprintf(", %s %d.%d", part.name, r.value>>32, uint32(r.value))
		}
	}
	return text
}

func (d *driver) list() ([]device.Info, error) {
	if d.count == 0 {
		return nil, fmt.Errorf("xpu: %w: the runtime sees no card; check XPU_VISIBLE_DEVICES and access to /dev/xpu*", device.ErrUnavailable)
	}
	// The runtime is not told the array's length, and may have more cards by now.
	ids := make([]C.int, d.count+maxCards)
	for i := range ids {
		ids[i] = C.int(i)
	}
	if d.Has(C.SL_xpu_device_list) {
		if r := C.sl_xpu_list(&d.blank, &ids[0]); r.status != 0 {
			return nil, d.unavailable(-1, r)
		}
	}
	indexes := make([]int, d.count)
	for i := range indexes {
		indexes[i] = int(ids[i])
	}
	return backend.List(indexes, d.describe)
}

// target returns what a call needs to reach a card.
func (d *driver) target(index int) C.sl_xpu {
	target := d.blank
	target.id = C.int(min(index, math.MaxInt32))
	return target
}

// describe asks about the card itself, since numbers may lie beyond the count.
func (d *driver) describe(index int) (device.Info, error) {
	target := d.target(index)
	r := C.sl_xpu_attribute(&target, C.SL_MODEL)
	if r.status != 0 {
		return device.Info{}, d.unavailable(index, r)
	}
	memory, err := d.capacity(index, C.SL_MAIN_CAPACITY)
	return device.Info{
		Backend:   backendName,
		Index:     index,
		Name:      modelName(uint64(r.value)),
		Driver:    d.version,
		Memory:    memory,
		Alignment: alignment,
		Simulated: simulated,
	}, err
}

// capacity is 0 if the runtime does not know the attribute.
func (d *driver) capacity(index int, attribute C.int) (int64, error) {
	target := d.target(index)
	r := C.sl_xpu_attribute(&target, attribute)
	if err := d.failure(index, r); err != nil && !isRefusal(err) {
		return 0, err
	}
	return max(int64(r.value), 0), nil
}

func (d *driver) open(index int) (device.Device, error) {
	defer signals.Protect()()
	info, err := d.describe(index)
	if errors.Is(err, device.ErrUnavailable) {
		return nil, fmt.Errorf("%w; %s", err, backend.Inventory(d.list()))
	}
	if err != nil {
		return nil, err
	}
	c := &card{Guard: backend.NewGuard(info.Spec(), nil), driver: d, target: d.target(index), info: info}
	if r := C.sl_xpu_visit(&c.target); c.failure(r) != nil {
		return nil, d.unavailable(index, r)
	}
	if err := c.findCapabilities(); err != nil {
		return nil, err
	}
	opened.Add(index, c.Guard, c)
	return c, nil
}
