package cuda

// #include "calls.h"
import "C"

import (
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/sluice/sluice/device"
)

// gpu is one Open of a card, with its own reference to the primary context.
// Every operation has the shape: check the arguments, enter, one C call, leave.
type gpu struct {
	card C.sl_card
	info device.Info
	caps device.Capabilities

	gate     gate
	bindings atomic.Int64 // Binds not yet undone; each counts as a call in flight
}

func (g *gpu) Info() device.Info { return g.info }

func (g *gpu) Capabilities() device.Capabilities { return g.caps }

func (g *gpu) findCapabilities(d *driver) (err error) {
	g.caps.DestroyPending = true
	if d.has(C.SL_cuMemGetInfo_v2) {
		g.caps.MemoryInfo = g.memoryInfo
	}
	if d.has(C.SL_cuEventQuery) {
		g.caps.QueryEvent = g.queryEvent
	}
	if d.has(C.SL_cuStreamQuery) {
		g.caps.QueryStream = g.queryStream
	}
	if d.has(C.SL_cuStreamWaitEvent) {
		g.caps.StreamWaitEvent = g.streamWaitEvent
	}
	if d.has(C.SL_cuMemsetD8Async) {
		g.caps.Fill = g.queueFill
	}
	if d.has(C.SL_cuMemcpyHtoDAsync_v2, C.SL_cuMemcpyDtoHAsync_v2, C.SL_cuMemcpyDtoDAsync_v2) {
		g.caps.Async = &device.AsyncCopy{Upload: g.queueUpload, Download: g.queueDownload, Copy: g.queueCopy}
	}
	if d.has(C.SL_cuMemHostAlloc, C.SL_cuMemFreeHost) {
		g.caps.Pinned = &device.PinnedMemory{Alloc: g.allocPinned, Free: g.freePinned, Portable: true}
	}
	if d.has(C.SL_cuMemcpyPeerAsync) {
		g.caps.Peer = &device.PeerCopy{Copy: g.queuePeerCopy, SharedEvents: g.caps.StreamWaitEvent != nil}
	}
	g.caps.Virtual, err = g.findVirtual(d)
	return err
}

// enter starts a call, unless the device is closed or refused, the verdict on
// the call's arguments, is an error.
func (g *gpu) enter(refused error) error {
	if !g.gate.enter() {
		return fmt.Errorf("%s: %w: it was closed", g.info.Spec(), device.ErrUnavailable)
	}
	if refused != nil {
		return g.exit(refused)
	}
	return nil
}

// leave ends a call that reached the driver.
func (g *gpu) leave(r C.sl_result) error { return g.exit(g.failure(r)) }

// exit ends a call whose outcome is err.
func (g *gpu) exit(err error) error {
	if g.gate.leave() {
		if failed := g.failure(C.sl_cuda_release(&g.card)); failed != nil {
			return errors.Join(err, failed)
		}
	}
	return err
}

// leaveMade ends a call that makes something. If that worked but the thread
// could not be restored, the caller gets only an error, so undo takes it back.
func (g *gpu) leaveMade(r C.sl_result, undo func() C.sl_result) (uint64, error) {
	err := g.failure(r)
	if err != nil && r.acted {
		err = errors.Join(err, g.failure(undo()))
	}
	if err := g.exit(err); err != nil {
		return 0, err
	}
	return uint64(r.value), nil
}

func (g *gpu) failure(r C.sl_result) error { return failure(g.info.Index, r) }

// invalid reports an argument that the operation op refuses.
func (g *gpu) invalid(op, why string) error {
	return fmt.Errorf("%s: %s: %w: %s", g.info.Spec(), op, device.ErrInvalid, why)
}

// Bind pushes the context, and Unbind pops it. The thread's own stack of
// contexts remembers the earlier one, so a Binding only identifies the card.
func (g *gpu) Bind() (device.Binding, error) {
	if err := g.enter(nil); err != nil {
		return 0, err
	}
	if err := g.failure(C.sl_cuda_bind(&g.card)); err != nil {
		return 0, g.exit(err)
	}
	g.bindings.Add(1)
	return device.Binding(g.card.context), nil
}

// Unbind works after Close too, since the thread must be restored.
func (g *gpu) Unbind(b device.Binding) error {
	for b == device.Binding(g.card.context) {
		n := g.bindings.Load()
		if n == 0 {
			break
		}
		if g.bindings.CompareAndSwap(n, n-1) {
			return g.leave(C.sl_cuda_unbind(&g.card))
		}
	}
	return g.enter(g.invalid("Unbind", "it matches no Bind of this device"))
}

// Close does not wait for calls in flight: the last of them releases the context.
func (g *gpu) Close() error {
	opened.remove(g)
	if g.gate.close() {
		return g.failure(C.sl_cuda_release(&g.card))
	}
	return nil
}
