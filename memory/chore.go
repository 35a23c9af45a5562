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

// tally is what came of some chores.
type tally struct {
	released int64 // the memory that they freed
	putOff   bool  // some met a capture
}

// release runs chores that were counted in leaving.
func (h *heap) release(leaving []chore) (done tally, err error) {
	if len(leaving) == 0 {
		return tally{}, nil
	}
	h.pool.threads.frees.Enter()
	done, err = h.tryChores(leaving)
	h.pool.threads.frees.Leave()
	if err != nil {
		done.released = 0
	}
	h.mu.Lock()
	h.leaving--
	h.mu.Unlock()
	h.relieved()
	h.freed.raise()
	return done, err
}

// runChores keeps those that fail for another try, unless they may have taken
// effect. It returns the first failure. To be put off for a capture is none.
func (h *heap) runChores(chores []chore) error {
	_, err := h.tryChores(chores)
	return err
}

// tryChores is runChores with a tally.
func (h *heap) tryChores(chores []chore) (done tally, err error) {
	for _, c := range chores {
		failure := h.pool.health.Note(c.run())
		h.keepRefused(c, failure)
		switch {
		case failure == nil:
			done.released += c.size
		case errors.Is(failure, ErrCapturing):
			done.putOff = true
		default:
			err = cmp.Or(err, failure)
		}
	}
	return done, err
}

func (h *heap) keepRefused(c chore, failure error) {
	if failure == nil || errors.Is(failure, device.ErrDeviceLost) {
		return
	}
	h = h.top
	h.mu.Lock()
	h.unreturned = append(h.unreturned, c)
	h.mu.Unlock()
	if errors.Is(failure, ErrCapturing) {
		h.resumeLater()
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
