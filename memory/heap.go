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

type (
	block   = place.Block[occupant]
	arena   = place.Arena[occupant]
	segment = place.Segment[occupant]
	run     = place.Run[occupant]
)

// occupant is what keeps a block from being Free.
type occupant struct {
	record *record          // of a Used block
	stamps *timeline.Stamps // of a Held one; shared by its parts, so never changed
}

// cache is an arena with its lock.
type cache struct {
	line *timeline.Timeline // what Free blocks' stamps count; nil in a common cache

	mu      *sync.Mutex // its stream's, or its top heap's commonMu
	arena   arena
	views   []*view
	scratch []freeRange // for takeView
	buffers int64       // live ones whose blocks are here
	credit  credit
	contention
}

// heap is one kind of memory. Only main memory uses the streams' caches. Stream
// order does not protect what the host touches, and L3 is too small to share out.
type heap struct {
	pool   *Pool
	supply *supply
	space  *space // nil without virtual memory
	// top is the heap itself, except in a lease. That shares main memory's
	// supply, locks and Allocated counter.
	top    *heap
	lease  *lease
	loans  map[*block]func() // only for borrowed memory: each buffer's release
	tenure *tenure           // nil unless memory is cleared between scopes
	// tracked says that the streams' samplers see its allocations.
	tracked bool

	// growing serialises the misses that may grow or fail, so that none fails
	// for memory that another is just bringing in.
	growing  sync.Mutex
	trimming sync.Mutex
	freed    signal // a block or a segment was given back

	// Both last until memory next comes from the driver or goes back to it.
	full          atomic.Bool // a request had to break the placement rules
	heldOutInVain atomic.Bool // a choosy miss ran out of time

	awaitsCapture atomic.Bool // a goroutine will resume the chores that were put off
	hasShortLived atomic.Bool // some segment has been made for a ShortLived scope
	// lingering is the size of the freed buffers that the pool's own
	// operations, which end by themselves, still pin.
	lingering atomic.Int64
	lent      atomic.Int64 // the same for those that a consumer has yet to release
	unmapping atomic.Int32 // prunings of views in progress, here or in a lease
	gathering
	creditors atomic.Int32 // caches that may keep credit

	// Written under lockAll, so any cache's lock will do to read them.
	falseAlarms uint
	recorder    *Recorder // only in main memory; while there is one, no cache has credit

	// Guarded by the top heap's mu, with which lockAll begins.
	mu         sync.Mutex
	blocks     place.Map[occupant] // needs all of lockAll
	caches     []*cache            // in locking order, which ends with common
	arenas     []*arena            // of caches
	owners     map[*arena]*cache   // but for common
	leaving    int                 // batches of chores in progress
	unreturned []chore             // refused by the driver, or put off; their memory is never used again
	leases     map[*lease]struct{}
	idling

	commonMu  sync.Mutex
	common    cache // what closed streams left, or all if the streams have no share
	_         [128]byte
	allocated gauge
	leased    gauge // written under lockAll
}

func (p *Pool) addHeap(s *supply) *heap {
	s.free = p.freeingBetweenCaptures(s.free)
	h := p.newHeap(s, nil)
	p.heaps = append(p.heaps, h)
	return h
}

func (p *Pool) newHeap(s *supply, top *heap) *heap {
	h := &heap{pool: p, supply: s, owners: make(map[*arena]*cache), tracked: p.config.Tracking != TrackNone}
	h.top = cmp.Or(top, h)
	h.common.mu = &h.top.commonMu
	h.caches, h.arenas = []*cache{&h.common}, []*arena{&h.common.arena}
	if p.config.ClearBetweenScopes {
		h.tenure = new(tenure)
	}
	return h
}

// lockAll stills and settles every cache, and so every lease's too. No driver
// call is made until unlockAll.
func (h *heap) lockAll() {
	h = h.top
	h.mu.Lock()
	for _, c := range h.caches {
		c.mu.Lock()
		c.arena.Settle()
		h.settleLocked(c)
	}
}

func (h *heap) unlockAll() {
	h = h.top
	for _, c := range h.caches {
		c.mu.Unlock()
	}
	h.mu.Unlock()
}

// withLeasesLocked yields the heap, and those of its leases.
func (h *heap) withLeasesLocked(yield func(*heap) bool) {
	if !yield(h) {
		return
	}
	for l := range h.leases {
		if !yield(l.heap) {
			return
		}
	}
}

// attach adds a new stream's cache.
func (h *heap) attach(c *cache) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.attachLocked(c)
}

func (h *heap) attachLocked(c *cache) {
	h.caches = slices.Insert(h.caches, 0, c)
	h.arenas = slices.Insert(h.arenas, 0, &c.arena)
	h.owners[&c.arena] = c
}

// cacheOfLocked returns nil if s has no cache here.
func (h *heap) cacheOfLocked(s *Stream) *cache {
	if i := slices.IndexFunc(h.caches, func(c *cache) bool { return c.line == s.line }); i >= 0 {
		return h.caches[i]
	}
	return nil
}

// retire hands a closed stream's blocks, live ones too, to the common caches.
func (h *heap) retire(s *Stream) {
	h.lockAll()
	defer h.unlockAll()
	h.revokeLocked(&s.cache)
	for h := range h.withLeasesLocked {
		if c := h.cacheOfLocked(s); c != nil {
			h.dissolveLocked(c)
		}
	}
	if s.retired = true; h.recorder != nil {
		h.recorder.retired(s)
	}
	s.mu.Unlock() // unlockAll no longer knows it
}

func (h *heap) dissolveLocked(c *cache) {
	h.blocks.Merge(&c.arena, &h.common.arena, func(b *block) occupant {
		return occupant{stamps: &timeline.Stamps{{Line: c.line, Count: b.Stamp}}}
	})
	c.giveViews(&h.common, func(*view) bool { return true })
	h.common.buffers += c.buffers
	h.common.allocs += c.allocs
	c.arena, c.buffers = arena{}, 0

	i := slices.Index(h.caches, c)
	h.caches = slices.Delete(h.caches, i, i+1)
	h.arenas = slices.Delete(h.arenas, i, i+1)
	delete(h.owners, &c.arena)
}

// relieved notes that the heap may have room again.
func (h *heap) relieved() {
	h.full.Store(false)
	h.heldOutInVain.Store(false)
}

// unusedLocked yields every Free or Held block.
func (h *heap) unusedLocked(yield func(*block) bool) {
	for _, seg := range h.blocks.Segments() {
		for b := range seg.Blocks() {
			if b.State() != place.Used && !yield(b) {
				return
			}
		}
	}
}

// stampsLocked yields the work that may still touch a Free or Held block.
func (h *heap) stampsLocked(b *block) iter.Seq[timeline.Stamp] {
	return func(yield func(timeline.Stamp) bool) {
		if b.State() == place.Held {
			for _, st := range *b.Data.stamps {
				if !st.Passed() && !yield(st) {
					return
				}
			}
		} else if b.Stamp != 0 {
			if st := (timeline.Stamp{Line: h.owners[b.Arena()].line, Count: b.Stamp}); !st.Passed() {
				yield(st)
			}
		}
	}
}

// reclaimLocked frees the Held blocks that are known to be idle, and returns
// the size of the rest.
func (h *heap) reclaimLocked() (pending int64) {
	for _, c := range h.caches {
		for b := range c.arena.Held() {
			if b.Data.stamps.Passed() {
				c.arena.Free(b, 0)
			}
		}
		pending += c.arena.HeldBytes()
	}
	return pending
}

func (h *heap) request(size int64) place.Request { return h.blockRequest(h.supply.blockSize(size)) }

func (h *heap) blockRequest(size int64) place.Request {
	if h.lease != nil {
		return place.TwoEnded(size)
	}
	if h.space != nil {
		return place.VirtualRequest(size)
	}
	return place.NewRequest(size, h.peak())
}

// peak is the scale of the workload, to which the policies size their slack.
func (h *heap) peak() int64 { return max(h.allocated.highest(), h.leased.highest()) }

// liveLocked yields the records of the live buffers, in leases too.
func (h *heap) liveLocked(yield func(*record) bool) {
	for h := range h.withLeasesLocked {
		for r := range h.recordsLocked {
			if r.live && !yield(r) {
				return
			}
		}
	}
}

// recordsLocked yields those of the heap's buffers that are live, or freed but pinned.
func (h *heap) recordsLocked(yield func(*record) bool) {
	for _, seg := range h.blocks.Segments() {
		for b := range seg.Blocks() {
			if r := b.Data.record; b.State() == place.Used && r != nil && !yield(r) {
				return
			}
		}
	}
}
