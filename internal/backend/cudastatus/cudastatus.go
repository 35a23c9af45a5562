// Package cudastatus explains the CUDA driver's codes, which Kunlunxin's XRE 5
// passes on too. The table is our own because the errors that most need a name
// come from a library that is absent or broken.
package cudastatus

import (
	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/internal/backend"
)

// Of explains a CUresult. It gives the zero Status for an unknown one.
func Of(code int) backend.Status {
	s, ok := statuses[code]
	if !ok {
		return backend.Status{}
	}
	return backend.Status{Name: "CUDA_ERROR_" + s.name, Kind: s.kind, Meaning: s.meaning}
}

var statuses = map[int]struct {
	name    string
	kind    error
	meaning string
}{
	1:   {"INVALID_VALUE", device.ErrInvalid, "the driver refused an argument"},
	2:   {"OUT_OF_MEMORY", device.ErrOutOfMemory, "out of memory"},
	3:   {"NOT_INITIALIZED", device.ErrUnavailable, "the driver is not initialised"},
	4:   {"DEINITIALIZED", device.ErrUnavailable, "the driver is shutting down"},
	34:  {"STUB_LIBRARY", device.ErrUnavailable, "libcuda.so.1 is the toolkit's link-time stub and not a driver; take its stubs directory off the library path"},
	36:  {"CALL_REQUIRES_NEWER_DRIVER", device.ErrUnsupported, "the driver is too old for this call"},
	46:  {"DEVICE_UNAVAILABLE", device.ErrUnavailable, "the card is busy or barred; check its compute mode and what else holds it"},
	100: {"NO_DEVICE", device.ErrUnavailable, "the driver sees no card; check CUDA_VISIBLE_DEVICES and access to /dev/nvidia*"},
	101: {"INVALID_DEVICE", device.ErrUnavailable, "there is no such card"},
	102: {"DEVICE_NOT_LICENSED", device.ErrUnavailable, "the virtual GPU has no licence"},
	200: {"INVALID_IMAGE", device.ErrInvalid, "the image is not a module that the driver can read"},
	201: {"INVALID_CONTEXT", device.ErrInvalid, "the context is missing or is the wrong one"},
	205: {"MAP_FAILED", nil, "memory could not be mapped"},
	206: {"UNMAP_FAILED", nil, "memory could not be unmapped"},
	208: {"ALREADY_MAPPED", device.ErrInvalid, "the range is already mapped"},
	209: {"NO_BINARY_FOR_GPU", device.ErrUnsupported, "the image has no code for this card"},
	211: {"NOT_MAPPED", device.ErrInvalid, "the range is not mapped"},
	214: {"ECC_UNCORRECTABLE", device.ErrDeviceLost, "the card's memory is corrupt"},
	217: {"PEER_ACCESS_UNSUPPORTED", device.ErrUnsupported, "the two cards cannot reach each other"},
	218: {"INVALID_PTX", device.ErrInvalid, "the PTX does not compile"},
	220: {"NVLINK_UNCORRECTABLE", device.ErrDeviceLost, "data was corrupted on NVLink"},
	221: {"JIT_COMPILER_NOT_FOUND", device.ErrUnsupported, "the driver's PTX compiler, libnvidia-ptxjitcompiler.so.1, is missing"},
	222: {"UNSUPPORTED_PTX_VERSION", device.ErrUnsupported, "the PTX is of a newer version than the driver"},
	223: {"JIT_COMPILATION_DISABLED", device.ErrUnsupported, "compiling PTX is turned off; check CUDA_DISABLE_PTX_JIT"},
	226: {"CONTAINED", device.ErrDeviceLost, "the card isolated a hardware or peer-memory fault"},
	304: {"OPERATING_SYSTEM", nil, "a system call failed inside the driver"},
	400: {"INVALID_HANDLE", device.ErrInvalid, "the stream or event is dead, or belongs to another card"},
	401: {"ILLEGAL_STATE", nil, "the object's state does not allow this call"},
	500: {"NOT_FOUND", device.ErrInvalid, "the driver does not know the object"},
	600: {"NOT_READY", nil, "queued work has not finished"},
	700: {"ILLEGAL_ADDRESS", device.ErrDeviceLost, "queued work touched a bad address"},
	701: {"LAUNCH_OUT_OF_RESOURCES", device.ErrInvalid, "a block of this kernel needs more registers or threads than the card has"},
	702: {"LAUNCH_TIMEOUT", device.ErrDeviceLost, "the watchdog stopped a kernel"},
	704: {"PEER_ACCESS_ALREADY_ENABLED", nil, "the other card's memory is open already"},
	709: {"CONTEXT_IS_DESTROYED", device.ErrDeviceLost, "other code reset the card's context"},
	710: {"ASSERT", device.ErrDeviceLost, "an assertion failed in a kernel"},
	711: {"TOO_MANY_PEERS", device.ErrUnsupported, "the card has as many peers as it can"},
	714: {"HARDWARE_STACK_ERROR", device.ErrDeviceLost, "a kernel overran or corrupted its stack"},
	715: {"ILLEGAL_INSTRUCTION", device.ErrDeviceLost, "a kernel ran a bad instruction"},
	716: {"MISALIGNED_ADDRESS", device.ErrDeviceLost, "a kernel made a misaligned access"},
	717: {"INVALID_ADDRESS_SPACE", device.ErrDeviceLost, "a kernel used an address in the wrong space"},
	718: {"INVALID_PC", device.ErrDeviceLost, "a kernel jumped to a bad address"},
	719: {"LAUNCH_FAILED", device.ErrDeviceLost, "a kernel faulted"},
	721: {"TENSOR_MEMORY_LEAK", device.ErrDeviceLost, "a kernel ended while holding tensor memory"},
	800: {"NOT_PERMITTED", nil, "the call is not allowed here"},
	801: {"NOT_SUPPORTED", device.ErrUnsupported, "the card or driver cannot do this"},
	802: {"SYSTEM_NOT_READY", device.ErrUnavailable, "the system is not ready; check that NVIDIA's daemons, such as the fabric manager, are running"},
	803: {"SYSTEM_DRIVER_MISMATCH", device.ErrUnavailable, "libcuda.so.1 and the kernel module are of different versions; reboot after a driver upgrade"},
	804: {"COMPAT_NOT_SUPPORTED_ON_DEVICE", device.ErrUnavailable, "this card cannot use a forward-compatibility libcuda.so.1; take cuda-compat off the library path"},
	805: {"MPS_CONNECTION_FAILED", device.ErrUnavailable, "the MPS server cannot be reached"},
	806: {"MPS_RPC_FAILURE", nil, "a call to the MPS server failed"},
	807: {"MPS_SERVER_NOT_READY", device.ErrUnavailable, "the MPS server is not ready"},
	808: {"MPS_MAX_CLIENTS_REACHED", device.ErrUnavailable, "the MPS server has too many clients"},
	809: {"MPS_MAX_CONNECTIONS_REACHED", device.ErrUnavailable, "the MPS server has too many connections"},
	810: {"MPS_CLIENT_TERMINATED", device.ErrDeviceLost, "the MPS server ended this client"},
	900: {"STREAM_CAPTURE_UNSUPPORTED", nil, "the call is not allowed while a graph is being captured"},
	901: {"STREAM_CAPTURE_INVALIDATED", nil, "an earlier error ruined the graph capture"},
	902: {"STREAM_CAPTURE_MERGE", nil, "the call would join two graph captures"},
	903: {"STREAM_CAPTURE_UNMATCHED", nil, "the graph capture began on another stream"},
	904: {"STREAM_CAPTURE_UNJOINED", nil, "a stream that the graph capture forked was never joined"},
	905: {"STREAM_CAPTURE_ISOLATION", nil, "the wait would cross the edge of a graph capture"},
	906: {"STREAM_CAPTURE_IMPLICIT", nil, "the null stream is unusable while a blocking stream captures a graph"},
	907: {"CAPTURED_EVENT", nil, "the event was last recorded in a graph capture"},
	908: {"STREAM_CAPTURE_WRONG_THREAD", nil, "the graph capture began on another thread"},
	909: {"TIMEOUT", nil, "the driver gave up waiting"},
	911: {"EXTERNAL_DEVICE", device.ErrDeviceLost, "a device that shares this card's memory failed"},
	999: {"UNKNOWN", nil, "the driver failed and does not say why"},
}
