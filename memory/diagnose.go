package memory

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/sluice/sluice/internal/heap"
	"github.com/sluice/sluice/internal/quota"
)

// maxOwners is how many owners an OOMError lists.
const maxOwners = 5

var causes = [...]Cause{
	heap.Full: CauseFull, heap.Fragmented: CauseFragmentation, heap.Pending: CausePending,
	heap.Foreign: CauseTenant, heap.Guaranteed: CauseGuarantee, heap.DriverBusy: CauseDriverBusy,
}

// failed sees an error on its way to the caller, and turns those of the heaps and limits
// into the pool's own. It counts and logs those for lack of memory in a. No lock may be held.
func (sc *Scope) failed(a *area, err error) error {
	if err == nil {
		return nil
	}
	err = sc.translate(a, err)
	cause := CauseTooLarge
	if oom, ok := errors.AsType[*OOMError](err); ok && !oom.never {
		cause = oom.Cause
	} else if !errors.Is(err, ErrTooLarge) {
		return err
	}
	sc.pool.log.refused(sc, cause, err)
	sc.noteFailure(cause)
	return err
}

func (sc *Scope) translate(a *area, err error) error {
	p := sc.pool
	if shortage, ok := errors.AsType[*heap.Shortage](err); ok {
		oom := &OOMError{Cause: causes[shortage.Cause], Requested: shortage.Size, Refusal: shortage.Refusal}
		if shortage.InRegion {
			request := a.request.scope
			st := request.Stats()
			oom.Scope, oom.ScopeLimit, oom.ScopeCharged = request.name, st.Limit, st.Charged
		}
		return p.diagnose(a, oom)
	}
	if refusal, ok := errors.AsType[*quota.Refusal](err); ok {
		return p.diagnose(a, p.explainRefusal(refusal))
	}
	if tooLarge, ok := errors.AsType[*quota.TooLarge](err); ok {
		return p.tooLarge(tooLarge)
	}
	if errors.Is(err, quota.ErrClosed) || errors.Is(err, heap.ErrCancelled) {
		return cmp.Or(sc.usable(), errScopeClosed)
	}
	return err
}

func (p *Pool) explainRefusal(r *quota.Refusal) *OOMError {
	oom := &OOMError{Cause: CauseQueue, Requested: r.Size}
	switch {
	case r.Queued:
	case !r.Node.IsRoot():
		oom.Cause, oom.never = CauseQuota, r.Size > r.Limit
		oom.Scope, oom.ScopeLimit, oom.ScopeCharged = r.Node.Name, r.Limit, r.Charged
	default:
		supply := p.device.heap.Supply
		switch wanted := p.quota.Usage().Taken + r.Size + r.Headroom; {
		case wanted > supply.Limit && wanted-p.device.lent.Load() <= supply.Limit:
			oom.Cause = CausePending
		case wanted > supply.Limit || !p.quota.Guarded():
			oom.Cause = CauseFull
		case wanted > supply.LastSample().Capacity:
			oom.Cause = CauseTenant
		default:
			oom.Cause = CauseGuarantee
		}
	}
	return oom
}

func (p *Pool) tooLarge(e *quota.TooLarge) (err error) {
	if e.Node.IsRoot() {
		err = fmt.Errorf("%s: %w: %d bytes, where the most is %d", p.info.Spec(), ErrTooLarge, e.Size, e.Most)
	} else {
		err = fmt.Errorf("%s: %w: %d bytes, where the most in scope %q is %d (%w)", p.info.Spec(), ErrTooLarge, e.Size, e.Node.Name, e.Most, ErrQuota)
	}
	if e.Residents {
		return fmt.Errorf("%w, beside resident buffers", err)
	}
	return err
}

// diagnose fills in the figures of the whole pool.
func (p *Pool) diagnose(a *area, oom *OOMError) *OOMError {
	oom.Device, oom.Kind, oom.Allocated = p.info.Spec(), a.kind, a.allocated.Now()
	if a.kind == KindDevice {
		a = &p.device
		if oom.Refusal != nil {
			p.sampleMemory()
		}
		oom.Foreign = a.heap.Supply.LastSample().Foreign
		oom.Allocated, _, _ = p.quota.Meter.Read()
	}
	h := a.heap
	survey := h.Survey()
	oom.Reserved, oom.Limit = h.Supply.Reserved.Now(), h.Supply.Limit
	oom.LargestFree, oom.Pending = survey.LargestFree, survey.Pending+h.Pinned.Load()+a.lent.Load()
	for _, o := range p.quota.Owners(a.kind.inQuota(), oom.Allocated, maxOwners) {
		oom.Owners = append(oom.Owners, Owner{Scope: o.Name, Allocated: o.Allocated, Requests: o.Requests, Admitted: o.Admitted})
	}
	return oom
}
