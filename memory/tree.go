package memory

import (
	"fmt"
	"sync"
	"sync/atomic"
)

// tree is a pool's scopes.
type tree struct {
	root *Scope
	// guarded says that there has been a guarantee. Only then does the root keep a
	// quota, which costs every allocation a write. It is set under mu and lockAll.
	guarded bool

	newest atomic.Uint64 // the id of the last scope to be made

	mu         sync.Mutex
	serial     uint64 // of the last scope or waiter
	born       uint64 // scopes so far
	guarantors map[*Scope]struct{}
	residents  map[*Scope]struct{}
	admission

	accounts      map[string]*account
	outOfAccounts bool
}

func (t *tree) init(p *Pool) {
	t.serial++
	t.root = &Scope{pool: p, id: t.serial, heap: p.device}
	t.root.limit.Store(p.device.supply.limit)
	t.guarantors, t.residents = make(map[*Scope]struct{}), make(map[*Scope]struct{})
	t.accounts = make(map[string]*account)
	t.root.account = t.accountLocked(t.root)
	t.kick = make(chan struct{}, 1)
}

func (sc *Scope) adoptLocked(name string, limit int64, h *heap) *Scope {
	t := &sc.pool.tree
	t.serial++
	t.born++
	t.newest.Store(t.serial)
	label := sc.label
	switch {
	case name == "":
		name = fmt.Sprint("#", t.serial)
	case label == "":
		label = name
	default:
		label += "/" + name
	}
	if sc.parent != nil {
		name = sc.name + "/" + name
	}
	child := &Scope{pool: sc.pool, parent: sc, id: t.serial, name: name, label: label, heap: h}
	child.account = t.accountLocked(child)
	child.limit.Store(limit)
	if sc.children == nil {
		sc.children = make(map[*Scope]struct{})
	}
	sc.children[child] = struct{}{}
	return child
}

// walkLocked visits the scope and all below it, parents first.
func (sc *Scope) walkLocked(visit func(*Scope)) {
	visit(sc)
	for child := range sc.children {
		child.walkLocked(visit)
	}
}

func (sc *Scope) within(other *Scope) bool {
	for sc != nil && sc != other {
		sc = sc.parent
	}
	return sc != nil
}

// exactly runs do with the scopes' counters still and exact.
func (t *tree) exactly(do func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.root.heap.lockAll()
	defer t.root.heap.unlockAll()
	do()
}

func (t *tree) resetPeaks() {
	t.exactly(func() { t.root.walkLocked(func(sc *Scope) { sc.peak.Store(sc.allocated()) }) })
}
