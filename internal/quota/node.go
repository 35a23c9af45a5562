package quota

import (
	"sync/atomic"

	"github.com/sluice/sluice/internal/gauge"
)

// Kind is a kind of memory. Only Device counts against limits.
type Kind uint8

// The kinds of memory.
const (
	Device Kind = iota
	Host
	L3
	kinds
)

// NoLimit is the limit of a scope that has none.
const NoLimit = 1 << 56

// Node is the account of one scope or request, together with those below it.
//
// A scope passes on to its parent only what goes past its guarantee, which the parent
// counts from the start. An open request passes on nothing, since all its bytes are guaranteed.
type Node struct {
	// Name and the fields below it are fixed at birth.
	Name      string
	tree      *Tree
	parent    *Node // nil in the root, which stands for the pool
	guarantee int64
	request   bool
	inRequest bool // it is a request, or lies in one
	resident  bool

	limit atomic.Int64
	peak  atomic.Int64
	shut  atomic.Bool // it admits nothing more
	left  atomic.Bool // it is closed, and keeps nothing set aside in its parent
	// watched says that its line has waiters, and dirty that they have yet to hear of a refund.
	watched, dirty atomic.Bool
	nextDirty      *Node

	counters
	book
}

// counters are written by allocations.
type counters struct {
	_         [64]byte
	charged   atomic.Int64 // what counts against the limit
	overdrawn atomic.Int64 // charged less the guarantee, if there is one
	// excess is held beyond what was asked for. Past an allowance, it counts against the limit too.
	excess atomic.Int64
	// floor is the resident buffers and guarantees in the scope.
	floor atomic.Int64
	// allocated has the live buffers, and below those of them that belong to other scopes
	// than this one and its requests. In the root, the two are kept apart.
	allocated, below [kinds]atomic.Int64
	_                [48]byte
}

// IsRoot reports whether the node stands for the pool.
func (n *Node) IsRoot() bool { return n.parent == nil }

// Limit returns the node's limit, which in a request is its bytes.
func (n *Node) Limit() int64 { return n.limit.Load() }

// Charged returns what counts against the limit. It may overstate, by credit.
func (n *Node) Charged() int64 { return n.usage(n.charged.Load()) }

// usage returns what would count against the limit, if charged were so much.
func (n *Node) usage(charged int64) int64 {
	if excess := n.excess.Load(); excess > 0 {
		return charged + max(0, excess-n.tree.slack-n.limit.Load()/64)
	}
	return charged
}

// room returns how much more the node may be charged. It can be negative.
func (n *Node) room() int64 {
	if n.parent == nil {
		return n.tree.capacity.Load() - n.tree.used()
	}
	return n.limit.Load() - n.Charged()
}

// wouldPass returns how much of a further charge the parent would see.
func (n *Node) wouldPass(more int64) int64 { return n.wouldPassAfter(0, more) }

// wouldPassAfter is wouldPass once so much has been refunded.
func (n *Node) wouldPassAfter(refund, more int64) int64 {
	switch {
	case n.request && !n.left.Load():
		return 0
	case n.guarantee == 0:
		return more
	}
	before := n.overdrawn.Load() + n.excess.Load() - refund
	return max(0, before+more) - max(0, before)
}

// refuser returns the first node, from n up, whose limit has no room for more. The
// pool's own limit is left to its heap, unless there are guarantees to keep.
func (n *Node) refuser(more int64) *Node {
	for ; n != nil && more > 0; n = n.parent {
		if (n.parent != nil || n.tree.guarded.Load()) && more > n.room() {
			return n
		}
		more = n.wouldPass(more)
	}
	return nil
}

// add changes the counters from n up, whatever their limits. It returns the first node
// that is then over its limit, and whether any is over its peak.
func (n *Node) add(charged, allocated int64) (over *Node, peaked bool) {
	if allocated != 0 && n.parent != nil {
		peaked = n.addAllocated(Device, allocated)
		if n.resident {
			n.tree.resident.Add(allocated)
			n.addFloor(allocated)
		}
	}
	if n.parent == nil && !n.tree.guarded.Load() {
		return nil, false
	}
	return n.addCharged(charged), peaked
}

func (n *Node) addCharged(change int64) (over *Node) {
	for ; n != nil && change != 0; n = n.parent {
		total := n.charged.Add(change)
		if change < 0 {
			n.noteRefund()
		} else if over == nil && n.isOver(total) {
			over = n
		}
		if n.request && !n.left.Load() {
			break
		}
		if n.guarantee > 0 {
			after := n.overdrawn.Add(change)
			change = max(0, after) - max(0, after-change)
		}
	}
	return over
}

func (n *Node) isOver(charged int64) bool {
	if n.parent == nil {
		return n.tree.guarded.Load() && charged > n.tree.capacity.Load()
	}
	return n.usage(charged) > n.limit.Load()
}

func (n *Node) addAllocated(k Kind, size int64) (peaked bool) {
	inScope := false
	for ; n.parent != nil; n = n.parent {
		total := n.allocated[k].Add(size)
		peaked = peaked || size > 0 && total > n.peak.Load()
		if !n.request {
			if inScope {
				n.below[k].Add(size)
			}
			inScope = true
		}
	}
	if inScope {
		n.below[k].Add(size)
	} else {
		n.allocated[k].Add(size)
	}
	return peaked
}

func (n *Node) addFloor(change int64) {
	if change > 0 {
		defer n.tree.floorRose.Store(true)
	}
	for ; n != nil && change != 0; n = n.parent {
		after := n.floor.Add(change)
		change = max(n.guarantee, after) - max(n.guarantee, after-change)
	}
}

// tryAdd is add within the limits. It returns the node that refuses, if any.
func (n *Node) tryAdd(charged, allocated int64) (full *Node, peaked bool) {
	// Looking first keeps a hopeless charge from getting in the way of others.
	if full := n.refuser(charged); full != nil {
		return full, false
	}
	if full, peaked = n.add(charged, allocated); full != nil {
		n.add(-charged, -allocated)
	}
	return full, peaked
}

// raisePeaks reports whether any, from n up, was passed.
func (n *Node) raisePeaks() (raised bool) {
	for ; n.parent != nil; n = n.parent {
		raised = gauge.Raise(&n.peak, min(n.allocated[Device].Load(), n.limit.Load())) || raised
	}
	return raised
}

// Cost is what a device buffer, or some growth of one, counts for.
type Cost struct {
	Charged, Allocated int64
	// Excess is what it holds beyond Charged, for rounding.
	Excess int64
}

// Check returns a [*Refusal] if some limit has no room for the cost now.
func (n *Node) Check(cost Cost) error {
	if cost.Excess <= 0 && n.refuser(cost.Charged) == nil {
		return nil
	}
	return n.tree.exactly(func() error {
		n.addExcess(cost.Excess)
		defer n.addExcess(-cost.Excess)
		return refusalBy(n.refuserOf(cost), cost.Charged)
	})
}

// refuserOf needs the cost's excess to be counted already.
func (n *Node) refuserOf(cost Cost) *Node {
	for a := n; cost.Excess > 0 && a.parent != nil; a = a.parent {
		if a.room() < 0 {
			return a
		}
		if a.request {
			break
		}
	}
	return n.refuser(cost.Charged)
}

// Charge is Check that counts the cost if there is room. No stream's lock may be held.
func (n *Node) Charge(cost Cost) error {
	t := n.tree
	return t.exactly(func() error {
		t.late.Lock()
		defer t.late.Unlock()
		n.addExcess(cost.Excess)
		full := n.refuserOf(cost)
		if full == nil {
			full, _ = n.tryAdd(cost.Charged, cost.Allocated)
		}
		if full != nil {
			defer n.addExcess(-cost.Excess)
			return refusalBy(full, cost.Charged)
		}
		n.raisePeaks()
		return nil
	})
}

// Refund undoes Charge, or part of it. It may be called under a stream's lock, and
// after the node has left the tree.
func (n *Node) Refund(cost Cost) {
	n.tree.late.Lock()
	defer n.tree.late.Unlock()
	n.addExcess(-cost.Excess)
	n.add(-cost.Charged, -cost.Allocated)
}

// addExcess stops at a request, whose parent counts what that holds.
func (n *Node) addExcess(change int64) {
	for ; change != 0 && n.parent != nil; n = n.parent {
		n.excess.Add(change)
		if change < 0 {
			n.noteRefund()
		}
		if n.request {
			return
		}
	}
}

// Count counts pinned memory or L3, which no scope's limit bounds.
func (n *Node) Count(k Kind, size int64) {
	if n.parent != nil {
		n.addAllocated(k, size)
	}
}
