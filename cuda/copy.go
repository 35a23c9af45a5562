package cuda

// #include "calls.h"
import "C"

import (
	"cmp"

	"github.com/sluice/sluice/device"
)

func (g *gpu) Upload(dst device.Addr, src []byte) error {
	if ok, err := g.EnterCopy("Upload", int64(len(src)), nil); !ok {
		return err
	}
	return g.ExitCopy(g.copies.run(func(s C.uintptr_t) C.sl_result {
		return C.sl_cuda_upload(&g.card, s, C.CUdeviceptr(dst), first(src), C.size_t(len(src)))
	}))
}

func (g *gpu) Download(dst []byte, src device.Addr) error {
	if ok, err := g.EnterCopy("Download", int64(len(dst)), nil); !ok {
		return err
	}
	return g.ExitCopy(g.copies.run(func(s C.uintptr_t) C.sl_result {
		return C.sl_cuda_download(&g.card, s, first(dst), C.CUdeviceptr(src), C.size_t(len(dst)))
	}))
}

func (g *gpu) Copy(dst, src device.Addr, size int64) error {
	if ok, err := g.EnterCopy("Copy", size, g.CheckApart("Copy", dst, src, size)); !ok {
		return err
	}
	return g.ExitCopy(g.copies.run(func(s C.uintptr_t) C.sl_result {
		return C.sl_cuda_copy(&g.card, s, C.CUdeviceptr(dst), C.CUdeviceptr(src), C.size_t(size))
	}))
}

func (g *gpu) queueUpload(s device.Stream, dst device.Addr, src []byte) error {
	const op = "Async.Upload"
	if ok, err := g.EnterCopy(op, int64(len(src)), g.checkStream(op, s)); !ok {
		return err
	}
	return g.leaveCopy(C.sl_cuda_queue_upload(&g.card, C.uintptr_t(s), C.CUdeviceptr(dst), first(src), C.size_t(len(src))))
}

func (g *gpu) queueDownload(s device.Stream, dst []byte, src device.Addr) error {
	const op = "Async.Download"
	if ok, err := g.EnterCopy(op, int64(len(dst)), g.checkStream(op, s)); !ok {
		return err
	}
	return g.leaveCopy(C.sl_cuda_queue_download(&g.card, C.uintptr_t(s), first(dst), C.CUdeviceptr(src), C.size_t(len(dst))))
}

func (g *gpu) queueCopy(s device.Stream, dst, src device.Addr, size int64) error {
	const op = "Async.Copy"
	if ok, err := g.EnterCopy(op, size, cmp.Or(g.checkStream(op, s), g.CheckApart(op, dst, src, size))); !ok {
		return err
	}
	return g.leaveCopy(C.sl_cuda_queue_copy(&g.card, C.uintptr_t(s), C.CUdeviceptr(dst), C.CUdeviceptr(src), C.size_t(size)))
}

func (g *gpu) queueFill(s device.Stream, dst device.Addr, value byte, size int64) error {
	if ok, err := g.EnterCopy("Fill", size, g.checkStream("Fill", s)); !ok {
		return err
	}
	return g.leaveCopy(C.sl_cuda_queue_fill(&g.card, C.uintptr_t(s), C.CUdeviceptr(dst), C.uint8_t(value), C.size_t(size)))
}
