package quota

import (
	"errors"
	"fmt"
	"slices"
)

// Validate checks the counters and lines of the given nodes, which must be all that are
// open, against each other. Nothing may be allocated or freed meanwhile.
func (t *Tree) Validate(nodes []*Node) error {
	return t.exactly(func() (err error) {
		traffic, running, claims := make(map[*Node]Traffic), make(map[*Node]int64), make(map[*Node]int64)
		for _, n := range nodes {
			for k := range n.waiters {
				for a := n; a != nil; a = a.parent {
					sum := traffic[a]
					sum.Waiting++
					sum.WaitingBytes += k.Bytes
					traffic[a] = sum
				}
			}
			for _, s := range n.shares {
				running[s.node] += s.size
			}
			if !n.request {
				claims[n.parent] += max(n.guarantee, n.charged.Load())
				continue
			}
			claims[n.parent] += n.Limit()
			for a := n.parent; a != nil; a = a.parent {
				sum := traffic[a]
				sum.Requests++
				sum.Admitted += n.Limit()
				traffic[a] = sum
				if a.request {
					break
				}
			}
		}
		for _, n := range nodes {
			err = errors.Join(err, n.validateLocked(traffic[n], running[n], claims[n]))
		}
		return err
	})
}

func (n *Node) validateLocked(traffic Traffic, running, claims int64) error {
	charged := n.charged.Load()
	switch {
	case n.traffic != traffic || n.running != running:
		return fmt.Errorf("%q counts %+v with %d running, and has %+v with %d", n.Name, n.traffic, n.running, traffic, running)
	case charged < claims || n.parent != nil && (charged > n.Limit() || charged < n.allocated[Device].Load()):
		return fmt.Errorf("%q is charged %d of %d, with %d allocated and %d claimed by its children",
			n.Name, charged, n.Limit(), n.allocated[Device].Load(), claims)
	case n.guarantee > 0 && n.overdrawn.Load() != charged-n.guarantee:
		return fmt.Errorf("%q is charged %d, which is not %d over its guarantee of %d", n.Name, charged, n.overdrawn.Load(), n.guarantee)
	case n.excess.Load() < 0 || n.floor.Load() < 0:
		return fmt.Errorf("%q has a negative count", n.Name)
	case n.line == nil:
		return nil
	}
	var err error
	waiters, last := 0, int64(-never)
	n.line.root.all(func(e *entry) bool {
		if e.key <= last || e.sums != e.left.total().then(e.own()).then(e.right.total()) {
			err = fmt.Errorf("the line of %q is out of order, or its sums are wrong, at %d", n.Name, e.key)
		}
		if e.ticket != nil {
			waiters++
		}
		last = e.key
		return true
	})
	if listed := slices.Contains(n.tree.lines, n); waiters != n.line.waiters || listed != (waiters > 0) || listed != n.watched.Load() {
		return fmt.Errorf("the line of %q counts %d waiters, and has %d", n.Name, n.line.waiters, waiters)
	}
	return err
}
