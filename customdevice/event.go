package customdevice

// #include "calls.h"
import "C"

import "github.com/sluice/sluice/device"

// events is where a card's events come from. Its methods run within a call
// that the handle has admitted.
type events interface {
	create(h *handle) (device.Event, error)
	destroy(h *handle, e device.Event) error
	record(h *handle, e device.Event, s device.Stream) error
	wait(h *handle, e device.Event) error

	// These two run in the turn of the call that made or destroyed the stream.
	streamMade(s device.Stream)
	streamDestroyed(s device.Stream)
}

func (h *handle) NewEvent() (device.Event, error) {
	if err := h.Enter(nil); err != nil {
		return 0, err
	}
	e, err := h.events.create(h)
	return e, h.Exit(err)
}

func (h *handle) DestroyEvent(e device.Event) error {
	if err := h.Enter(nil); err != nil {
		return err
	}
	return h.Exit(h.events.destroy(h, e))
}

func (h *handle) RecordEvent(e device.Event, s device.Stream) error {
	if err := h.Enter(nil); err != nil {
		return err
	}
	return h.Exit(h.events.record(h, e, s))
}

func (h *handle) WaitEvent(e device.Event) error {
	if err := h.Enter(nil); err != nil {
		return err
	}
	return h.ExitWait(h.events.wait(h, e))
}

func (h *handle) queryEvent(e device.Event) (bool, error) {
	if err := h.Enter(nil); err != nil {
		return false, err
	}
	return h.leaveQuery(h.inTurn(C.SL_query_event, func() C.sl_outcome { return C.sl_plugin_query_event(h.c, C.uintptr_t(e)) }))
}

// pluginEvents are those of the plugin's own slots.
type pluginEvents struct{}

func (pluginEvents) create(h *handle) (device.Event, error) {
	r := h.inTurn(C.SL_create_event, func() C.sl_outcome { return C.sl_plugin_new_event(h.c) })
	e := device.Event(r.value)
	if err := h.made(r, func() C.sl_outcome { return h.destroyEvent(e) }); err != nil {
		return 0, err
	}
	return e, nil
}

func (c *card) destroyEvent(e device.Event) C.sl_outcome {
	return c.inTurn(C.SL_destroy_event, func() C.sl_outcome { return C.sl_plugin_destroy_event(c.c, C.uintptr_t(e)) })
}

func (pluginEvents) destroy(h *handle, e device.Event) error { return h.failure(h.destroyEvent(e)) }

func (pluginEvents) record(h *handle, e device.Event, s device.Stream) error {
	return h.failure(h.inTurn(C.SL_record_event, func() C.sl_outcome {
		return C.sl_plugin_record_event(h.c, C.uintptr_t(e), C.uintptr_t(s))
	}))
}

func (pluginEvents) wait(h *handle, e device.Event) error {
	return h.failure(h.inTurn(C.SL_synchronize_event, func() C.sl_outcome { return C.sl_plugin_wait_event(h.c, C.uintptr_t(e)) }))
}

func (pluginEvents) streamMade(device.Stream)      {}
func (pluginEvents) streamDestroyed(device.Stream) {}
