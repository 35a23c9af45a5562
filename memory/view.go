package memory

import (
	"cmp"
	"iter"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/sluice/sluice/internal/place"
	"github.com/sluice/sluice/internal/timeline"
)

// view is a second mapping of scattered handles, side by side, so that they can
// serve one large buffer. While it does, the buffer owns their home ranges as
// ordinary Used blocks, so stamps follow the memory and not the address. It
// stays mapped afterwards, and a workload that repeats stops calling the driver.
//
// It is guarded by the lock of the cache that has its blocks or lists it.
type view struct {
	span            // what is mapped
	offset    int64 // where its buffers start, within the first handle
	addresses int64 // what is reserved
	handles   []*handle
	homes     []span // of what is mapped from offset on, with neighbours joined

	parts []*block // the home ranges that its buffer owns; none while idle
	// After a Free, the work that may still use these addresses.
	last     timeline.Stamp
	others   *timeline.Stamps
	lastUsed uint64 // supply.viewsBuilt
	cache    *cache // that lists it; never, if it is growable or spent
	dropped  bool

	// Only for a growable buffer. One that took its maximum at once has a view
	// with no handles.
	max     int64
	growing sync.Mutex
	cleared int64 // guarded by growing; how much has been cleared for its scope
	broken  error // guarded by growing; why something is left mapped at its end, while undoing says so
	// undoing counts the failed growths that are not unmapped yet; see letGo.
	undoing atomic.Int32
}

// serves reports whether a buffer of size would reach into the last handle.
// Otherwise a live view could keep a handle mapped that looks idle.
func (v *view) serves(size int64) bool {
	size += v.offset
	return size <= v.size && size > v.size-v.handles[len(v.handles)-1].size
}

// isGranules reports whether the view is size bytes, in whole handles of one granule.
func (v *view) isGranules(size, granule int64) bool {
	return v.offset == 0 && v.size == size && int64(len(v.handles))*granule == size
}

// needs yields the home ranges behind a buffer of size.
func (v *view) needs(size int64) iter.Seq[span] {
	return func(yield func(span) bool) {
		for _, home := range v.homes {
			home.size = min(home.size, size)
			if size -= home.size; !yield(home) || size == 0 {
				return
			}
		}
	}
}

// extend notes that handles were mapped at the view's end.
func (v *view) extend(handles []*handle) {
	for _, h := range handles {
		switch n := len(v.homes); {
		case n == 0:
			v.homes = append(v.homes, span{h.addr + uint64(v.offset), h.size - v.offset})
		case v.homes[n-1].end() == h.addr && v.handles[len(v.handles)-1].segment == h.segment:
			v.homes[n-1].size += h.size
		default:
			v.homes = append(v.homes, h.span)
		}
		v.size += h.size
		v.handles = append(v.handles, h)
		h.views = append(h.views, v)
	}
}

// touch notes that a request's work may use the view's memory.
func (v *view) touch() {
	for _, part := range v.parts {
		part.Touch()
	}
}

// vacate gives c the parts of a freed buffer, with its stamp or else its stamps.
func (v *view) vacate(c *cache, s *space, own timeline.Stamp, all *timeline.Stamps) {
	for _, part := range v.parts {
		c.put(part, own.Count, all)
	}
	v.parts, v.last, v.others = v.parts[:0], own, all
	if v.max == 0 {
		v.lastUsed = s.supply.viewsBuilt.Load()
	} else if len(v.handles) > 0 {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.spent = append(s.spent, v)
	}
}

// stamps returns the work that must run before an idle view is unmapped.
func (v *view) stamps() timeline.Stamps {
	if v.others != nil {
		return *v.others
	}
	return timeline.Stamps{v.last}
}

// list makes v one of c's views, which are in order of size and address.
func (c *cache) list(v *view) {
	if v.cache == c {
		return
	}
	v.unlist()
	v.cache = c
	i, _ := slices.BinarySearchFunc(c.views, v, compareViews)
	c.views = slices.Insert(c.views, i, v)
}

func (v *view) unlist() {
	if c := v.cache; c != nil {
		i, _ := slices.BinarySearchFunc(c.views, v, compareViews)
		c.views, v.cache = slices.Delete(c.views, i, i+1), nil
	}
}

func (c *cache) firstView(size int64) int {
	i, _ := slices.BinarySearchFunc(c.views, size, func(v *view, size int64) int { return cmp.Compare(v.size, size) })
	return i
}

// idleViews yields the views that could serve size, smallest first.
func (c *cache) idleViews(size int64) iter.Seq[*view] {
	return func(yield func(*view) bool) {
		for _, v := range c.views[c.firstView(size):] {
			if v.size >= size+2*place.MaxHandle {
				return
			}
			if len(v.parts) == 0 && v.serves(size) && !yield(v) {
				return
			}
		}
	}
}

// takeView finds a view whose memory is all Free in this cache. It needs only
// the cache's lock, so it is a hit like any other.
func (c *cache) takeView(size, granule int64) *view {
	c.scratch = c.scratch[:0]
	holder := func(home span) *block {
		for _, free := range c.scratch {
			if free.addr <= home.addr && home.end() <= free.end() {
				return free.block
			}
		}
		return nil
	}
views:
	for v := range c.idleViews(size) {
		if len(c.scratch) == 0 {
			for b := range c.arena.FreeAtLeast(granule) {
				c.scratch = append(c.scratch, freeRange{span{b.Addr, b.Size}, b})
			}
		}
		for home := range v.needs(size) {
			if holder(home) == nil {
				continue views
			}
		}
		for home := range v.needs(size) {
			v.parts = append(v.parts, c.arena.CutAt(holder(home), home.addr, home.size))
		}
		// The first part speaks for them all.
		for _, part := range v.parts {
			v.parts[0].Stamp = max(v.parts[0].Stamp, part.Stamp)
		}
		return v
	}
	return nil
}

type freeRange struct {
	span
	block *block
}

// reuseViewLocked is takeView across all caches, for memory that needs no wait.
func (m *miss) reuseViewLocked() *block {
	size, runs := m.request.Size, m.idleRunsLocked(m.isReady)
	for _, c := range m.caches {
	views:
		for v := range c.idleViews(size) {
			if m.granular && !v.isGranules(size, m.space.vm.Granularity) {
				continue
			}
			for home := range v.needs(size) {
				if !runs.hold(home) {
					continue views
				}
			}
			var stamps timeline.Stamps
			for home := range v.needs(size) {
				v.parts = append(v.parts, m.claimAtLocked(runs.at(home.addr), home, &stamps))
			}
			m.cache.list(v)
			m.view = v
			v.parts[0].Stamp = m.ownStamp(stamps)
			return v.parts[0]
		}
	}
	return nil
}

// giveViews moves some of c's views to another cache.
func (c *cache) giveViews(to *cache, which func(*view) bool) {
	before := len(to.views)
	c.views = slices.DeleteFunc(c.views, func(v *view) bool {
		if which(v) {
			v.cache, to.views = to, append(to.views, v)
		}
		return v.cache == to
	})
	if len(to.views) > before {
		slices.SortFunc(to.views, compareViews)
	}
}

func compareViews(a, b *view) int {
	if a.size != b.size {
		return cmp.Compare(a.size, b.size)
	}
	return cmp.Compare(a.addr, b.addr)
}

// dropViewLocked forgets an idle view, and returns the chore that unmaps it.
func (s *space) dropViewLocked(v *view) chore {
	s.forgetViewLocked(v)
	v.dropped = true
	return inOrder(0, s.unmapAll(v.addr, v.handles), s.letGo(v))
}

// letGo returns the step that ends the view, or the undoing of one of its growths.
// The last of those gives the addresses back, since until then some are mapped.
func (s *space) letGo(v *view) func() error {
	last := sync.OnceValue(func() bool { return v.undoing.Add(-1) < 0 })
	return func() error {
		if !last() {
			return nil
		}
		return s.unreserve(span{v.addr, v.addresses})()
	}
}

func (s *space) forgetViewLocked(v *view) {
	for _, h := range v.handles {
		h.views = slices.DeleteFunc(h.views, func(other *view) bool { return other == v })
	}
	if v.cache != nil {
		v.unlist()
		s.viewBytes -= v.size
	}
}
