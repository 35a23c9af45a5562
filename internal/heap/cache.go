package heap

import (
	"sync"

	"github.com/sluice/sluice/internal/place"
	"github.com/sluice/sluice/internal/timeline"
)

// Cache is the blocks of one heap that one stream can use under its own lock alone. All
// its methods, and those of a Heap that take a Cache, need that lock unless they search.
type Cache struct {
	heap *Heap
	line *timeline.Timeline // what Free blocks' stamps count; nil if the cache is no stream's
	mu   *sync.Mutex

	buffers  int64  // that the stream has taken and not yet Put
	allocs   uint64 // so far
	surveyed bool   // the heap's survey has to hear of the next change
	arena    arena
	views    []*View
	scratch  []freeRange // for takeView
	contention

	membership
}

// Init makes c the cache in h of the stream with the given timeline and lock. The
// streams of a pool must have distinct serial numbers, which give the order of their locks.
func (c *Cache) Init(h *Heap, line *timeline.Timeline, mu *sync.Mutex, serial uint64) {
	c.heap, c.line, c.mu, c.serial = h, line, mu, serial
}

// Piece is the memory of one buffer.
type Piece struct {
	// Block's Stamp is the work of the last owner, as a count of the new owner's stream.
	Block *Block
	View  *View // if set, Block is the first of its parts
}

// Addr returns the address at which the piece is used.
func (p Piece) Addr() uint64 {
	if p.View != nil {
		return p.View.start
	}
	return p.Block.Addr
}

// Fit cuts a block from the cache, or returns nil.
func (c *Cache) Fit(r place.Request) *Block { return c.arena.Alloc(r) }

// FitOtherwise is for the hits that Fit does not find. Its Block may be nil too.
func (c *Cache) FitOtherwise(r place.Request) Piece {
	if len(c.views) > 0 && !r.Small() {
		if v := c.takeView(r.Size); v != nil {
			return Piece{v.parts[0], v}
		}
	}
	if c.heap.full.Load() {
		return Piece{Block: c.arena.AllocInUse(r)}
	}
	return Piece{}
}

// Count notes that the stream has taken a piece, by a hit or a search.
func (c *Cache) Count() {
	c.buffers++
	c.allocs++
	c.noteChange()
}

func (c *Cache) noteChange() {
	if c.surveyed {
		c.surveyed = false
		c.heap.survey.outdated.Store(true)
	}
}

// Has reports whether a block of the stream's still lies in the cache, as it does unless
// the cache has been detached since.
func (c *Cache) Has(b *Block) bool { return b.Arena() == &c.arena }

// The usual Put is of a plain block that the cache Has, that only the stream's work may
// touch, and for whose size the heap is not gathering. Its steps are offered one by one,
// so that each can be inlined: Uncount, then Release or ReleaseLast, then raising Freed.

// Uncount undoes Count, and reports whether the stream has other pieces.
func (c *Cache) Uncount() (others bool) {
	c.buffers--
	c.noteChange()
	return c.buffers > 0
}

// Release makes a block Free as of count.
func (c *Cache) Release(b *Block, count uint64) { c.arena.Release(b, count) }

// ReleaseLast is Release between jobs. It starts afresh, so that the same job gets the same places.
func (c *Cache) ReleaseLast(b *Block, count uint64) {
	c.arena.Free(b, count)
	c.arena.Settle()
}

// Work is what may still touch a piece that is given back.
type Work struct {
	// Own is a stamp of the cache's stream, and stands for all of it unless All is set.
	Own timeline.Stamp
	All *timeline.Stamps
}

func (w Work) stamps() *timeline.Stamps {
	if w.All != nil {
		return w.All
	}
	return &timeline.Stamps{w.Own}
}

// Put gives back the piece of a buffer of size. c is nil if it was found for no cache.
func (h *Heap) Put(c *Cache, p Piece, size int64, work Work) {
	if c != nil {
		c.buffers--
	}
	// A view's first part is its oldest, so no other can have left the cache without it.
	if c == nil || !c.Has(p.Block) {
		h.commonMu.Lock()
		defer h.commonMu.Unlock()
	}
	put := func(b *Block) {
		if c != nil && c.Has(b) {
			c.put(b, work.Own.Count, work.All)
		} else {
			h.common.put(b, 0, work.stamps())
		}
	}
	if v := p.View; v == nil {
		put(p.Block)
	} else {
		for _, part := range v.parts {
			put(part)
		}
		h.vacate(v, work)
	}
	if h.MustGather(c, size) {
		h.gatherer.Store(nil)
	}
	h.survey.invalidate()
	h.Freed.Raise()
}

// put makes a block Held if there are stamps, and else Free as of count.
func (c *Cache) put(b *Block, count uint64, stamps *timeline.Stamps) {
	switch {
	case stamps != nil:
		c.arena.Hold(b, stamps)
	case c.buffers > 0:
		c.arena.Release(b, count)
	default:
		c.ReleaseLast(b, count)
	}
}

// reclaim frees the Held blocks that are known to be idle, and returns the size of the rest.
func (c *Cache) reclaim() (pending int64) {
	for b := range c.arena.Held() {
		if b.Data.Passed() {
			c.arena.Free(b, 0)
		}
	}
	return c.arena.HeldBytes()
}
