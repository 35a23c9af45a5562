package memory

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/internal/place"
	"github.com/sluice/sluice/internal/timeline"
)

// Trim gives back to the driver all memory, of every kind, that shares no segment
// with a live buffer. What is idle goes at once. For the rest it waits, until
// ctx ends, for the work that was queued before it was freed.
//
// Trim also returns the failures since the last Trim that had no caller to go
// to, such as that of destroying an event.
func (p *Pool) Trim(ctx context.Context) error {
	return p.trim(ctx, p.heaps...)
}

// TrimHost is Trim for pinned memory alone.
func (p *Pool) TrimHost(ctx context.Context) error {
	return p.trim(ctx, p.host, p.staging)
}

func (p *Pool) trim(ctx context.Context, heaps ...*heap) error {
	if err := checkContext(ctx); err != nil {
		return err
	}
	if err := p.beginCall(); err != nil {
		return err
	}
	// A driver's free can stall, and ctx must still be honoured.
	result := make(chan error)
	go func() {
		defer p.calls.Done()
		p.reap(math.MaxInt)
		err := trimHeaps(ctx, heaps)
		select {
		case result <- err:
		case <-ctx.Done():
			if err != ctx.Err() { //nolint:errorlint // only the bare error says nothing new
				p.report(err)
			}
		}
	}()
	select {
	case err := <-result:
		return join(err, p.takeReports())
	case <-ctx.Done():
		return ctx.Err()
	}
}

// trimHeaps releases all that it can, whatever fails.
func trimHeaps(ctx context.Context, heaps []*heap) (err error) {
	var busy timeline.Stamps
	for _, h := range heaps {
		_, stamps := h.idleStamps()
		for _, st := range stamps {
			busy = busy.With(st)
		}
	}
	var pending timeline.Stamps
	for _, st := range busy {
		if failure := st.Poll(); failure != nil {
			err = join(err, failure)
		} else {
			pending = pending.With(st)
		}
	}
	if err = join(err, releaseAll(heaps)); len(pending) == 0 {
		return err
	}
	err = join(err, pending.Wait(ctx))
	if ctx.Err() != nil {
		return err
	}
	return join(err, releaseAll(heaps))
}

func releaseAll(heaps []*heap) (err error) {
	for _, h := range heaps {
		// The lock makes a Trim wait for the frees that another has begun.
		h.trimming.Lock()
		_, failure := h.release(h.detach(math.MaxInt64))
		h.trimming.Unlock()
		err = join(err, failure)
	}
	return err
}

// idleLocked yields the segments that have no Used block.
func (h *heap) idleLocked(yield func(*segment) bool) {
segments:
	for _, seg := range h.blocks.Segments() {
		for b := range seg.Blocks() {
			if b.State() == place.Used {
				continue segments
			}
		}
		if !yield(seg) {
			return
		}
	}
}

// withStampsLocked adds the work that may touch an idle segment to set.
func (h *heap) withStampsLocked(set timeline.Stamps, seg *segment) timeline.Stamps {
	for b := range seg.Blocks() {
		for st := range h.stampsLocked(b) {
			set = set.With(st)
		}
	}
	return set
}

// idleStamps returns the size of all that could go back to the driver, and the
// work that must run first.
func (h *heap) idleStamps() (size int64, busy timeline.Stamps) {
	h.lockAll()
	defer h.unlockAll()
	for seg := range h.idleLocked {
		size += seg.Taken
		busy = h.withStampsLocked(busy, seg)
	}
	for _, seg := range h.unreturned {
		size += seg.Size
	}
	return size, busy
}

// release gives the driver what detach returned.
func (h *heap) release(leaving []*segment) (released int64, err error) {
	if len(leaving) == 0 {
		return 0, nil
	}
	for _, seg := range leaving {
		if failure := h.supply.giveBack(seg); failure != nil {
			h.keepRefused(seg, failure)
			err = cmp.Or(err, failure)
		} else {
			released += seg.Size
		}
	}
	h.mu.Lock()
	h.leaving--
	h.mu.Unlock()
	h.relieved()
	h.freed.raise()
	return released, err
}

// keepRefused saves for another try a segment that the driver failed to free,
// unless that free may have taken effect.
func (h *heap) keepRefused(seg *segment, failure error) {
	if !errors.Is(failure, device.ErrDeviceLost) {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.unreturned = append(h.unreturned, seg)
	}
}

// detach takes idle segments that no work can touch out of the heap, largest
// first, until that makes want bytes or none is left. It adds those that the
// driver has refused, for another try.
func (h *heap) detach(want int64) []*segment {
	h.lockAll()
	defer h.unlockAll()
	var idle []*segment
	for seg := range h.idleLocked {
		if len(h.withStampsLocked(nil, seg)) == 0 {
			idle = append(idle, seg)
		}
	}
	slices.SortStableFunc(idle, func(a, b *segment) int { return cmp.Compare(b.Size, a.Size) })

	leaving := h.unreturned
	h.unreturned = nil
	for _, seg := range idle {
		if want <= 0 {
			break
		}
		h.blocks.Remove(seg)
		leaving = append(leaving, seg)
		want -= seg.Size
	}
	if len(leaving) > 0 {
		h.leaving++
	}
	return leaving
}
