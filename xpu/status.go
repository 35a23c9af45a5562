package xpu

// #include "calls.h"
import "C"

import (
	"errors"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/internal/backend"
	"github.com/sluice/sluice/internal/backend/cudastatus"
)

const (
	firstOwnCode = 700 // below it lie errno values
	noSupport    = 712
	cudaNoDevice = 100
)

// statuses are the runtime's own, named without XPUERR_. The vendor's table is an
// inline function, which no library exports.
var statuses = map[int]struct {
	name    string
	kind    error
	meaning string
}{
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

// fitsCUDA reports whether CUDA's meaning of a code suits a call better than the
// errno, or the runtime's own code, of the same number.
func fitsCUDA(code int, call string) bool {
	switch code {
	case 1, cudaNoDevice, 101:
		return true
	case 2:
		return slices.Contains(allocates, call)
	case 702, 709, 710, 810: // faults to CUDA, and to the runtime failures to start
		return slices.Contains(waits, call)
	}
	return false
}

// ownStatus explains a code of the runtime's or an errno.
func ownStatus(code int, call string) backend.Status {
	if s, ok := statuses[code]; ok {
		if code == noSupport && slices.Contains(queues, call) {
			s.kind, s.meaning = device.ErrDeviceLost, "the stream refuses new work, as it does after a fault"
		}
		return backend.Status{Name: "XPUERR_" + s.name, Kind: s.kind, Meaning: s.meaning}
	}
	if errno := unix.Errno(code); code < firstOwnCode && unix.ErrnoName(errno) != "" {
		return backend.Status{Name: unix.ErrnoName(errno), Kind: errnoKinds[errno], Meaning: errno.Error()}
	}
	return backend.Status{}
}

// statusError describes a failed call. Index is -1 if it concerned no card.
// Codes arrive with either sign, and the error keeps the one that came. XRE 5
// also passes on those of its CUDA look-alike.
func statusError(xre5 bool, index int, call string, raw int) *device.Error {
	code := max(raw, -raw)
	s := ownStatus(code, call)
	if xre5 && (s.Name == "" || fitsCUDA(code, call)) {
		s = cudastatus.Of(code)
		if code == cudaNoDevice {
			s.Meaning = "the runtime sees no card; check XPU_VISIBLE_DEVICES, CUDA_VISIBLE_DEVICES and access to /dev/xpu*"
		}
	}
	return s.Explain(backendName, index, call, raw)
}

func (d *driver) explain(index int, r C.sl_outcome) *device.Error {
	if code := int(r.status); r.function >= C.SL_FIRST_LOOK_ALIKE {
		return cudastatus.Of(code).Explain(backendName, index, symbols[r.function], code)
	}
	return statusError(bool(d.blank.xre5), index, symbols[r.function], int(r.status))
}

// failure returns the error of an outcome, or nil.
func (d *driver) failure(index int, r C.sl_outcome) error {
	if r.status == 0 {
		return nil
	}
	// A thread that never chose a card reports 0, which may be absent or unusable.
	if bool(r.unrestored) && !opened.Has(int(r.earlier)) {
		return nil
	}
	err := d.explain(index, r)
	if r.acted {
		// The call took effect, or yet may. No other error would stop the caller
		// from freeing an address again, or reusing memory under a running copy.
		err.Kind = device.ErrDeviceLost
	}
	return err
}

// unavailable explains a failure that, whatever its code, leaves nothing to use.
func (d *driver) unavailable(index int, r C.sl_outcome) error {
	err := d.explain(index, r)
	err.Kind = device.ErrUnavailable
	return err
}

// isRefusal reports whether the runtime does not know what it was asked for.
func isRefusal(err error) bool {
	return errors.Is(err, device.ErrInvalid) || errors.Is(err, device.ErrUnsupported)
}
