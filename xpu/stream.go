package xpu

// #include "calls.h"
import "C"

import (
	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/internal/signals"
)

// NewStream ignores the priority, since the runtime has one level.
func (c *card) NewStream(int) (device.Stream, error) {
	if err := c.Enter(nil); err != nil {
		return 0, err
	}
	defer signals.Protect()()
	r := C.sl_xpu_new_stream(&c.target)
	s, err := c.made("NewStream", r, func() C.sl_outcome { return C.sl_xpu_destroy_stream(&c.target, r.value) })
	return device.Stream(s), c.Exit(err)
}

func (c *card) DestroyStream(s device.Stream) error {
	var refused error
	if s == 0 {
		refused = c.Invalid("DestroyStream", "the default stream belongs to the runtime")
	}
	if err := c.Enter(refused); err != nil {
		return err
	}
	return c.leave(C.sl_xpu_destroy_stream(&c.target, C.uintptr_t(s)))
}

func (c *card) WaitStream(s device.Stream) error {
	if err := c.Enter(nil); err != nil {
		return err
	}
	return c.leaveWait(C.sl_xpu_wait_stream(&c.target, C.uintptr_t(s)))
}

func (c *card) streamWaitEvent(s device.Stream, e device.Event) error {
	if err := c.Enter(c.CheckEvent("StreamWaitEvent", e)); err != nil {
		return err
	}
	return c.leave(C.sl_xpu_queue_wait(&c.target, C.uintptr_t(s), C.uintptr_t(e)))
}

func (c *card) NewEvent() (device.Event, error) {
	if err := c.Enter(nil); err != nil {
		return 0, err
	}
	r := C.sl_xpu_new_event(&c.target)
	e, err := c.made("NewEvent", r, func() C.sl_outcome { return C.sl_xpu_destroy_event(&c.target, r.value) })
	return device.Event(e), c.Exit(err)
}

func (c *card) DestroyEvent(e device.Event) error {
	if err := c.Enter(c.CheckEvent("DestroyEvent", e)); err != nil {
		return err
	}
	return c.leave(C.sl_xpu_destroy_event(&c.target, C.uintptr_t(e)))
}

func (c *card) RecordEvent(e device.Event, s device.Stream) error {
	if err := c.Enter(c.CheckEvent("RecordEvent", e)); err != nil {
		return err
	}
	return c.leave(C.sl_xpu_record_event(&c.target, C.uintptr_t(e), C.uintptr_t(s)))
}

func (c *card) WaitEvent(e device.Event) error {
	if err := c.Enter(c.CheckEvent("WaitEvent", e)); err != nil {
		return err
	}
	return c.leaveWait(C.sl_xpu_wait_event(&c.target, C.uintptr_t(e)))
}

func (c *card) queryEvent(e device.Event) (bool, error) {
	if err := c.Enter(c.CheckEvent("QueryEvent", e)); err != nil {
		return false, err
	}
	r := C.sl_xpu_query_event(&c.target, C.uintptr_t(e))
	err := c.leave(r)
	return err == nil && r.value != 0, err
}
