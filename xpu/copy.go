package xpu

// #include "calls.h"
import "C"

import (
	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/internal/backend"
)

func (c *card) Upload(dst device.Addr, src []byte) error {
	if ok, err := c.EnterCopy("Upload", int64(len(src)), nil); !ok {
		return err
	}
	return c.leaveCopy(C.sl_xpu_upload(&c.target, C.uintptr_t(dst), first(src), C.uint64_t(len(src))))
}

func (c *card) Download(dst []byte, src device.Addr) error {
	if ok, err := c.EnterCopy("Download", int64(len(dst)), nil); !ok {
		return err
	}
	return c.leaveCopy(C.sl_xpu_download(&c.target, first(dst), C.uintptr_t(src), C.uint64_t(len(dst))))
}

func (c *card) Copy(dst, src device.Addr, size int64) error {
	if ok, err := c.EnterCopy("Copy", size, c.CheckApart("Copy", dst, src, size)); !ok {
		return err
	}
	return c.leaveCopy(C.sl_xpu_copy(&c.target, C.uintptr_t(dst), C.uintptr_t(src), C.uint64_t(size)))
}

func (c *card) queueUpload(s device.Stream, dst device.Addr, src []byte) error {
	if ok, err := c.EnterCopy("Async.Upload", int64(len(src)), nil); !ok {
		return err
	}
	return c.leaveCopy(C.sl_xpu_queue_upload(&c.target, C.uintptr_t(s), C.uintptr_t(dst), first(src), C.uint64_t(len(src))))
}

func (c *card) queueDownload(s device.Stream, dst []byte, src device.Addr) error {
	if ok, err := c.EnterCopy("Async.Download", int64(len(dst)), nil); !ok {
		return err
	}
	return c.leaveCopy(C.sl_xpu_queue_download(&c.target, C.uintptr_t(s), first(dst), C.uintptr_t(src), C.uint64_t(len(dst))))
}

func (c *card) queueCopy(s device.Stream, dst, src device.Addr, size int64) error {
	const op = "Async.Copy"
	if ok, err := c.EnterCopy(op, size, c.CheckApart(op, dst, src, size)); !ok {
		return err
	}
	return c.leaveCopy(C.sl_xpu_queue_copy(&c.target, C.uintptr_t(s), C.uintptr_t(dst), C.uintptr_t(src), C.uint64_t(size)))
}

// opened holds the cards that a peer copy may name.
var opened backend.Registry[*card]

func (c *card) peerCopy(dst, src device.PeerAddr, size int64) error {
	const op = "SyncPeerCopy"
	if ok, err := c.EnterCopy(op, size, c.CheckTwoCards(op, dst, src, size)); !ok {
		return err
	}
	return c.ExitCopy(opened.Between(op, backendName, dst.Index, src.Index, func(to, from *card) error {
		return from.failure(C.sl_xpu_send(&from.target, to.target.id, C.uintptr_t(dst.Addr), C.uintptr_t(src.Addr), C.uint64_t(size)))
	}))
}
