package backend

import (
	"fmt"
	"slices"
	"strings"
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

// Enter starts the call op on any open device of a card. Unless it fails, the
// caller must Exit that device's guard.
func (r *Registry[D]) Enter(op, backend string, index int) (dev D, err error) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	for _, e := range r.open[index] {
		if e.guard.admit() {
			return e.dev, nil
		}
	}
	return dev, fmt.Errorf("%s:%d: %s: %w: the card is not open", backend, index, op, device.ErrUnavailable)
}

// Inventory turns the result of listing a backend's cards into a hint for
// someone who asked for an absent one.
func Inventory(cards []device.Info, err error) string {
	if len(cards) == 0 {
		return fmt.Sprint(err)
	}
	specs := make([]string, len(cards))
	for i, card := range cards {
		specs[i] = card.Spec()
	}
	return "found " + strings.Join(specs, ", ")
}
