package cuda

// #include "calls.h"
import "C"

import (
	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/internal/backend/cudastatus"
)

// statusError describes a failed call. Index is -1 if it concerned no card.
func statusError(index int, call string, code int) *device.Error {
	return cudastatus.Of(code).Explain(backendName, index, call, code)
}

func explain(index int, r C.sl_result) *device.Error {
	err := statusError(index, symbols[r.function], int(r.status))
	switch r.function {
	case C.SL_cuMemAddressReserve, C.SL_cuMemCreate, C.SL_cuMemMap, C.SL_cuMemSetAccess:
		if r.status == C.CUDA_ERROR_NOT_READY {
			err.Kind, err.Text = device.ErrOutOfMemory, "CUDA_ERROR_NOT_READY: out of memory, as WSL reports it"
		}
	}
	return err
}

// failure returns the error of a result, or nil.
func failure(index int, r C.sl_result) error {
	if r.status == C.CUDA_SUCCESS {
		return nil
	}
	err := explain(index, r)
	if r.acted {
		// The call took effect, or yet may. No other error would stop the caller
		// from freeing an address again, or reusing memory under a running copy.
		err.Kind = device.ErrDeviceLost
	}
	return err
}

// unavailable explains a failure that, whatever its code, leaves nothing to use.
func unavailable(index int, r C.sl_result) error {
	err := explain(index, r)
	err.Kind = device.ErrUnavailable
	return err
}
