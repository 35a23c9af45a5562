package memory

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/sluice/sluice/device"
)

// maxOwners is how many owners an OOMError lists.
const maxOwners = 5

// Cause is why memory could not be had.
type Cause string

// The causes of an [OOMError].
const (
	// CauseFull means that live buffers and requests leave too few bytes.
	CauseFull Cause = "full"
	// CauseQuota means that a scope is at its limit, or a request at its bytes.
	CauseQuota Cause = "quota"
	// CauseFragmentation means that there are enough free bytes, in pieces that
	// live buffers keep apart.
	CauseFragmentation Cause = "fragmentation"
	// CausePending means that enough was freed, but queued work still uses it, or
	// it is still lent.
	CausePending Cause = "pending frees"
	// CauseTenant means that the driver refused although the limit had room:
	// another process or library holds the memory.
	CauseTenant Cause = "another tenant"
	// CauseGuarantee means that what is left is guaranteed to other scopes.
	CauseGuarantee Cause = "guaranteed to others"
	// CauseQueue means that earlier requests wait to be admitted.
	CauseQueue Cause = "queue"
	// CauseTooLarge is how [Account] counts the errors that match [ErrTooLarge]. No
	// OOMError has it.
	CauseTooLarge Cause = "too large"
)

// OOMError is a request that does not fit now, but may later. It matches
// [device.ErrOutOfMemory], and [ErrQuota] if it names a Scope. Its figures are
// bytes of the kind that was asked for, in the whole pool.
type OOMError struct {
	Cause       Cause
	Device      string // the device's spec
	Host        bool   // the request was for pinned host memory
	L3          bool   // the request was for L3
	Requested   int64
	Allocated   int64
	Reserved    int64
	Limit       int64 // the configured limit, or the capacity if that is less
	Pending     int64 // freed, but still lent, or not known to be done with by queued work
	LargestFree int64 // the longest range that no buffer holds, pending or not
	// Foreign is the device memory that is in use but not by this pool, as in
	// [Stats].
	Foreign int64

	// Scope names the scope that had no room, if it was not the pool that had none.
	Scope                    string
	ScopeLimit, ScopeCharged int64
	// Owners are those who hold the most, largest first.
	Owners []Owner
	// Refusal is the driver's last answer, or nil if only a limit stood in the way.
	Refusal error

	never bool // it exceeds the scope's whole limit
}

// Owner is a scope from NewScope, without its children but with its requests.
type Owner struct {
	Scope     string // its name, which is empty for the pool itself
	Allocated int64
	Requests  int64
	Admitted  int64 // to those requests, allocated or not
}

func (e *OOMError) Error() string {
	kind := "memory"
	if e.Host {
		kind = "pinned host memory"
	} else if e.L3 {
		kind = "L3"
	}
	var text strings.Builder
	add := func(s string) { text.WriteString(s) }
	add(fmt.Sprintf("%s: out of %s for %d bytes (%s): ", e.Device, kind, e.Requested, e.Cause))
	if e.Scope != "" {
		add(fmt.Sprintf("scope %q has %d of its %d; the pool has ", e.Scope, e.ScopeCharged, e.ScopeLimit))
	}
	add(fmt.Sprintf("%d allocated, %d reserved of at most %d, %d pending, largest free range %d",
		e.Allocated, e.Reserved, e.Limit, e.Pending, e.LargestFree))
	if e.Foreign > 0 {
		add(fmt.Sprintf(", %d held outside the pool", e.Foreign))
	}
	for i, o := range e.Owners {
		name, separator := "the pool itself", ", "
		if o.Scope != "" {
			name = fmt.Sprintf("%q", o.Scope)
		}
		if i == 0 {
			separator = "; top owners: "
		}
		add(fmt.Sprintf("%s%s %d", separator, name, o.Allocated))
		if o.Requests > 0 {
			add(fmt.Sprintf(" (%d admitted to %d requests)", o.Admitted, o.Requests))
		}
	}
	if e.Refusal != nil {
		add(" (" + e.Refusal.Error() + ")")
	}
	return text.String()
}

// Unwrap returns [device.ErrOutOfMemory].
func (e *OOMError) Unwrap() error { return device.ErrOutOfMemory }

// Is lets a refusal by a scope match [ErrQuota], and [ErrTooLarge] too if the
// scope's whole limit is less than the request.
func (e *OOMError) Is(target error) bool {
	return target == ErrQuota && e.Scope != "" || target == ErrTooLarge && e.never
}

func isOOM(err error) bool { return errors.As(err, new(*OOMError)) }

// newOOM leaves the figures to diagnose, since most are never shown.
func (h *heap) newOOM(cause Cause, size int64) *OOMError {
	return &OOMError{
		Cause: cause, Device: h.pool.info.Spec(), Requested: size,
		Host: h.supply.kind == hostMemory, L3: h.supply.kind == l3Memory,
	}
}

// overQuota is the error for size bytes that the scope's quota refused.
func (sc *Scope) overQuota(size int64) error {
	if sc.parent == nil {
		return sc.heap.newOOM(CauseGuarantee, size)
	}
	oom := sc.heap.newOOM(CauseQuota, size)
	oom.Scope, oom.ScopeLimit, oom.ScopeCharged = sc.name, sc.limit.Load(), sc.used.Load()
	oom.never = size > oom.ScopeLimit
	return oom
}

// tooLarge is the error for size bytes where the scope can never give more than most.
func (sc *Scope) tooLarge(size, most int64) error {
	if sc.parent == nil {
		return fmt.Errorf("%s: %w: %d bytes, where the most is %d", sc.pool.info.Spec(), ErrTooLarge, size, most)
	}
	return fmt.Errorf("%s: %w: %d bytes, where the most in scope %q is %d (%w)", sc.pool.info.Spec(), ErrTooLarge, size, sc.name, most, ErrQuota)
}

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
	if pending > 0 && (fits || m.lease == nil && idle+m.room() >= size && m.refusal == nil) || lingering >= size || lacksLent {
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
	case oom.Host:
		h = p.host
	case oom.L3:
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
		case h.supply.kind == hostMemory:
			return sc.host.Load()
		case h.supply.kind == l3Memory:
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
		if sc.admitted && sc.parent == named && h.supply.kind == mainMemory {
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
