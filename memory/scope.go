package memory

import (
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
)

// ScopeConfig sets up a Scope. Its sizes are bytes of device memory, as asked for.
type ScopeConfig struct {
	// Name identifies the scope in errors, profiles and metrics. It need not be unique.
	Name string
	// Limit is the most that the scope and its children may have allocated,
	// admitted or guaranteed at once. Zero means no limit of its own.
	Limit int64
	// Guarantee is how much of every enclosing limit is kept from others, whether
	// or not the scope uses it. Requests within it do not queue behind other scopes'.
	Guarantee int64
	// ShortLived says that the scope's own buffers are scratch memory, freed within
	// one operation. Without virtual memory they may then use any idle segment, and
	// give way to the others, where they would otherwise get segments of their own.
	ShortLived bool
	// Resident says that the scope's own buffers stay, as a model's weights do. A
	// request that cannot fit beside them is then [ErrTooLarge], where it would
	// otherwise wait for them to be freed, ahead of all others.
	Resident bool
	// HeldOutside says that the scope's own buffers are in the hands of code that Close
	// cannot stop, such as a C library. Closing the scope, or the pool, then ends
	// them as usual, but keeps each one's memory until Free is called for it. Until then it counts
	// like a buffer that is freed but lent. Keeping memory for graphs is left to that code.
	HeldOutside bool
}

// Scope is a part of a pool with its own limit, figures and lifetime, such as a
// model or a request. Scopes form a tree.
type Scope struct {
	// Fixed at birth.
	pool        *Pool
	parent      *Scope // nil in the root, which stands for the pool
	id          uint64
	name        string
	label       string // name, without the parts that have none
	account     *account
	heap        *heap // main memory, or the lease of the request that it lies in
	admitted    bool
	shortLived  bool
	heldOutside bool

	quota
	host, l3 atomic.Int64

	closing  sync.Once
	closed   atomic.Bool // set under tree.mu
	resizing sync.Mutex

	// Guarded by tree.mu.
	children map[*Scope]struct{}
	tabs     []*tab
	queue    queue
	traffic  traffic
}

// traffic counts the requests below a scope, other than those within a request.
type traffic struct{ requests, admitted, waiting, waitingBytes int64 }

// NewScope makes a scope directly in the pool; see [Scope.NewScope].
func (p *Pool) NewScope(config ScopeConfig) (*Scope, error) { return p.root().NewScope(config) }

// NewScope makes a child. If its guarantee cannot be given now, the error is an
// [*OOMError], and if it never can, [ErrTooLarge].
func (sc *Scope) NewScope(config ScopeConfig) (*Scope, error) {
	switch {
	case sc == nil || sc.pool == nil:
		return nil, errNoScope
	case config.Limit < 0 || config.Guarantee < 0:
		return nil, fmt.Errorf("%w: neither Limit (%d) nor Guarantee (%d) can be negative", ErrInvalid, config.Limit, config.Guarantee)
	case config.Limit > 0 && config.Guarantee > config.Limit:
		return nil, fmt.Errorf("%w: the Guarantee (%d) is above the Limit (%d)", ErrInvalid, config.Guarantee, config.Limit)
	}
	child, err := sc.newScope(config)
	return child, sc.failed(err)
}

func (sc *Scope) newScope(config ScopeConfig) (*Scope, error) {
	t := &sc.pool.tree
	t.mu.Lock()
	defer t.mu.Unlock()
	if err := sc.usable(); err != nil {
		return nil, err
	}
	if config.Guarantee > 0 {
		if err := sc.impossibleLocked(config.Guarantee, 0); err != nil {
			return nil, err
		}
		sc.heap.lockAll()
		defer sc.heap.unlockAll()
		if sc.heap.lease == nil {
			t.guardLocked()
		}
		if full := sc.chargeLocked(config.Guarantee, 0); full != nil {
			return nil, full.overQuota(config.Guarantee)
		}
	}
	child := sc.adoptLocked(config.Name, least(config.Limit), sc.heap)
	child.shortLived, child.heldOutside = config.ShortLived, config.HeldOutside
	child.guarantee, child.promised = config.Guarantee, config.Guarantee
	if config.Resident && sc.heap.lease == nil {
		t.residents[child] = struct{}{}
	}
	if child.guarantee > 0 && sc.heap.lease == nil {
		t.guarantors[child] = struct{}{}
		t.wake() // it may have made a waiting request impossible
	}
	return child, nil
}

// Name returns the names from the pool down to the scope, joined by slashes. A
// request, or any other scope without a name, has "#" and a number.
func (sc *Scope) Name() string {
	if sc == nil {
		return ""
	}
	return sc.name
}

// Pool returns the pool that the scope lies in.
func (sc *Scope) Pool() *Pool {
	if sc == nil {
		return nil
	}
	return sc.pool
}

// ownsLease reports whether sc is a request that lies in no other.
func (sc *Scope) ownsLease() bool { return sc.admitted && sc.heap != sc.parent.heap }

func (sc *Scope) usable() error {
	if err := sc.pool.usable(); err != nil {
		return err
	}
	if sc.closed.Load() {
		return errScopeClosed
	}
	return nil
}

// Close closes the scope's children, fails the Admit calls that wait in it, and
// frees its buffers. Like Free it never waits for the device, and is right with
// work pending. It is also right during a Launch, and with Launches that did not list
// the buffers: their memory is reused only after every Launch since the scope was made. A request
// leaves out those that listed other requests' buffers and none of its own. A second Close does nothing.
func (sc *Scope) Close() error {
	if sc == nil || sc.pool == nil {
		return errNoScope
	}
	sc.close(func(*record) {})
	return nil
}

// close tells left of each buffer that it frees.
func (sc *Scope) close(left func(*record)) {
	sc.closing.Do(func() {
		t := &sc.pool.tree
		t.mu.Lock()
		sc.shutLocked()
		children, tabs := slices.Collect(maps.Keys(sc.children)), sc.tabs
		sc.tabs = nil
		t.mu.Unlock()

		for _, child := range children {
			child.close(left)
		}
		closing := &scopeClosing{scope: sc}
		for _, tab := range tabs {
			tab.close(closing, left)
		}
		closing.coverLaunches(tabs)
		if sc.parent == nil {
			return
		}
		if sc.ownsLease() {
			sc.heap.lease.end()
		}
		t.exactly(sc.leaveLocked)
	})
}

// shutLocked refuses anything new in the whole subtree, before any of it is freed.
func (sc *Scope) shutLocked() {
	if sc.closed.Swap(true) {
		return
	}
	sc.failWaitersLocked(sc.usable())
	for child := range sc.children {
		child.shutLocked()
	}
}

// leaveLocked gives the parent back what an emptied scope had set aside.
func (sc *Scope) leaveLocked() {
	t := &sc.pool.tree
	if sc.admitted {
		sc.parent.add(-sc.limit.Load(), 0)
		sc.countLocked(-1, -sc.limit.Load())
	} else if used := sc.used.Load(); sc.guarantee > used {
		sc.parent.add(used-sc.guarantee, 0)
	}
	sc.guarantee, sc.promised = 0, 0
	delete(t.guarantors, sc)
	delete(t.residents, sc)
	delete(sc.parent.children, sc)
	t.wake()
}

// countLocked notes a change in the request sc, up to the one that it lies in.
func (sc *Scope) countLocked(requests, bytes int64) {
	for a := sc.parent; a != nil; a = a.parent {
		a.traffic.requests += requests
		a.traffic.admitted += bytes
		if a.admitted {
			return
		}
	}
}
