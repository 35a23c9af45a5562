package memory

import (
	"errors"
	"fmt"
)

// Requests are admitted in order, so one that can never fit beside a model's
// weights would hold up all others for as long as it waits. Two checks refuse it:
// one at once, by counting bytes, and one for what only placement can tell.

// ownLocked returns what the scope has allocated itself. It needs tree.mu and lockAll.
func (sc *Scope) ownLocked() int64 {
	bytes := sc.allocated()
	for child := range sc.children {
		bytes -= child.allocated()
	}
	return bytes
}

// besideResidentsLocked refuses bytes that some limit above sc has no room for
// beside resident buffers and guarantees.
func (sc *Scope) besideResidentsLocked(bytes int64) (err error) {
	t := &sc.pool.tree
	if len(t.residents) == 0 {
		return nil
	}
	t.root.heap.lockAll()
	defer t.root.heap.unlockAll()
	var floor func(a *Scope) int64
	floor = func(a *Scope) (total int64) {
		if _, resident := t.residents[a]; resident {
			total = a.ownLocked()
		}
		if a == sc {
			total += bytes
		}
		for child := range a.children {
			if !child.admitted {
				total += max(child.promised, floor(child))
			}
		}
		if over := total - a.limit.Load(); over > 0 && err == nil && sc.within(a) {
			err = fmt.Errorf("%w, beside resident buffers", a.tooLarge(bytes, max(0, bytes-over)))
		}
		return total
	}
	floor(t.root)
	return err
}

// standstill describes a pool in which only resident buffers hold memory. If two
// are equal, that was so all the time between them. Otherwise it is zero.
type standstill struct {
	resident       int64
	allocs, scopes uint64
}

func (t *tree) standstillLocked() (now standstill) {
	if len(t.residents) == 0 || t.root.traffic.requests > 0 {
		return standstill{}
	}
	h := t.root.heap
	h.lockAll()
	defer h.unlockAll()
	for sc := range t.residents {
		now.resident += sc.ownLocked()
	}
	moving := h.leaving > 0 || h.unmapping.Load() > 0 || h.lingering.Load() > 0 || h.lent.Load() > 0
	if now.resident == 0 || now.resident != h.allocated.now.Load() || len(h.leases) > 0 || moving {
		return standstill{}
	}
	for _, c := range h.caches {
		now.allocs += c.allocs
	}
	now.scopes = t.born
	return now
}

// hopelessLocked returns an error if a try for bytes, which began at *last and has
// just failed with err, had the pool to itself but for resident buffers. It updates *last.
func (t *tree) hopelessLocked(last *standstill, bytes int64, err error) error {
	oom, lacking := errors.AsType[*OOMError](err)
	if !lacking {
		return nil
	}
	before := *last
	*last = t.standstillLocked()
	alone := before != (standstill{}) && before == *last
	mayPass := oom.Cause == CausePending || oom.Refusal != nil
	if !alone || mayPass {
		return nil
	}
	return fmt.Errorf("%s: %w: there is no place for %d bytes beside the %d of resident buffers",
		t.root.pool.info.Spec(), ErrTooLarge, bytes, before.resident)
}
