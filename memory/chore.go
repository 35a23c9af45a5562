package memory

import (
	"cmp"
	"errors"

	"github.com/sluice/sluice/device"
)

// chore gives something back to the driver. One that fails can be run again,
// and goes on from where it stopped.
type chore struct {
	size int64 // the memory that it frees
	run  func() error
}

// inOrder joins calls into a chore.
func inOrder(size int64, steps ...func() error) chore {
	return chore{size, func() error {
		for ; len(steps) > 0; steps = steps[1:] {
			if err := steps[0](); err != nil {
				return err
			}
		}
		return nil
	}}
}

// release runs chores that were counted in leaving, and says how much memory that freed.
func (h *heap) release(leaving []chore) (released int64, err error) {
	if len(leaving) == 0 {
		return 0, nil
	}
	h.pool.threads.frees.Enter()
	err = h.runChores(leaving)
	h.pool.threads.frees.Leave()
	if err == nil {
		for _, c := range leaving {
			released += c.size
		}
	}
	h.mu.Lock()
	h.leaving--
	h.mu.Unlock()
	h.relieved()
	h.freed.raise()
	return released, err
}

// runChores keeps those that fail for another try, unless they may have taken
// effect. It returns the first failure.
func (h *heap) runChores(chores []chore) (err error) {
	for _, c := range chores {
		failure := h.pool.health.Note(c.run())
		h.keepRefused(c, failure)
		err = cmp.Or(err, failure)
	}
	return err
}

func (h *heap) keepRefused(c chore, failure error) {
	if failure != nil && !errors.Is(failure, device.ErrDeviceLost) {
		h.top.mu.Lock()
		defer h.top.mu.Unlock()
		h.top.unreturned = append(h.top.unreturned, c)
	}
}

func (h *heap) hasUnreturned() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return len(h.unreturned) > 0
}

func (h *heap) freeing(seg *segment) chore {
	return chore{seg.Size, func() error { return h.supply.giveBack(seg) }}
}
