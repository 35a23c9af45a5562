package memory

import (
	"context"
	"errors"
	"time"

	"github.com/sluice/sluice/device"
)

// Streams and events take device memory too, so a driver may refuse one while the
// pool holds idle memory.

// makeRoom gives one piece of idle device memory back, and reports whether the
// driver has it. It waits for no queued work, and only briefly for the driver.
func (p *Pool) makeRoom(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, tidyPatience)
	defer cancel()
	h := p.device
	before := h.supply.frees.Load()
	if !p.beginRelease() {
		return false
	}
	for freed := h.freed.next(); h.isReleasing() && ctx.Err() == nil; freed = h.freed.next() {
		select {
		case <-freed:
		case <-ctx.Done():
		}
	}
	return h.supply.frees.Load() != before
}

// beginRelease starts no release beside another, since each may hold a thread for
// as long as the device is busy.
func (p *Pool) beginRelease() (begun bool) {
	h := p.device
	if h.isReleasing() || p.beginCall() != nil {
		return false
	}
	defer p.calls.Done()
	if p.checkCaptures() != nil {
		return false
	}
	_, busy := h.idleStamps()
	p.report(h.poll(busy))
	offered := 0
	leaving := h.detach(func(spare) bool {
		offered++
		return offered == 1
	})
	if len(leaving) > 0 {
		p.calls.Go(func() {
			_, err := h.release(leaving)
			p.report(err)
		})
	}
	return len(leaving) > 0
}

func (h *heap) isReleasing() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.leaving > 0
}

func (p *Pool) allocDeadline() time.Time { return time.Now().Add(max(0, p.config.AllocTimeout)) }

// withRoom repeats create while it fails for lack of memory that the pool can give
// back. Like an allocation, it waits until the deadline for the work on that memory,
// and a moment longer for the driver.
func withRoom[H device.Stream | device.Event](p *Pool, deadline time.Time, create func() (H, error)) (H, error) {
	for {
		handle, err := create()
		if !errors.Is(err, device.ErrOutOfMemory) {
			return handle, p.health.Note(err)
		}
		if time.Since(deadline) > grace || !p.awaitRoom(deadline) {
			return handle, err
		}
	}
}

func (p *Pool) awaitRoom(deadline time.Time) bool {
	h := p.device
	for before := h.supply.frees.Load(); ; {
		freed := h.freed.next()
		if p.makeRoom(context.Background()) || h.supply.frees.Load() != before {
			return true
		}
		idle, busy := h.idleStamps()
		if idle == 0 && !h.isReleasing() || !time.Now().Before(deadline) || p.usable() != nil {
			return h.supply.frees.Load() != before
		}
		// Not all that makes memory idle is announced, so it looks again soon.
		p.report(p.waitAny(time.Now().Add(min(maxPause, time.Until(deadline))), freed, quickestRetry, p.waitable(busy)))
	}
}
