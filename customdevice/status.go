package customdevice

// #include <stdlib.h>
// #include "calls.h"
import "C"

import (
	"unsafe"

	"github.com/sluice/sluice/device"
)

// takeText frees a string from C.
func takeText(text *C.char) string {
	defer C.free(unsafe.Pointer(text))
	return printable(C.GoString(text))
}

// statusError describes a failed slot, or returns nil. It consumes f.
func statusError(f C.sl_failure) *device.Error {
	if f.status == C.SLUICE_SUCCESS {
		return nil
	}
	var allocates, creates, releases bool
	switch f.slot {
	case C.SL_device_memory_allocate, C.SL_host_memory_allocate:
		allocates = true
	case C.SL_create_stream, C.SL_create_event:
		creates = true
	case C.SL_device_memory_deallocate, C.SL_host_memory_deallocate, C.SL_destroy_stream, C.SL_destroy_event:
		releases = true
	}
	e := &device.Error{Call: slotName(f.slot), Code: int(f.status), Text: "unrecognised status"}
	switch {
	case bool(f.threw):
		e.Text = "C++ exception: " + takeText(f.what)
		if releases {
			e.Kind = device.ErrDeviceLost // it may have taken effect, so it must not be repeated
		} else if f.status == C.SL_THREW_BAD_ALLOC {
			e.Kind = device.ErrOutOfMemory
		}
	case f.status == C.SLUICE_FAILED && (allocates || creates):
		e.Text, e.Kind = "FAILED: out of resources", device.ErrOutOfMemory
	case f.status == C.SLUICE_FAILED:
		e.Text = "FAILED: the plugin could not do it"
	case f.status == C.SLUICE_ERROR:
		e.Text, e.Kind = "ERROR: the plugin refused the call", device.ErrInvalid
	case f.status == C.SLUICE_INTERNAL_ERROR:
		e.Text, e.Kind = "INTERNAL_ERROR: the device or its plugin is broken", device.ErrDeviceLost
	}
	// The size was checked, and some plugins say that they are full with ERROR or an exception.
	if allocates && f.status != C.SLUICE_INTERNAL_ERROR {
		e.Kind = device.ErrOutOfMemory
	}
	return e
}

// failure is statusError for a card, or for none if index is -1.
func (l *library) failure(index int, f C.sl_failure) *device.Error {
	e := statusError(f)
	if e != nil {
		e.Backend, e.Index = l.deviceType, index
	}
	return e
}

// failure returns the error of an outcome, or nil. It consumes r's texts.
func (c *card) failure(r C.sl_outcome) error {
	failed, unrestored := c.lib.failure(c.index, r.failed), c.lib.failure(c.index, r.unrestored)
	if failed != nil {
		return failed
	}
	// A thread that never chose a device reports a default, such as 0, and
	// nobody relies on that card unless it is open.
	if unrestored != nil && c.lib.inUse(int(r.earlier)) {
		// The call took effect. No other error would stop the caller from, say,
		// freeing the same address again.
		unrestored.Text += ", on restoring the thread's earlier device"
		unrestored.Kind = device.ErrDeviceLost
		return unrestored
	}
	return nil
}
