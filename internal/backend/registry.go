package backend

import (
	"fmt"
	"slices"
	"sync"

	"github.com/sluice/sluice/device"
)

// Registry lets a peer copy find an open device by its card's number. D is
// what the binding needs to reach that card. The zero Registry is empty.
type Registry[D comparable] struct {
	mu   sync.RWMutex
	open map[int][]entry[D]
}

type entry[D comparable] struct {
	guard *Guard
	dev   D
}

// Add notes that dev, which guard guards, is open on a card.
func (r *Registry[D]) Add(index int, guard *Guard, dev D) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.open == nil {
		r.open = map[int][]entry[D]{}
	}
	r.open[index] = append(r.open[index], entry[D]{guard, dev})
}

// Remove undoes Add, if there was one.
func (r *Registry[D]) Remove(index int, dev D) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if rest := slices.DeleteFunc(r.open[index], func(e entry[D]) bool { return e.dev == dev }); len(rest) > 0 {
		r.open[index] = rest
	} else {
		delete(r.open, index)
	}
}

// Has reports whether a device is open on a card.
func (r *Registry[D]) Has(index int) bool {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return len(r.open[index]) > 0
}

// Between runs the call op with an open device of each of two cards, and keeps
// both from being released meanwhile.
func (r *Registry[D]) Between(op, backend string, dst, src int, run func(to, from D) error) error {
	to, err := r.enter(op, backend, dst)
	if err != nil {
		return err
	}
	from, err := r.enter(op, backend, src)
	if err == nil {
		err = from.guard.Exit(run(to.dev, from.dev))
	}
	return to.guard.Exit(err)
}

// Enter returns an open device of a card, on which it has started the call op.
// The caller must Exit that device's guard.
func (r *Registry[D]) Enter(op, backend string, index int) (D, error) {
	e, err := r.enter(op, backend, index)
	return e.dev, err
}

func (r *Registry[D]) enter(op, backend string, index int) (entry[D], error) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	for _, e := range r.open[index] {
		if e.guard.admit() {
			return e, nil
		}
	}
	return entry[D]{}, fmt.Errorf("%s:%d: %s: %w: the card is not open", backend, index, op, device.ErrUnavailable)
}
