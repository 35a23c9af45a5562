package memory

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"

	"github.com/sluice/sluice/internal/place"
	"github.com/sluice/sluice/internal/timeline"
)

// Trim gives back to the driver all memory, of every kind, that shares no
// segment or handle with a live buffer or a request. What is idle goes at once. For
// the rest it waits, until ctx ends, for the work that was queued before it was freed.
//
// Trim also returns the failures since the last Trim that had no caller to go
// to, such as that of destroying an event.
//
// While a borrowed stream captures, it returns [ErrCapturing]. If the capture begins
// during the call, the memory that was on its way goes back when the capture ends.
func (p *Pool) Trim(ctx context.Context) error {
	if !p.made() {
		return errNoPool
	}
	return p.trim(ctx, p.heaps...)
}

// TrimHost is Trim for pinned memory alone.
func (p *Pool) TrimHost(ctx context.Context) error {
	if !p.made() {
		return errNoPool
	}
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
		for _, h := range heaps {
			h.pruneViews(p.config.AllocTimeout)
		}
		err := p.health.Note(trimHeaps(ctx, heaps))
		for _, h := range heaps {
			h.awaitPruning(ctx)
		}
		select {
		case result <- err:
		case <-ctx.Done():
			if err != ctx.Err() && !errors.Is(err, ErrCapturing) { //nolint:errorlint // only the bare error says nothing new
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
		busy = busy.Union(stamps)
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

// releaseAll fails with ErrCapturing if it could not begin, or had to put something off.
func releaseAll(heaps []*heap) (err error) {
	if err := heaps[0].pool.checkCaptures(); err != nil {
		return err
	}
	putOff := false
	for _, h := range heaps {
		// The lock makes a Trim wait for the frees that another has begun.
		h.trimming.Lock()
		h.crowded.Store(false)
		done, failure := h.release(h.detach(func(spare) bool { return true }))
		h.trimming.Unlock()
		err, putOff = join(err, failure), putOff || done.putOff
	}
	if putOff {
		return join(err, ErrCapturing)
	}
	return err
}

// spare is memory that no buffer uses, and that the driver would take back: a
// whole segment, or a handle.
type spare struct {
	span
	run    run // from the block that it starts in
	seg    *segment
	handle *handle
}

// held returns what the driver would get back.
func (s spare) held() int64 {
	if s.seg != nil {
		return s.seg.Taken
	}
	return s.size
}

// sparesLocked yields them whether or not work is pending on them.
func (h *heap) sparesLocked(yield func(spare) bool) {
segments:
	for _, seg := range h.blocks.Segments() {
		if seg.Virtual {
			continue
		}
		var first *block
		for b := range seg.Blocks() {
			if first = cmp.Or(first, b); b.State() == place.Used {
				continue segments
			}
		}
		if !yield(spare{span: span{seg.Addr, seg.Size}, run: place.Whole(first), seg: seg}) {
			return
		}
	}
	if h.space == nil {
		return
	}
	for r := range h.blocks.Runs(h.arenas, h.space.vm.Granularity, func(*block) bool { return true }) {
		for _, handle := range h.space.within(span{r.Addr(), r.Size}) {
			// A lease that has shrunk keeps what it gave back mapped in its view.
			if slices.ContainsFunc(handle.views, func(v *view) bool { return len(v.parts) > 0 }) {
				continue
			}
			if r = r.From(handle.addr); !yield(spare{span: handle.span, run: r, handle: handle}) {
				return
			}
		}
	}
}

// withStampsLocked adds to set the work that may touch a range within r.
func (h *heap) withStampsLocked(set timeline.Stamps, r run, s span) timeline.Stamps {
	r = r.From(s.addr)
	for b := range r.Covering(int64(s.end() - r.Addr())) {
		for st := range h.stampsLocked(b) {
			set = set.With(st)
		}
	}
	return set
}

// withSpareStampsLocked adds to set the work that must run before s goes back.
func (h *heap) withSpareStampsLocked(set timeline.Stamps, s spare) timeline.Stamps {
	if s.handle != nil {
		for _, v := range s.handle.views {
			set = set.Union(v.stamps())
		}
	}
	return h.withStampsLocked(set, s.run, s.span)
}

// idleStamps returns the size of all that could go back to the driver, and the
// work that must run first.
func (h *heap) idleStamps() (size int64, busy timeline.Stamps) {
	h.lockAll()
	defer h.unlockAll()
	for s := range h.sparesLocked {
		size += s.held()
		busy = h.withSpareStampsLocked(busy, s)
	}
	for _, c := range h.unreturned {
		size += c.size
	}
	return size, busy
}

// detach takes out of the heap the spare memory that no work can touch and that
// take accepts. It offers segments before handles, since a view can use those as
// they are, and the largest first. It returns the chores that give the memory
// back, after those that the driver has refused before.
func (h *heap) detach(take func(spare) bool) []chore {
	h.lockAll()
	defer h.unlockAll()
	var idle []spare
	for s := range h.sparesLocked {
		if len(h.withSpareStampsLocked(nil, s)) == 0 {
			idle = append(idle, s)
		}
	}
	slices.SortFunc(idle, func(a, b spare) int {
		if (a.seg == nil) != (b.seg == nil) {
			if a.seg == nil {
				return 1
			}
			return -1
		}
		return cmp.Or(cmp.Compare(b.size, a.size), cmp.Compare(b.addr, a.addr))
	})
	idle = slices.DeleteFunc(idle, func(s spare) bool { return !take(s) })
	// From the top down, a cut never takes the block that a later one starts from.
	slices.SortFunc(idle, func(a, b spare) int { return cmp.Compare(b.addr, a.addr) })

	leaving := h.unreturned
	h.unreturned = nil
	for _, s := range idle {
		if s.seg != nil {
			h.blocks.Remove(s.seg)
			leaving = append(leaving, h.freeing(s.seg))
			continue
		}
		for len(s.handle.views) > 0 {
			leaving = append(leaving, h.space.dropViewLocked(s.handle.views[0]))
		}
		i := h.space.index(s.addr)
		h.space.handles = slices.Delete(h.space.handles, i, i+1)
		home := h.blocks.TakeAt(s.run, s.addr, s.size, &h.blocks.Unmapped)
		leaving = append(leaving, inOrder(s.size,
			h.space.unmapAll(s.addr, []*handle{s.handle}), h.makeBare(home), h.space.release(s.handle)))
	}
	if len(leaving) > 0 {
		h.leaving++
	}
	return leaving
}
