package heap

import (
	"github.com/sluice/sluice/internal/errs"
	"github.com/sluice/sluice/internal/place"
)

const (
	// IdleTicks is how often [Idler.Tick] is to be called within one idle timeout.
	IdleTicks = 4
	// maxBackoff is how often the timeout may double.
	maxBackoff = 3
	// idleSlack is what a heap in use may always keep beyond its needs.
	idleSlack = 2 * place.Page
)

// Idler gives back the memory that a heap's load has not needed for a timeout. It goes by
// the peak of demand, and not by when each block was last used: that costs the warm path
// nothing, and a light load cannot keep a large page warm. It belongs to one goroutine.
type Idler struct {
	Heap *Heap
	// Floor is how much is kept however long it is idle.
	Floor int64

	ticks   []Demand // newest last
	highest int64
	backoff int
	// After a release: what it left, the ticks since, and how often in a row the heap
	// has had to grow again soon.
	left, quiet int64
	released    bool
	premature   int
	owesFloor   bool // a release was put off, and may leave less than the floor
}

// Demand is what buffers and reservations have held: at most within a tick, and at its end.
type Demand struct{ Peak, End int64 }

// Tick returns how much it gave back. Growth back to the floor leaves heldBack bytes of the limit alone.
func (i *Idler) Tick(demand Demand, heldBack int64) (released int64, err error) {
	h := i.Heap
	h.PruneViews(Grace)
	released, err = i.release(demand)
	releases := h.Supply.Releases.State()
	if released > 0 || i.owesFloor && releases.Refused == 0 && !releases.Freeing {
		i.owesFloor = i.owesFloor && released > 0
		err = errs.Join(err, h.topUp(i.Floor, heldBack))
	}
	if released > 0 {
		i.left = max(i.left, h.Supply.Reserved.Now())
	}
	return released, err
}

// needed returns how much the recent load calls for: what is always in use, and what
// comes and goes, with the overhead that the heap has shown at its peak. It reports
// false until a whole timeout has been seen.
func (i *Idler) needed(demand Demand) (steady, varying int64, known bool) {
	i.highest = max(i.highest, demand.Peak)
	i.ticks = append(i.ticks, demand)
	i.ticks = i.ticks[max(0, len(i.ticks)-IdleTicks<<maxBackoff):]
	i.judgeRelease()

	window := IdleTicks << i.backoff
	if len(i.ticks) < window {
		return 0, 0, false
	}
	steady, peak := demand.End, demand.End
	for _, d := range i.ticks[len(i.ticks)-window:] {
		steady, peak = min(steady, d.End), max(peak, d.Peak)
	}
	overhead := float64(i.Heap.Supply.Reserved.Highest()-steady) / float64(max(1, i.highest-steady))
	return steady, int64(min(max(overhead, 1), 2) * float64(peak-steady)), true
}

// judgeRelease lengthens the timeout for a load that keeps coming back just after it.
func (i *Idler) judgeRelease() {
	if !i.released {
		return
	}
	i.quiet++
	if i.Heap.Supply.Reserved.Now() > i.left+idleSlack {
		i.released = false
		i.premature++
		if i.premature > 1 {
			i.backoff = min(i.backoff+1, maxBackoff)
		}
	} else if i.quiet > IdleTicks<<i.backoff {
		i.released, i.premature, i.backoff = false, 0, 0
	}
}

func (i *Idler) release(demand Demand) (int64, error) {
	h := i.Heap
	steady, varying, known := i.needed(demand)
	keep, threshold := steady+varying, i.Floor
	if keep > 0 {
		threshold = max(i.Floor, keep+varying/4+idleSlack)
	}
	before := h.Supply.Reserved.Now()
	if !known || before <= threshold || !h.mayStartRelease() {
		return 0, nil
	}
	_, busy := h.Releasable()
	if err := h.card.Poll(busy); err != nil {
		return 0, err
	}

	// A piece that is largely surplus goes, and what is needed comes back smaller:
	// the floor at once, and the rest at some request's expense.
	surplus, share := before-keep, int64(2)
	if keep <= i.Floor {
		surplus, share = before-i.Floor, 4
	}
	outcome, err := h.beginRelease(func(r releasable) bool {
		if r.Size > share*surplus {
			return false
		}
		surplus -= r.Size
		return true
	}).Run()
	i.owesFloor = i.owesFloor || outcome.PutOff
	if outcome.Released > 0 {
		h.crowded.Store(false)
		i.released, i.left, i.quiet = true, keep, 0
	}
	return outcome.Released, err
}

// topUp grows the heap back to floor.
func (h *Heap) topUp(floor, heldBack int64) error {
	if ticket := h.growing.enter(); ticket != nil {
		<-ticket
	}
	defer h.growing.leave()
	size := min(floor-h.Supply.Reserved.Now(), h.Supply.Room()-heldBack) &^ (place.Page - 1)
	if size <= 0 {
		return nil
	}
	m := h.newMiss(Need{Size: size, HeldBack: heldBack, Plain: true}, place.Uniform(size))
	var b *Block
	var err error
	if m.strategy.plan != nil {
		b, err = m.tryGrowth(func(b *Block) bool { return b.Arena() == &h.blocks.Unmapped }, true)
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
