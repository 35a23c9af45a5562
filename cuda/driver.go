package cuda

// #cgo CFLAGS: -Wall -Wextra -Wno-unused-parameter
// #include "calls.h"
import "C"

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/internal/backend"
	"github.com/sluice/sluice/internal/dl"
	"github.com/sluice/sluice/internal/signals"
)

const libraryName = "libcuda.so.1"

// alignment is what NVIDIA guarantees of cuMemAlloc.
const alignment = 256

// symbols names the entries of the function table, the required ones first.
var symbols = func() (names [C.SL_FUNCTION_COUNT]string) {
	for i := range names {
		names[i] = C.GoString(C.sl_cuda_symbol(C.int(i)))
	}
	return names
}()

const requiredSymbols = C.SL_REQUIRED_COUNT

// driver is an initialised library. Loading one again is cheap, so none is
// cached and a failure is never remembered.
type driver struct {
	table   C.sl_card // with no device or context
	version string
}

func loadDriver() (*driver, error) {
	resolve, err := openLibrary()
	if err != nil {
		return nil, fmt.Errorf("cuda: %w: looked for NVIDIA's driver, %s, on the library path: %w", device.ErrUnavailable, libraryName, err)
	}
	return newDriver(resolve)
}

func newDriver(resolve dl.Resolver) (*driver, error) {
	defer signals.Repair()
	d := new(driver)
	var missing []string
	for i, name := range symbols {
		d.table.function[i] = C.uintptr_t(uintptr(resolve(name)))
		if i < requiredSymbols && !d.has(i) {
			missing = append(missing, name)
		}
	}
	if len(missing) > 0 {
		return nil, fmt.Errorf("cuda: %w: %s lacks %s", device.ErrUnavailable, libraryName, strings.Join(missing, ", "))
	}
	if r := C.sl_cuda_init(&d.table); r.status != C.CUDA_SUCCESS {
		err := statusError(-1, symbols[r.function], int(r.status))
		err.Kind = device.ErrUnavailable // whatever the code, there is no driver to use
		return nil, err
	}
	if d.has(C.SL_cuDriverGetVersion) {
		r := C.sl_cuda_version(&d.table)
		if err := failure(-1, r); err != nil {
			return nil, err
		}
		d.version = fmt.Sprintf("CUDA %d.%d", r.value/1000, r.value%1000/10)
	}
	return d, nil
}

// has reports whether the driver offers all of the functions.
func (d *driver) has(functions ...int) bool {
	return !slices.ContainsFunc(functions, func(f int) bool { return d.table.function[f] == 0 })
}

// failure returns the error of a result, or nil.
func failure(index int, r C.sl_result) error {
	if r.status == C.CUDA_SUCCESS {
		return nil
	}
	err := statusError(index, symbols[r.function], int(r.status))
	if r.acted {
		// The call took effect but its thread could not be restored. No other
		// error would stop the caller from, say, freeing the same address again.
		err.Kind = device.ErrDeviceLost
	}
	return err
}

func (d *driver) list() ([]device.Info, error) {
	r := C.sl_cuda_count(&d.table)
	if err := failure(-1, r); err != nil {
		return nil, err
	}
	if r.value == 0 {
		return nil, fmt.Errorf("cuda: %w: the driver sees no card", device.ErrUnavailable)
	}
	var found []device.Info
	var errs []error
	for index := range int(r.value) {
		if _, info, err := d.describe(index); err != nil {
			errs = append(errs, err)
		} else {
			found = append(found, info)
		}
	}
	return found, errors.Join(errs...)
}

// describe finds a card without creating its context.
func (d *driver) describe(index int) (C.sl_card, device.Info, error) {
	card := d.table
	r := C.sl_cuda_device(&card, C.int(min(index, math.MaxInt32)))
	if r.status == C.CUDA_ERROR_INVALID_VALUE {
		// The documentation allows either code for an ordinal out of range.
		err := statusError(index, symbols[r.function], int(r.status))
		err.Kind = device.ErrUnavailable
		return card, device.Info{}, err
	}
	if err := failure(index, r); err != nil {
		return card, device.Info{}, err
	}
	card.device = C.CUdevice(r.value)

	var name [256]C.char // the last byte stays zero
	if err := failure(index, C.sl_cuda_name(&card, &name[0], C.int(len(name)-1))); err != nil {
		return card, device.Info{}, err
	}
	r = C.sl_cuda_capacity(&card)
	return card, device.Info{
		Backend:   backendName,
		Index:     index,
		Name:      C.GoString(&name[0]),
		Driver:    d.version,
		Memory:    int64(r.value),
		Alignment: alignment,
		Simulated: simulated,
	}, failure(index, r)
}

func (d *driver) open(index int) (device.Device, error) {
	defer signals.Repair()
	card, info, err := d.describe(index)
	if errors.Is(err, device.ErrUnavailable) {
		return nil, fmt.Errorf("%w; %s", err, backend.Inventory(d.list()))
	}
	if err != nil {
		return nil, err
	}
	r := C.sl_cuda_retain(&card)
	if !r.acted {
		err := statusError(index, symbols[r.function], int(r.status))
		if err.Kind == nil {
			err.Kind = device.ErrUnavailable // a card in prohibited mode gives UNKNOWN
		}
		return nil, err
	}
	card.context = r.value
	g := &gpu{card: card, info: info}
	g.Guard = backend.NewGuard(info.Spec(), g.releaseContext)
	if err = failure(index, r); err == nil {
		err = g.findCapabilities(d)
	}
	if err != nil {
		return nil, errors.Join(err, g.Close())
	}
	opened.Add(index, g.Guard, g)
	return g, nil
}
