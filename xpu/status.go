//go:build cgo

package xpu

import (
	"errors"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/device"
)

// status explains a code. The tables are our own because the vendor's is an
// inline function, which no library exports.
type status struct {
	name    string
	kind    error
	meaning string
}

const (
	firstOwnCode = 700 // below it lie errno values
	noSupport    = 712
)

// statuses are the runtime's own, named without XPUERR_.
var statuses = map[int]status{
	701: {"INVALID_DEVICE", device.ErrUnavailable, "there is no such card"},
	702: {"UNINIT", device.ErrUnavailable, "the runtime is not initialised"},
	703: {"NODEV", device.ErrUnavailable, "the runtime sees no card; check XPU_VISIBLE_DEVICES and access to /dev/xpu*"},
	704: {"VERSION", device.ErrUnavailable, "libxpurt and the kernel driver are of different versions"},
	705: {"NOMEM", device.ErrOutOfMemory, "out of memory"},
	706: {"NOCPUMEM", device.ErrOutOfMemory, "out of host memory"},
	707: {"INVALID_PARAM", device.ErrInvalid, "the runtime refused an argument"},
	708: {"NOXPUFUNC", device.ErrInvalid, "a kernel's code was not found"},
	709: {"LDSO", device.ErrUnavailable, "the runtime could not load a library"},
	710: {"LDSYM", device.ErrUnavailable, "one of the runtime's libraries lacks a symbol"},
	711: {"SIMULATOR", nil, "the vendor's simulator failed"},
	712: {"NOSUPPORT", device.ErrUnsupported, "the card or driver cannot do this"},
	713: {"ABNORMAL", device.ErrDeviceLost, "an earlier fault left the card unusable"},
	714: {"KEXCEPTION", device.ErrDeviceLost, "a kernel faulted"},
	// Either the wait gave up on healthy work, or the watchdog stopped a kernel.
	// Only the second is for good, and it shows when the stream refuses new work.
	715: {"TIMEOUT", nil, "the driver gave up waiting, and the work may still be running"},
	716: {"BUSY", nil, "the card or the object is busy"},
	717: {"USEAFCLOSE", device.ErrInvalid, "the stream was destroyed"},
	718: {"UCECC", device.ErrDeviceLost, "the card's memory is corrupt"},
	719: {"OVERHEAT", device.ErrDeviceLost, "the card overheated"},
	720: {"EVENTWAIT", device.ErrDeviceLost, "the work behind an awaited event failed"},
	800: {"UNEXPECT", device.ErrDeviceLost, "the card reached a state that the driver does not expect"},
	801: {"DEVRESET", device.ErrDeviceLost, "the card was reset"},
	802: {"HWEXCEPTION", device.ErrDeviceLost, "the hardware faulted"},
	803: {"HBM_INIT", device.ErrUnavailable, "the card's memory did not initialise"},
	804: {"DEVINIT", device.ErrUnavailable, "the card did not initialise"},
	805: {"PEERRESET", device.ErrDeviceLost, "another device on the same board was reset"},
	806: {"MAXDEV", device.ErrUnavailable, "there are more cards than the driver can handle"},
	807: {"NOIOC", device.ErrUnsupported, "the kernel driver does not know this request"},
	808: {"DMATIMEOUT", device.ErrDeviceLost, "a copy timed out, and may yet write its target"},
	809: {"DMAABORT", nil, "a copy was aborted"},
	810: {"MCUUNINIT", device.ErrUnavailable, "the card's firmware has not started"},
	811: {"OLDFW", device.ErrUnavailable, "the card's firmware is too old"},
	812: {"PCIE", device.ErrDeviceLost, "the PCIe link failed"},
	813: {"FAULT", device.ErrInvalid, "the kernel driver could not reach a host address"},
	814: {"INTERRUPTED", nil, "a signal interrupted the call, and the work may still be running"},
	815: {"AESTIMEOUT", nil, "the card's encryption engine timed out"},
	816: {"HOSTMEM_ALREADY_REGISTERED", device.ErrInvalid, "the host memory is already pinned"},
	817: {"TRACER", nil, "the vendor's tracer failed"},
}

var errnoKinds = map[unix.Errno]error{
	unix.ENOMEM: device.ErrOutOfMemory,
	unix.EINVAL: device.ErrInvalid, unix.EFAULT: device.ErrInvalid,
	unix.ENOENT: device.ErrUnavailable, unix.ENODEV: device.ErrUnavailable,
	unix.ENXIO: device.ErrUnavailable, unix.EACCES: device.ErrUnavailable,
	unix.ENOTTY: device.ErrUnsupported, unix.ENOSYS: device.ErrUnsupported, unix.EOPNOTSUPP: device.ErrUnsupported,
}

var (
	queues    = []string{"xpu_event_record", "xpu_stream_wait_event", "xpu_memcpy_async"}
	waits     = []string{"xpu_wait", "xpu_event_wait", "xpu_event_query"}
	allocates = []string{"xpu_malloc", "xpu_host_alloc", "xpu_stream_create", "xpu_event_create"}
)

// lookAlike holds the codes that XRE 5 may pass on from its CUDA look-alike,
// named without CUDA_ERROR_. Where one is also an errno or a code of the
// runtime, CUDA's meaning is taken only for the calls that it fits better.
var lookAlike = map[int]struct {
	status
	calls []string // nil for all
}{
	1:   {status{"INVALID_VALUE", device.ErrInvalid, "the runtime refused an argument"}, nil},
	2:   {status{"OUT_OF_MEMORY", device.ErrOutOfMemory, "out of memory"}, allocates},
	100: {status{"NO_DEVICE", device.ErrUnavailable, "the runtime sees no card; check CUDA_VISIBLE_DEVICES too"}, nil},
	101: {status{"INVALID_DEVICE", device.ErrUnavailable, "there is no such card"}, nil},
	214: {status{"ECC_UNCORRECTABLE", device.ErrDeviceLost, "the card's memory is corrupt"}, nil},
	400: {status{"INVALID_HANDLE", device.ErrInvalid, "the stream or event is dead, or belongs to another card"}, nil},
	600: {status{"NOT_READY", nil, "queued work has not finished"}, nil},
	700: {status{"ILLEGAL_ADDRESS", device.ErrDeviceLost, "queued work touched a bad address"}, nil},
	702: {status{"LAUNCH_TIMEOUT", device.ErrDeviceLost, "the watchdog stopped a kernel"}, waits},
	709: {status{"CONTEXT_IS_DESTROYED", device.ErrDeviceLost, "other code reset the card's context"}, waits},
	710: {status{"ASSERT", device.ErrDeviceLost, "an assertion failed in a kernel"}, waits},
	999: {status{"UNKNOWN", nil, "the runtime failed and does not say why"}, nil},
}

// statusError describes a failed call. Index is -1 if it concerned no card.
// Codes arrive with either sign, and the error keeps the one that came.
func statusError(xre5 bool, index int, call string, raw int) *device.Error {
	e := &device.Error{Backend: backendName, Index: index, Call: call, Code: raw, Text: "unrecognised status"}
	code := max(raw, -raw)
	if s, ok := lookAlike[code]; ok && xre5 && (s.calls == nil || slices.Contains(s.calls, call)) {
		e.Text, e.Kind = "CUDA_ERROR_"+s.name+": "+s.meaning, s.kind
	} else if s, ok := statuses[code]; ok {
		if code == noSupport && slices.Contains(queues, call) {
			s.kind, s.meaning = device.ErrDeviceLost, "the stream refuses new work, as it does after a fault"
		}
		e.Text, e.Kind = "XPUERR_"+s.name+": "+s.meaning, s.kind
	} else if errno := unix.Errno(code); code < firstOwnCode && unix.ErrnoName(errno) != "" {
		e.Text, e.Kind = unix.ErrnoName(errno)+": "+errno.Error(), errnoKinds[errno]
	}
	return e
}

// isRefusal reports whether the runtime does not know what it was asked for.
func isRefusal(err error) bool {
	return errors.Is(err, device.ErrInvalid) || errors.Is(err, device.ErrUnsupported)
}
