package quota

import (
	"cmp"
	"slices"
)

// Stats are the figures of a node together with those below it.
type Stats struct {
	Limit, Guarantee, Charged int64
	Allocated                 [kinds]int64
	Peak                      int64
	Traffic
}

// Stats returns the exact figures of each node, all of one moment.
func (t *Tree) Stats(nodes ...*Node) []Stats {
	all := make([]Stats, len(nodes))
	_ = t.exactly(func() error {
		for i, n := range nodes {
			all[i] = n.statsLocked()
		}
		return nil
	})
	return all
}

func (n *Node) statsLocked() Stats {
	st := Stats{Limit: n.Limit(), Charged: n.Charged(), Traffic: n.traffic}
	for k := range kinds {
		st.Allocated[k] = n.allocated[k].Load()
	}
	st.Peak = max(st.Allocated[Device], n.peak.Load())
	if n.request {
		st.Guarantee = st.Limit
	} else if !n.left.Load() {
		st.Guarantee = n.guarantee
	}
	return st
}

// ResetPeaks sets the peaks of the pool and of nodes to their current values.
func (t *Tree) ResetPeaks(nodes []*Node) {
	t.Meter.Exactly(func() {
		t.Meter.Allocated.ResetPeak()
		for _, n := range nodes {
			n.peak.Store(n.allocated[Device].Load())
		}
	})
}

// Usage divides what counts against the pool's limit.
type Usage struct {
	// Taken is what buffers and requests have, without the guarantees that are not used.
	Taken int64
	// Running is the part of it that requests have, and Resident the part in resident buffers.
	Running, Resident int64
	Requests          int64
}

// Usage returns exact figures.
func (t *Tree) Usage() (u Usage) {
	_ = t.exactly(func() error {
		u = Usage{Taken: t.used() - t.unusedLocked(t.Root), Running: t.held, Resident: t.resident.Load(), Requests: t.Root.traffic.Requests}
		return nil
	})
	return u
}

// Owner is a scope without its children, but with its requests.
type Owner struct {
	Name                          string
	Allocated, Requests, Admitted int64
	node                          *Node
}

func (o Owner) held() int64 { return max(o.Allocated, o.Admitted) }

// maxCandidates is how many scopes are looked at for each list of owners, on average.
const maxCandidates = 16

// owners finds the scopes that hold the most. Refusals come in floods, so where there are
// many scopes it looks at them all only now and then, and else at the last leaders.
type owners struct {
	all        map[*Node]struct{} // that are no requests
	candidates [kinds][]*Node
	reuses     [kinds]int
}

// Owners returns up to n of those who hold the most of a kind, of which the pool has total.
func (t *Tree) Owners(k Kind, total int64, n int) []Owner {
	t.mu.Lock()
	defer t.mu.Unlock()
	o := &t.owners
	describe := func(node *Node) Owner {
		owner := Owner{Name: node.Name, Allocated: node.allocated[k].Load() - node.below[k].Load(), node: node}
		if node.parent == nil {
			owner.Allocated = total - node.below[k].Load()
		}
		if k == Device {
			owner.Requests, owner.Admitted = node.direct.Requests, node.direct.Admitted
		}
		return owner
	}
	var top []Owner
	consider := func(node *Node) {
		if owner := describe(node); owner.held() > 0 {
			top = append(top, owner)
		}
	}
	o.reuses[k]--
	fresh := o.reuses[k] < 0
	if fresh {
		for node := range o.all {
			consider(node)
		}
	} else {
		for _, node := range o.candidates[k] {
			consider(node)
		}
	}
	slices.SortFunc(top, func(a, b Owner) int { return cmp.Or(cmp.Compare(b.held(), a.held()), cmp.Compare(a.Name, b.Name)) })
	if fresh {
		o.reuses[k], o.candidates[k] = max(0, len(o.all)/maxCandidates-2), nil
		for _, owner := range top[:min(len(top), 2*n)] {
			o.candidates[k] = append(o.candidates[k], owner.node)
		}
	}
	return top[:min(len(top), n)]
}
