package customdevice

// #include "calls.h"
import "C"

import (
	"errors"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/internal/backend"
)

// handle is one Open of a card.
type handle struct {
	*card
	*backend.Guard
	info device.Info
	caps device.Capabilities

	trustFree bool           // the plugin's free figure says what cannot be allocated
	spare     *device.Stream // see remedies.spareStream
}

func newHandle(c *card, info device.Info) (device.Device, error) {
	h := &handle{card: c, info: info}
	h.Guard = backend.NewGuard(info.Spec(), h.release)
	h.findCapabilities()
	h.trustFree = h.caps.MemoryInfo != nil && !hasHostFigures(info)
	if c.lib.remedies.spareStream {
		s, err := h.NewStream(0)
		if err != nil {
			return nil, err
		}
		h.spare = &s
	}
	c.opens.Add(1)
	c.lib.opened.Add(c.index, h.Guard, h)
	return h, nil
}

func (h *handle) retain() (device.Device, error) {
	guard, err := h.Retain()
	if err != nil {
		return nil, err
	}
	second := &handle{card: h.card, Guard: guard, info: h.info, trustFree: h.trustFree}
	second.findCapabilities()
	h.lib.opened.Add(h.index, guard, second)
	return second, nil
}

// release runs once the handle is closed and its last call has ended.
func (h *handle) release() error {
	defer h.opens.Add(-1)
	if h.spare == nil {
		return nil
	}
	return h.failure(h.destroyStream(*h.spare))
}

func (h *handle) Info() device.Info { return h.info }

func (h *handle) Capabilities() device.Capabilities { return h.caps }

func (h *handle) findCapabilities() {
	has := h.lib.has
	h.caps.Retain = h.retain
	if h.info.Memory > 0 && has(C.SL_device_memory_stats) && !h.lib.remedies.ignoreFree {
		h.caps.MemoryInfo = h.memoryInfo
	}
	if has(C.SL_query_event) {
		h.caps.QueryEvent = h.queryEvent
	}
	if has(C.SL_query_stream) {
		h.caps.QueryStream = h.queryStream
	}
	if has(C.SL_stream_wait_event) {
		h.caps.StreamWaitEvent = h.streamWaitEvent
	}
	if has(C.SL_synchronize_device) {
		h.caps.WaitDevice = h.waitDevice
	}
	if has(C.SL_create_stream) {
		h.caps.CheckStream = h.checkStream
	}
	if has(C.SL_device_memory_set) {
		h.caps.SyncFill = h.fill
	}
	if has(C.SL_memory_copy_p2p) {
		h.caps.SyncPeerCopy = h.peerCopy
	}
	if has(C.SL_host_memory_allocate, C.SL_host_memory_deallocate) {
		h.caps.Pinned = &device.PinnedMemory{Alloc: h.allocPinned, Free: h.freePinned}
	}
	// Paddle never queues a copy without a stream, so a plugin need not expect it.
	if has(C.SL_create_stream, C.SL_async_memory_copy_h2d, C.SL_async_memory_copy_d2h, C.SL_async_memory_copy_d2d) {
		h.caps.Async = &device.AsyncCopy{Upload: h.queueUpload, Download: h.queueDownload, Copy: h.queueCopy}
	}
	if has(C.SL_create_stream, C.SL_async_memory_copy_p2p) {
		h.caps.Peer = &device.PeerCopy{Copy: h.queuePeerCopy}
	}
}

// leave ends a call that reached the plugin.
func (h *handle) leave(r C.sl_outcome) error { return h.Exit(h.failure(r)) }

// made returns the error of a call that makes something. If that worked but the
// thread could not be restored, the caller gets only an error, so undo takes it back.
func (h *handle) made(r C.sl_outcome, undo func() C.sl_outcome) error {
	err := h.failure(r)
	if err != nil && r.failed.status == C.SLUICE_SUCCESS {
		return errors.Join(err, h.failure(undo()))
	}
	return err
}

func (h *handle) Bind() (device.Binding, error) {
	if err := h.Enter(nil); err != nil {
		return 0, err
	}
	r := C.sl_plugin_bind(h.c)
	if err := h.made(r, func() C.sl_outcome { return C.sl_plugin_unbind(h.c, r.value) }); err != nil {
		return 0, h.Exit(err)
	}
	h.Bound()
	return device.Binding(r.value), nil
}

// Unbind works after Close too, since the thread must be restored.
func (h *handle) Unbind(b device.Binding) error {
	kind := b &^ C.SL_BINDING_DEVICE
	if err := h.EnterUnbind(kind == C.SL_BINDING_OWN || b == C.SL_BINDING_SHARED); err != nil {
		return err
	}
	return h.ExitUnbind(h.failure(C.sl_plugin_unbind(h.c, C.uint64_t(b))))
}

func (h *handle) Close() error {
	h.lib.opened.Remove(h.index, h)
	return h.Guard.Close()
}
