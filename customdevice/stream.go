package customdevice

// #include "calls.h"
import "C"

import (
	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/internal/signals"
)

// NewStream ignores the priority, for which the ABI has no place.
func (h *handle) NewStream(int) (device.Stream, error) {
	if err := h.Enter(nil); err != nil {
		return 0, err
	}
	defer signals.Protect()()
	r := h.inTurn(C.SL_create_stream, func() C.sl_outcome {
		var r C.sl_outcome
		if s, ok := h.idleStreams.take(); ok {
			r.value = C.uint64_t(s)
		} else {
			r = C.sl_plugin_new_stream(h.c)
		}
		if r.failed.status == C.SLUICE_SUCCESS {
			h.events.streamMade(device.Stream(r.value))
		}
		return r
	})
	if err := h.Exit(h.made(r, func() C.sl_outcome { return h.destroyStream(device.Stream(r.value)) })); err != nil {
		return 0, err
	}
	return device.Stream(r.value), nil
}

func (h *handle) DestroyStream(s device.Stream) error {
	if err := h.Enter(nil); err != nil {
		return err
	}
	return h.leave(h.destroyStream(s))
}

func (c *card) destroyStream(s device.Stream) C.sl_outcome {
	return c.inTurn(C.SL_destroy_stream, func() C.sl_outcome {
		r := C.sl_plugin_destroy_stream(c.c, C.uintptr_t(s))
		if r.failed.status == C.SLUICE_SUCCESS {
			c.events.streamDestroyed(s)
			if c.lib.has(C.SL_create_stream) && !c.lib.has(C.SL_destroy_stream) {
				c.idleStreams.put(s)
			}
		}
		return r
	})
}

// checkStream judges only NULL. The ABI has no default stream, and a plugin whose
// streams are objects may dereference the handle; a new stream shows which kind this is.
func (h *handle) checkStream(s device.Stream) error {
	if err := h.Enter(nil); err != nil {
		return err
	}
	if s != 0 {
		return h.Exit(nil)
	}
	sample, err := h.NewStream(0)
	if err == nil {
		err = h.DestroyStream(sample)
	}
	if err == nil && sample != 0 {
		err = h.Invalid("CheckStream", "the plugin has no null stream; pass one that its create_stream made")
	}
	return h.Exit(err)
}

func (h *handle) WaitStream(s device.Stream) error {
	if err := h.Enter(nil); err != nil {
		return err
	}
	return h.ExitWait(h.failure(h.waitStream(s)))
}

func (c *card) waitStream(s device.Stream) C.sl_outcome {
	return c.inTurn(c.lib.streamWaitSlot, func() C.sl_outcome { return C.sl_plugin_wait_stream(c.c, C.uintptr_t(s)) })
}

func (h *handle) waitDevice() error {
	if err := h.Enter(nil); err != nil {
		return err
	}
	return h.ExitWait(h.failure(h.inTurn(C.SL_synchronize_device, func() C.sl_outcome { return C.sl_plugin_wait_device(h.c) })))
}

func (h *handle) queryStream(s device.Stream) (bool, error) {
	if err := h.Enter(nil); err != nil {
		return false, err
	}
	return h.leaveQuery(h.inTurn(C.SL_query_stream, func() C.sl_outcome { return C.sl_plugin_query_stream(h.c, C.uintptr_t(s)) }))
}

func (h *handle) leaveQuery(r C.sl_outcome) (bool, error) {
	err := h.leave(r)
	return err == nil && r.value != 0, err
}

func (h *handle) streamWaitEvent(s device.Stream, e device.Event) error {
	if err := h.Enter(nil); err != nil {
		return err
	}
	return h.leave(h.inTurn(C.SL_stream_wait_event, func() C.sl_outcome {
		return C.sl_plugin_stream_wait_event(h.c, C.uintptr_t(s), C.uintptr_t(e))
	}))
}
