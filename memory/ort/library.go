package ort

// #cgo CFLAGS: -Wall -Wextra -Wno-unused-parameter
// #cgo CXXFLAGS: -std=c++17 -Wall -Wextra -pthread
// #cgo LDFLAGS: -pthread
// #include "api.h"
import "C"

import (
	"fmt"
	"strings"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/internal/dl"
)

// library is a loaded ONNX Runtime.
type library struct{ api *C.sluice_ort_api }

func openLibrary(name string) (library, error) {
	resolve, err := dl.Open(name)
	if err != nil {
		advice := ""
		if strings.Contains(err.Error(), "libstdc++") {
			advice = "; put the libstdc++ that ONNX Runtime came with on LD_LIBRARY_PATH"
		}
		return library{}, fmt.Errorf("%w: %w%s", device.ErrUnavailable, err, advice)
	}
	entry := resolve("OrtGetApiBase")
	if entry == nil {
		return library{}, fmt.Errorf("%w: %s is not ONNX Runtime: it has no OrtGetApiBase", device.ErrUnavailable, name)
	}
	version := C.GoString(C.sluice_ort_version(entry))
	// A library that is asked for too new an API prints to standard error.
	if !tooOld(version) {
		if api := C.sluice_ort_get_api(entry); api != nil {
			return library{api}, nil
		}
	}
	return library{}, fmt.Errorf("%w: %s is ONNX Runtime %s, and 1.%d or later is needed",
		device.ErrUnavailable, name, version, C.SLUICE_ORT_API_VERSION)
}

func tooOld(version string) bool {
	var minor int
	_, err := fmt.Sscanf(version, "1.%d", &minor)
	return err == nil && minor < C.SLUICE_ORT_API_VERSION
}

// check turns a call's status into an error, and releases it.
func (l library) check(call string, status *C.sluice_ort_status) error {
	if status == nil {
		return nil
	}
	defer C.sluice_ort_release_status(l.api, status)
	return fmt.Errorf("%s: %s", call, C.GoString(C.sluice_ort_message(l.api, status)))
}
