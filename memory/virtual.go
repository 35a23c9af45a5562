package memory

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/sluice/sluice/internal/place"
)

// growVirtual serves a large request from ready memory and new handles.
func (m *miss) growVirtual() (*block, error) {
	b, err := m.tryGrowth(m.isReady, false)
	if err != nil && m.unlessRefused(err) == nil && !m.mustShedViews() {
		b, err = m.tryGrowth(m.isReady, true)
	}
	return b, m.unlessRefused(err)
}

// growBehindWait also uses memory that other streams' work is pending on.
func (m *miss) growBehindWait() (*block, error) {
	if len(m.busy) == 0 || m.aloof {
		return nil, nil
	}
	b, err := m.tryGrowth(m.isFollowable, true)
	return b, m.unlessRefused(err)
}

// tryGrowth makes one plan and carries it out.
func (m *miss) tryGrowth(usable func(*block) bool, tight bool) (*block, error) {
	if m.space == nil {
		return nil, errNoRoom
	}
	if m.extends != nil && m.extends.undoing.Load() > 0 {
		return nil, m.extends.broken
	}
	m.lockAll()
	g := m.planLocked(usable, tight)
	if g == nil && m.lease == nil {
		m.unlockAll()
		seg, err := m.space.reserveHome(place.RoundUp(m.request.Size, place.MaxHandle))
		if err != nil {
			return nil, err
		}
		m.lockAll()
		m.blocks.AddUnmapped(seg)
		g = m.planLocked(usable, tight)
	}
	if g == nil || g.newBytes() > max(0, m.room()) || g.newBytes() >= m.refused {
		m.unlockAll()
		return nil, errNoRoom
	}
	for i, p := range g.idle {
		g.idle[i].block = m.claimAtLocked(p.run, p.span, &g.stamps)
	}
	for i, p := range g.gaps {
		g.gaps[i].block = m.blocks.TakeAt(p.run, p.addr, p.size, &m.cache.arena)
	}
	m.unlockAll()
	return m.carryOut(g)
}

// carryOut makes the driver calls for a claimed growth. If one fails, it undoes
// the others.
func (m *miss) carryOut(g *growth) (*block, error) {
	var undo []chore
	fresh, err := m.mapGaps(g, &undo)
	if err != nil {
		m.refused = g.newBytes()
	}
	var v *view
	if g.asView && err == nil {
		v, err = m.mapView(inViewOrder(g, g.reused, fresh), &undo)
		m.plain = m.plain || err != nil && m.nothingToShed // growth in place needs fewer mappings
	}
	if err == nil {
		err = m.follow(g.stamps)
	}
	if err != nil {
		m.rollBack(g, undo, v != nil)
		return nil, err
	}

	m.lockAll()
	defer m.unlockAll()
	for _, h := range fresh {
		m.space.handles = slices.Insert(m.space.handles, m.space.index(h.addr), h)
		m.tenure.set(h.span, nobody)
	}
	if len(fresh) > 0 {
		m.relieved()
	}
	pieces, stamp := inViewOrder(g, g.idle, g.gaps), m.ownStamp(g.stamps)
	if !g.asView {
		slices.SortFunc(pieces, func(a, b piece) int { return cmp.Compare(a.addr, b.addr) })
		b := pieces[0].block
		for range pieces[1:] {
			m.cache.arena.Join(b)
		}
		b.Stamp = stamp
		m.shorten(b, m.request.Size)
		return b, nil
	}

	left := m.request.Size
	for _, p := range pieces {
		m.shorten(p.block, left)
		left -= p.block.Size
		v.parts = append(v.parts, p.block)
	}
	if m.extends == nil {
		v.offset = g.offset
	} else if m.lease != nil { // Grow issues no new buffer, which would do this
		v.touch()
	}
	v.extend(inViewOrder(g, g.reused, fresh))
	if m.extends == nil {
		m.space.viewBytes += v.size
		m.noteCrowding()
		m.cache.list(v)
	}
	m.supply.viewsBuilt.Add(1)
	m.view, m.built = v, true
	pieces[0].block.Stamp = stamp
	return pieces[0].block, nil
}

// mapGaps puts new handles at home in the gaps.
func (m *miss) mapGaps(g *growth, undo *[]chore) (fresh []*handle, err error) {
	s := m.space
	for i, gap := range g.gaps {
		first := len(fresh)
		most := s.vm.Granularity
		if !m.granular {
			most = place.RoundUp(place.HandleSize(gap.size), most)
		}
		for addr := gap.addr; addr < gap.end(); {
			home := span{addr, min(int64(gap.end()-addr), most)}
			h, err := s.create(gap.block.Segment(), home)
			if err != nil {
				m.noteRefusal(home.size, err)
				return nil, err
			}
			m.created++
			fresh, addr = append(fresh, h), h.end()
			*undo = append(*undo, inOrder(h.size, s.release(h)))
		}
		mapped, err := s.mapAll(gap.addr, fresh[first:])
		// The addresses are not bare again unless the unmap succeeds.
		*undo = append(*undo, inOrder(0, s.unmapAll(gap.addr, mapped), m.makeBare(gap.block)))
		g.touched = i + 1
		if err != nil {
			return nil, err
		}
	}
	return fresh, nil
}

// mapView maps handles at the end of the miss's growable view, or as a new one.
func (m *miss) mapView(handles []*handle, undo *[]chore) (*view, error) {
	s, v := m.space, m.extends
	if v == nil {
		r, err := s.reserve(totalSize(handles))
		if err != nil {
			return nil, err
		}
		v = &view{span: span{addr: r.addr}, addresses: r.size}
	}
	mapped, err := s.mapAll(v.end(), handles)
	*undo = append(*undo, inOrder(0, s.unmapAll(v.end(), mapped), s.letGo(v)))
	return v, err
}

// rollBack is told whether the growth got as far as its view.
func (m *miss) rollBack(g *growth, undo []chore, viewed bool) {
	m.lockAll()
	for _, p := range g.idle {
		m.cache.arena.Hold(p.block, occupant{stamps: &g.stamps})
	}
	m.unlockAll()
	for _, gap := range g.gaps[g.touched:] {
		undo = append(undo, inOrder(0, m.makeBare(gap.block)))
	}
	slices.Reverse(undo)
	if viewed && m.extends != nil {
		m.extends.undoing.Add(1)
	}
	err := m.runChores(undo)
	m.pool.report(err)
	if v := m.extends; v != nil && v.undoing.Load() > 0 {
		v.broken = fmt.Errorf("the buffer cannot grow until a failed growth has been undone: %w", cmp.Or(err, ErrCapturing))
	}
}

// makeBare returns the step that hands back the addresses of a Used block.
func (h *heap) makeBare(b *block) func() error {
	return func() error {
		h.lockAll()
		defer h.unlockAll()
		bare := &h.blocks.Unmapped
		bare.Free(h.blocks.Take(place.Whole(b), b.Size, bare), 0)
		return nil
	}
}
