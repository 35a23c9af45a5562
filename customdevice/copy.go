package customdevice

// #include "calls.h"
import "C"

import "github.com/sluice/sluice/device"

// runCopy ends a copy or fill that EnterCopy has admitted, by making its call.
func (h *handle) runCopy(slot C.int, call func() C.sl_outcome) error {
	return h.ExitCopy(h.failure(h.inTurn(slot, call)))
}

func (h *handle) Upload(dst device.Addr, src []byte) error {
	if ok, err := h.EnterCopy("Upload", int64(len(src)), nil); !ok {
		return err
	}
	return h.runCopy(C.SL_memory_copy_h2d, func() C.sl_outcome {
		return C.sl_plugin_upload(h.c, C.uintptr_t(dst), first(src), C.size_t(len(src)))
	})
}

func (h *handle) Download(dst []byte, src device.Addr) error {
	if ok, err := h.EnterCopy("Download", int64(len(dst)), nil); !ok {
		return err
	}
	return h.runCopy(C.SL_memory_copy_d2h, func() C.sl_outcome {
		return C.sl_plugin_download(h.c, first(dst), C.uintptr_t(src), C.size_t(len(dst)))
	})
}

func (h *handle) Copy(dst, src device.Addr, size int64) error {
	const op = "Copy"
	if ok, err := h.EnterCopy(op, size, h.CheckApart(op, dst, src, size)); !ok {
		return err
	}
	return h.runCopy(C.SL_memory_copy_d2d, func() C.sl_outcome {
		return C.sl_plugin_copy(h.c, C.uintptr_t(dst), C.uintptr_t(src), C.size_t(size))
	})
}

func (h *handle) fill(dst device.Addr, value byte, size int64) error {
	if ok, err := h.EnterCopy("SyncFill", size, nil); !ok {
		return err
	}
	return h.runCopy(C.SL_device_memory_set, func() C.sl_outcome {
		return C.sl_plugin_fill(h.c, C.uintptr_t(dst), C.uint8_t(value), C.size_t(size))
	})
}

func (h *handle) queueUpload(s device.Stream, dst device.Addr, src []byte) error {
	if ok, err := h.EnterCopy("Async.Upload", int64(len(src)), nil); !ok {
		return err
	}
	return h.runCopy(C.SL_async_memory_copy_h2d, func() C.sl_outcome {
		return C.sl_plugin_queue_upload(h.c, C.uintptr_t(s), C.uintptr_t(dst), first(src), C.size_t(len(src)))
	})
}

func (h *handle) queueDownload(s device.Stream, dst []byte, src device.Addr) error {
	if ok, err := h.EnterCopy("Async.Download", int64(len(dst)), nil); !ok {
		return err
	}
	return h.runCopy(C.SL_async_memory_copy_d2h, func() C.sl_outcome {
		return C.sl_plugin_queue_download(h.c, C.uintptr_t(s), first(dst), C.uintptr_t(src), C.size_t(len(dst)))
	})
}

func (h *handle) queueCopy(s device.Stream, dst, src device.Addr, size int64) error {
	const op = "Async.Copy"
	if ok, err := h.EnterCopy(op, size, h.CheckApart(op, dst, src, size)); !ok {
		return err
	}
	return h.runCopy(C.SL_async_memory_copy_d2d, func() C.sl_outcome {
		return C.sl_plugin_queue_copy(h.c, C.uintptr_t(s), C.uintptr_t(dst), C.uintptr_t(src), C.size_t(size))
	})
}

func (h *handle) peerCopy(dst, src device.PeerAddr, size int64) error {
	return h.between("SyncPeerCopy", dst, src, size, func(to, from *handle) C.sl_outcome {
		return C.sl_plugin_peer_copy(h.c, to.c, from.c, C.uintptr_t(dst.Addr), C.uintptr_t(src.Addr), C.size_t(size))
	})
}

func (h *handle) queuePeerCopy(s device.Stream, dst, src device.PeerAddr, size int64) error {
	return h.between("Peer.Copy", dst, src, size, func(to, from *handle) C.sl_outcome {
		return C.sl_plugin_queue_peer_copy(h.c, C.uintptr_t(s), to.c, from.c, C.uintptr_t(dst.Addr), C.uintptr_t(src.Addr), C.size_t(size))
	})
}

// between runs a copy from one open card to another.
func (h *handle) between(op string, dst, src device.PeerAddr, size int64, run func(to, from *handle) C.sl_outcome) error {
	if ok, err := h.EnterCopy(op, size, h.CheckTwoCards(op, dst, src, size)); !ok {
		return err
	}
	return h.ExitCopy(h.lib.opened.Between(op, h.info.Backend, dst.Index, src.Index, func(to, from *handle) error {
		return h.failure(run(to, from))
	}))
}
