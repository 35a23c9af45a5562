package pages

import (
	"fmt"
	"math"
	"sync"
	"sync/atomic"

	"github.com/sluice/sluice/internal/backing"
)

// Owner identifies someone who writes memory. The zero Owner is unknown, and stands for
// bytes that nobody may see.
type Owner uint64

// Clean is the owner of memory that nobody has written.
const Clean Owner = math.MaxUint64

// Owners remembers who had each address last. The zero Owners knows of nobody.
//
// Every allocation asks it, so readers take no lock: the tree is never changed, and a
// writer replaces the few nodes on its path.
type Owners struct {
	root atomic.Pointer[claim]
	mu   sync.Mutex // orders the writers
}

// claim is a node of a treap. Neighbours with one owner are joined.
type claim struct {
	from, to    uint64
	owner       Owner
	left, right *claim
}

// Has reports whether owner had all of s last.
func (o *Owners) Has(s Span, owner Owner) bool {
	for c := o.root.Load(); c != nil; {
		switch {
		case s.Addr < c.from:
			c = c.left
		case s.Addr >= c.to:
			c = c.right
		default:
			return c.owner == owner && s.Addr+uint64(s.Size) <= c.to
		}
	}
	return false
}

// Dirty returns the parts of s that may hold the bytes of someone other than owner.
func (o *Owners) Dirty(s Span, owner Owner) []Span {
	return o.gaps(s, func(c *claim) bool { return c.owner == owner || c.owner == Clean })
}

// Unclaimed returns the parts of s that are Clean, or have no known owner.
func (o *Owners) Unclaimed(s Span) []Span {
	return o.gaps(s, func(c *claim) bool { return c.owner != Clean })
}

func (o *Owners) gaps(s Span, counts func(*claim) bool) (gaps []Span) {
	next := s.Addr
	o.root.Load().visit(s.Addr, s.End(), func(c *claim) {
		if !counts(c) {
			return
		}
		if c.from > next {
			gaps = append(gaps, backing.Between(next, c.from))
		}
		next = c.to
	})
	if next < s.End() {
		gaps = append(gaps, backing.Between(next, s.End()))
	}
	return gaps
}

// visit calls do for the claims that have some address from one up to another, in order. It
// takes no Span, since the size of one cannot reach the upper half, which some drivers use.
func (c *claim) visit(from, to uint64, do func(*claim)) {
	if c == nil {
		return
	}
	if from < c.from {
		c.left.visit(from, to, do)
	}
	if from < c.to && c.from < to {
		do(c)
	}
	if c.to < to {
		c.right.visit(from, to, do)
	}
}

// Set makes owner the last to have had s.
func (o *Owners) Set(s Span, owner Owner) {
	if s.Size > 0 {
		o.set(s.Addr, s.End(), owner)
	}
}

// SetAll is Set for every address.
func (o *Owners) SetAll(owner Owner) { o.set(0, math.MaxUint64, owner) }

func (o *Owners) set(start, end uint64, owner Owner) {
	o.mu.Lock()
	defer o.mu.Unlock()
	root := o.root.Load()
	from, to := start, end
	changes := owner != 0
	// The claims that touch the range are visited too, since those of its owner are joined to it.
	root.visit(max(start, 1)-1, min(end, math.MaxUint64-1)+1, func(c *claim) {
		if c.owner == owner {
			from, to = min(from, c.from), max(to, c.to)
		}
		changes = changes || c.from < end && start < c.to
	})
	if !changes {
		return
	}
	below := root.below(from)
	if owner != 0 {
		below = merge(below, &claim{from: from, to: to, owner: owner})
	}
	o.root.Store(merge(below, root.above(to)))
}

// below returns a tree of what lies under addr.
func (c *claim) below(addr uint64) *claim {
	switch {
	case c == nil:
		return nil
	case addr <= c.from:
		return c.left.below(addr)
	case addr <= c.to:
		return &claim{c.from, addr, c.owner, c.left, nil}
	}
	return &claim{c.from, c.to, c.owner, c.left, c.right.below(addr)}
}

// above returns a tree of what lies at addr and over it.
func (c *claim) above(addr uint64) *claim {
	switch {
	case c == nil:
		return nil
	case addr >= c.to:
		return c.right.above(addr)
	case addr >= c.from: // Its weight changes with its start, so it is inserted anew.
		return merge(&claim{from: addr, to: c.to, owner: c.owner}, c.right)
	}
	return merge(c.left.above(addr), &claim{c.from, c.to, c.owner, nil, c.right})
}

// merge joins two trees, of which low lies wholly under high.
func merge(low, high *claim) *claim {
	switch {
	case low == nil:
		return high
	case high == nil:
		return low
	case low.weight() > high.weight():
		return &claim{low.from, low.to, low.owner, low.left, merge(low.right, high)}
	}
	return &claim{high.from, high.to, high.owner, merge(low, high.left), high.right}
}

// weight scrambles the address, which keeps the tree balanced.
func (c *claim) weight() uint64 {
	x := c.from * 0x9e3779b97f4a7c15
	return (x ^ x>>32) * 0xbf58476d1ce4e5b9
}

// Validate checks that the claims are in order, and joined where they could be.
func (o *Owners) Validate() (err error) {
	var last claim
	o.root.Load().visit(0, math.MaxUint64, func(c *claim) {
		if c.from >= c.to || c.from < last.to || c.owner == 0 || c.from == last.to && c.owner == last.owner {
			err = fmt.Errorf("the claim of %d from %#x to %#x cannot follow that of %d up to %#x", c.owner, c.from, c.to, last.owner, last.to)
		}
		last = *c
	})
	return err
}
