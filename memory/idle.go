package memory

import (
	"github.com/sluice/sluice/internal/place"
)

const (
	// idleTicks is how often demand is sampled within one IdleTimeout.
	idleTicks = 4
	// maxBackoff is how often the timeout may double.
	maxBackoff = 3
	// idleSlack is what a heap in use may always keep beyond its needs.
	idleSlack = 2 * place.Page
)

// idling decides when a heap gives memory back. It goes by the peak of demand
// over the last IdleTimeout, and not by when each block was last used: that
// costs the warm path nothing, and a light load cannot keep a large handle warm.
//
// Demand is what buffers and requests hold.
type idling struct {
	// Guarded by lockAll: the highest demand seen as a lease grew, ever and in this tick.
	leasePeak, leaseLately int64

	// The rest belongs to the goroutine that runs releaseIdle.
	ticks   []demand // newest last
	backoff int
	// After a release: what it left, the ticks since, and how often in a row the
	// heap has then had to grow again soon.
	left, quiet int64
	released    bool
	regrets     int
	owesFloor   bool // a release was put off, and may leave less than the floor
}

// demand is the peak within a tick, and the level at its end.
type demand struct{ peak, end int64 }

// noteDemandLocked returns the demand now.
func (h *heap) noteDemandLocked() int64 {
	now := h.allocated.now.Load() + h.leased.now.Load()
	for l := range h.leases {
		if l.request != nil {
			now -= l.request.allocated()
		}
	}
	h.leasePeak, h.leaseLately = max(h.leasePeak, now), max(h.leaseLately, now)
	return now
}

func (p *Pool) releaseIdle() {
	for _, h := range p.heaps {
		if h.supply.keepIdle {
			continue
		}
		var floor int64
		if h == p.device {
			floor = place.RoundUp(min(p.config.IdleFloor, h.supply.limit), max(place.Page, p.Granule()))
		}
		h.pruneViews(grace)
		p.report(h.releaseIdle(floor))
		if h.owesFloor && !h.hasUnreturned() && !h.isReleasing() {
			h.owesFloor = false
			p.report(h.topUp(floor))
		}
	}
}

// needed returns how much the recent load calls for: what is always in use, and what
// comes and goes, with the overhead that the heap has shown at its peak. It reports
// false until a whole timeout has been seen.
func (h *heap) needed() (steady, varying int64, known bool) {
	h.lockAll()
	now := h.noteDemandLocked()
	h.ticks = append(h.ticks, demand{max(h.allocated.recent(), h.leaseLately), now})
	highest := max(h.allocated.highest(), h.leasePeak)
	h.leaseLately = now
	h.falseAlarms = 0 // a peak that starts afresh raises some
	h.unlockAll()
	h.ticks = h.ticks[max(0, len(h.ticks)-idleTicks<<maxBackoff):]
	h.judgeRelease()

	window := idleTicks << h.backoff
	if len(h.ticks) < window {
		return 0, 0, false
	}
	steady, peak := now, now
	for _, d := range h.ticks[len(h.ticks)-window:] {
		steady, peak = min(steady, d.end), max(peak, d.peak)
	}
	overhead := float64(h.supply.reserved.highest()-steady) / float64(max(1, highest-steady))
	return steady, int64(min(max(overhead, 1), 2) * float64(peak-steady)), true
}

// judgeRelease lengthens the timeout for a load that keeps coming back just after it.
func (h *heap) judgeRelease() {
	if !h.released {
		return
	}
	h.quiet++
	if h.supply.reserved.now.Load() > h.left+idleSlack {
		if h.released, h.regrets = false, h.regrets+1; h.regrets > 1 {
			h.backoff = min(h.backoff+1, maxBackoff)
		}
	} else if h.quiet > idleTicks<<h.backoff {
		h.released, h.regrets, h.backoff = false, 0, 0
	}
}

func (h *heap) releaseIdle(floor int64) error {
	steady, varying, known := h.needed()
	keep, threshold := steady+varying, floor
	if keep > 0 {
		threshold = max(floor, keep+varying/4+idleSlack)
	}
	before := h.supply.reserved.now.Load()
	if !known || before <= threshold || h.pool.checkCaptures() != nil {
		return nil
	}
	_, busy := h.idleStamps()
	if err := h.poll(busy); err != nil {
		return err
	}

	h.trimming.Lock()
	defer h.trimming.Unlock()
	// A piece that is largely surplus goes, and what is needed comes back smaller:
	// the floor at once, and the rest at some request's expense.
	surplus, share := before-keep, int64(2)
	if keep <= floor {
		surplus, share = before-floor, 4
	}
	done, err := h.release(h.detach(func(s spare) bool {
		if s.size > share*surplus {
			return false
		}
		surplus -= s.size
		return true
	}))
	h.owesFloor = h.owesFloor || done.putOff
	if done.released > 0 {
		h.pool.log.released(done.released)
		h.crowded.Store(false)
		err = join(err, h.topUp(floor))
		h.released, h.left, h.quiet = true, max(keep, h.supply.reserved.now.Load()), 0
	}
	return err
}

// topUp grows the heap back to its floor.
func (h *heap) topUp(floor int64) error {
	m := h.pool.tree.root.newMiss(h, nil, nil, 1)
	h.growing.Lock()
	defer h.growing.Unlock()
	size := min(floor-h.supply.reserved.now.Load(), m.room()) &^ (place.Page - 1)
	if size <= 0 {
		return nil
	}
	m.size, m.request, m.plain = size, place.Uniform(size), true
	var b *block
	var err error
	if h.growsVirtually() {
		b, err = m.tryGrowth(func(b *block) bool { return b.Arena() == &h.blocks.Unmapped }, true)
	} else {
		b, err = m.growBy(size)
	}
	if b != nil {
		h.lockAll()
		defer h.unlockAll()
		h.common.arena.Free(b, 0)
	}
	return m.unlessRefused(err)
}
