package memory

import (
	"cmp"
	"maps"
	"slices"
)

// maxOwners is how many owners an OOMError lists.
const maxOwners = 5

// explain returns a miss's failure, and whether work in progress could undo it.
func (m *miss) explain() (hopeful bool, err error) {
	m.lockAll()
	defer m.unlockAll()
	var idle, granules int64
	for s := range m.sparesLocked {
		if idle += s.held(); m.isGranule(s) {
			granules += s.size
		}
	}
	free, pending := m.unusedBytesLocked()
	lingering, size := m.lingering.Load(), m.request.Size
	fits := m.extends == nil && !m.granular && m.blocks.Largest(m.arenas) >= size
	oom := m.newOOM(CauseFull, m.size)
	oom.Refusal = m.refusal

	var lacksLent bool
	if m.lease != nil {
		lacksLent = m.lacksLentLocked(free) // an overdraft is better than a wait for that
		hopeful = (fits || granules >= size && !m.plain) && m.refusal == nil || lingering > 0
		request := m.scope
		for !request.ownsLease() {
			request = request.parent
		}
		oom.Cause, oom.Scope, oom.ScopeLimit, oom.ScopeCharged = CauseFragmentation, request.name, request.limit.Load(), request.used.Load()
	} else {
		mayFit := (idle > 0 && !m.noEvict || pending > 0 && m.isVirtual()) && m.withinReach(idle)
		lacksLent = m.lacksLentLocked(free+m.supply.room()-m.heldBack) || m.refusal != nil && m.lacksLentLocked(free)
		hopeful = fits || mayFit || m.leaving > 0 || lingering > 0 || lacksLent || m.unmapping.Load() > 0
		switch free += m.supply.room(); {
		case free < size:
		case free-m.heldBack < size:
			oom.Cause = CauseGuarantee
		case m.refusal != nil && free-m.supply.room() < size:
			oom.Cause = CauseTenant
		default:
			oom.Cause = CauseFragmentation
		}
	}
	// Admit must not give up on memory that a sign of progress may let it have.
	awaitsProgress := m.stream == nil && len(m.doubted) > 0
	if awaitsProgress || pending > 0 && (fits || m.lease == nil && idle+m.room() >= size && m.refusal == nil) || lingering >= size || lacksLent {
		oom.Cause = CausePending
	}
	return hopeful, oom
}

// unusedBytesLocked returns what no buffer holds, and how much of it work may touch.
func (h *heap) unusedBytesLocked() (free, pending int64) {
	for b := range h.unusedLocked {
		if b.Arena() != &h.blocks.Unmapped {
			free += b.Size
		}
		for range h.stampsLocked(b) {
			pending += b.Size
			break
		}
	}
	return free, pending
}

// diagnose fills in an OOMError that is on its way to the caller. It needs no lock
// to be held.
func (p *Pool) diagnose(err error) error {
	oom, ok := err.(*OOMError) //nolint:errorlint // a wrapped one is the caller's own
	if !ok {
		return err
	}
	h := p.device
	switch {
	case oom.Kind == KindHost:
		h = p.host
	case oom.Kind == KindL3:
		h = p.l3
	case oom.Refusal != nil:
		p.sampleMemory()
		fallthrough
	default:
		_, oom.Foreign, _ = p.watch.memory()
	}

	p.tree.mu.Lock()
	defer p.tree.mu.Unlock()
	h.lockAll()
	defer h.unlockAll()
	oom.Allocated, oom.Reserved, oom.Limit = h.allocated.now.Load(), h.supply.reserved.now.Load(), h.supply.limit
	oom.LargestFree = h.blocks.Largest(h.arenas)
	if oom.Cause != CauseQuota && oom.Cause != CauseQueue { // these come in floods, and this visits every block
		_, oom.Pending = h.unusedBytesLocked()
	} else {
		oom.Pending = h.reclaimLocked()
	}
	oom.Pending += h.lingering.Load() + h.lentLocked()
	if oom.Cause == CauseGuarantee && p.tree.root.used.Load()-p.tree.unusedLocked(p.tree.root)+oom.Requested > oom.Limit {
		oom.Cause = CauseFull
	}
	oom.Owners = p.tree.ownersLocked(h)
	return oom
}

func (t *tree) ownersLocked(h *heap) []Owner {
	allocated := func(sc *Scope) int64 {
		switch {
		case sc.parent == nil:
			return h.allocated.now.Load()
		case h.supply.kind == KindHost:
			return sc.host.Load()
		case h.supply.kind == KindL3:
			return sc.l3.Load()
		}
		return sc.allocated()
	}
	owners := make(map[*Scope]Owner)
	t.root.walkLocked(func(sc *Scope) {
		named := sc
		for named.admitted {
			named = named.parent
		}
		o := owners[named]
		o.Scope = named.name
		o.Allocated += allocated(sc)
		for child := range sc.children {
			o.Allocated -= allocated(child)
		}
		if sc.admitted && sc.parent == named && h.supply.kind == KindDevice {
			o.Requests++
			o.Admitted += sc.limit.Load()
		}
		owners[named] = o
	})
	held := func(o Owner) int64 { return max(o.Allocated, o.Admitted) }
	top := slices.SortedFunc(maps.Values(owners), func(a, b Owner) int {
		return cmp.Or(cmp.Compare(held(b), held(a)), cmp.Compare(a.Scope, b.Scope))
	})
	return slices.DeleteFunc(top[:min(len(top), maxOwners)], func(o Owner) bool { return held(o) <= 0 })
}
