package memory

import (
	"cmp"
	"slices"

	"github.com/sluice/sluice/internal/place"
	"github.com/sluice/sluice/internal/timeline"
)

// idleRuns is mapped memory that a miss could use, in address order.
type idleRuns []idleRun

type idleRun struct {
	span
	run run
}

// idleRunsLocked leaves out ranges too short to hold a handle, except in a lease,
// which has few and needs them all.
func (m *miss) idleRunsLocked(usable func(*block) bool) (runs idleRuns) {
	least := m.space.vm.Granularity
	if m.lease != nil {
		least = m.supply.unit
	}
	for _, r := range m.blocks.DisjointRuns(m.arenas, least, usable) {
		runs = append(runs, idleRun{span{r.Addr(), r.Size}, r})
	}
	return runs
}

// index returns that of the first run that ends above addr.
func (runs idleRuns) index(addr uint64) int {
	i, _ := slices.BinarySearchFunc(runs, addr+1, func(r idleRun, addr uint64) int { return cmp.Compare(r.end(), addr) })
	return i
}

func (runs idleRuns) at(addr uint64) run { return runs[runs.index(addr)].run }

func (runs idleRuns) hold(s span) bool {
	i := runs.index(s.addr)
	return i < len(runs) && runs[i].addr <= s.addr && s.end() <= runs[i].end()
}

// growth is a way to serve a miss from idle memory and new handles: in place at
// home, or as a view. Its memory is claimed before the driver is called, so that
// nobody takes it meanwhile.
type growth struct {
	reused       []*handle // for a view, in its order
	idle         []piece   // the mapped memory that it uses
	gaps         []piece   // the bare addresses that get new handles
	touched      int       // the gaps that mapping has begun on
	lastAfterGap bool      // a view's new handles come before its last idle piece, not after
	asView       bool
	offset       int64 // of a view
	stamps       timeline.Stamps
}

// piece is a home range, within a run until it is claimed as a block.
type piece struct {
	span
	run   run
	block *block
}

// inViewOrder puts what is new among what was idle.
func inViewOrder[T piece | *handle](g *growth, idle, fresh []T) []T {
	n := len(idle)
	if g.lastAfterGap {
		n--
	}
	return slices.Concat(idle[:n], fresh, idle[n:])
}

func (g *growth) newBytes() (size int64) {
	for _, gap := range g.gaps {
		size += gap.size
	}
	return size
}

// planLocked takes as little new memory as it can if tight is set, and otherwise
// weighs that against driver calls. It returns nil for lack of bare addresses.
func (m *miss) planLocked(usable func(*block) bool, tight bool) *growth {
	least := m.space.vm.Granularity
	switch {
	case m.granular:
		g := m.planViewLocked(usable, least, tight)
		if g != nil {
			g.asView = len(g.idle)+len(g.gaps) > 1
		}
		return g
	case m.lease != nil && m.plain && m.extends == nil:
		return nil
	case m.lease != nil, m.extends != nil:
		return m.planViewLocked(usable, least, tight)
	}
	peak := max(m.peak(), m.allocated.now.Load()+m.size)
	if !tight {
		least = max(least, place.LeastHandle(peak))
	}
	inPlace := m.planInPlaceLocked(usable, least)
	if inPlace == nil || !m.space.views || m.plain {
		return inPlace
	}
	if !tight && (m.request.Size < least || m.supply.reserved.now.Load()+inPlace.newBytes() <= place.GrowthBudget(peak)) {
		return inPlace
	}
	if view := m.planViewLocked(usable, least, tight); view != nil && len(view.reused) > 0 && view.newBytes() < inPlace.newBytes() {
		return view
	}
	return inPlace
}

// planInPlaceLocked finds the place at home that lacks the least memory.
func (m *miss) planInPlaceLocked(usable func(*block) bool, least int64) (best *growth) {
	size, bare := m.request.Size, &m.blocks.Unmapped
	var bestRun run
	for r := range m.blocks.Runs(append(slices.Clip(m.arenas), bare), size, usable) {
		g, left := new(growth), size
		for b := range r.Covering(size) {
			p := piece{span: span{b.Addr, min(b.Size, left)}, run: r}
			left -= p.size
			if b.Arena() == bare {
				p.size = min(b.Size, place.RoundUp(max(p.size, least), m.space.vm.Granularity))
				g.gaps = append(g.gaps, p)
			} else {
				g.idle = append(g.idle, p)
			}
		}
		if best == nil || cmp.Or(cmp.Compare(g.newBytes(), best.newBytes()),
			cmp.Compare(r.Size, bestRun.Size), cmp.Compare(r.Addr(), bestRun.Addr())) < 0 {
			best, bestRun = g, r
		}
	}
	return best
}

// share is the idle part of a handle.
type share struct {
	piece
	handle *handle
}

// sharesOf returns the wholly idle handles, those of the shortest runs first so
// that long runs last. Of the handles that live blocks pin, it returns the
// longest idle end that is less than size, and the longest idle start.
func (s *space) sharesOf(runs idleRuns, size int64) (whole []share, end, start share) {
	slices.SortStableFunc(runs, func(a, b idleRun) int { return cmp.Compare(a.size, b.size) })
	for _, r := range runs {
		for _, h := range s.handles[max(0, s.index(r.addr)-1):] {
			if h.addr >= r.end() {
				break
			}
			from := max(h.addr, r.addr)
			idle := share{piece{span: span{from, int64(min(h.end(), r.end()) - from)}, run: r.run}, h}
			switch {
			case idle.size == h.size:
				whole = append(whole, idle)
			case idle.addr == h.addr && idle.size > start.size:
				start = idle
			case idle.end() == h.end() && idle.size > end.size && idle.size < size:
				end = idle
			}
		}
	}
	if start.handle == end.handle {
		start = share{}
	}
	return whole, end, start
}

// preferAdjacent returns the first n shares that lie side by side, and so need no
// view, or else all of them.
func preferAdjacent(shares []share, n int) []share {
	first := 0
	for i, s := range shares {
		if i > 0 && (shares[i-1].end() != s.addr || shares[i-1].run != s.run) {
			first = i
		}
		if i+1-first == n {
			return shares[first : i+1]
		}
	}
	return shares
}

// planViewLocked strings idle handles together, and tops them up with new ones.
// A view can begin with the end of a pinned handle and finish with the start of
// one, which nothing else of its size could use. A growable view takes only
// whole handles, and none that is larger than it needs.
func (m *miss) planViewLocked(usable func(*block) bool, least int64, tight bool) *growth {
	g, left := &growth{asView: true}, m.request.Size
	use := func(s share) {
		s.size = min(s.size, left)
		if n := len(g.idle); n > 0 && g.idle[n-1].end() == s.addr && g.idle[n-1].run == s.run {
			g.idle[n-1].size += s.size
		} else {
			g.idle = append(g.idle, s.piece)
		}
		g.reused = append(g.reused, s.handle)
		left -= s.size
	}

	whole, first, last := m.space.sharesOf(m.idleRunsLocked(usable), left)
	if m.extends != nil || m.granular {
		first, last = share{}, share{}
	}
	if m.granular {
		whole = preferAdjacent(slices.DeleteFunc(whole, func(s share) bool { return s.size != least }), int(left/least))
	} else if m.extends != nil && m.lease != nil { // from the top, to leave the lease's free range in one piece
		slices.SortFunc(whole, func(a, b share) int { return cmp.Compare(a.addr, b.addr) })
		whole = whole[max(0, len(whole)-int(left/least)):]
	}
	if first.size > 0 {
		g.offset = int64(first.addr - first.handle.addr)
		use(first)
	}
	var tooLarge share // the smallest such
	for _, s := range whole {
		if left <= last.size {
			break
		}
		if s.size <= left {
			use(s)
		} else if tooLarge.size == 0 || s.size < tooLarge.size {
			tooLarge = s
		}
	}
	if left > last.size && tooLarge.size > 0 && m.extends == nil {
		last = tooLarge
	}
	if 0 < left && left <= last.size {
		use(last)
	}
	if left == 0 {
		return g
	}
	size := place.RoundUp(max(left, least), m.space.vm.Granularity)
	if less := place.RoundUp(left-last.size, m.space.vm.Granularity); tight && less < size {
		size, g.lastAfterGap = less, true
		last.size = left - size
		g.idle, g.reused = append(g.idle, last.piece), append(g.reused, last.handle)
	}
	for b := range m.blocks.Unmapped.FreeAtLeast(size) {
		g.gaps = []piece{{span: span{b.Addr, size}, run: place.Whole(b)}}
		return g
	}
	return nil
}
