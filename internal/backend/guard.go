// Package backend holds what the bindings to vendors' libraries share: the
// life cycle of an open device, the checks of the contract's arguments, and the
// way in which cards are listed and statuses explained.
package backend

import (
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/sluice/sluice/device"
)

// Guard admits calls to one open device and counts those in flight, so that
// whoever is last after Close lets go of the card. Nothing waits at it, so a
// stuck call holds up no other. An operation has the shape: check the
// arguments, Enter, one C call, Exit.
type Guard struct {
	spec     string
	release  func() error
	state    atomic.Int64 // the calls in flight, and the bit closed
	bindings atomic.Int64 // Binds not yet undone; each is a call in flight

	copied, waited, unbound atomic.Bool // signal handlers were repaired after such a call
}

const closed = 1 << 62

// NewGuard returns the guard of the device named spec. Release, which may be
// nil, runs once, when the device is closed and no call is in flight.
func NewGuard(spec string, release func() error) *Guard {
	return &Guard{spec: spec, release: release}
}

// Enter starts a call, unless the device is closed or refused, the verdict on
// the call's arguments, is an error. After a nil result the caller must Exit.
func (g *Guard) Enter(refused error) error {
	if !g.admit() {
		return fmt.Errorf("%s: %w: it was closed", g.spec, device.ErrUnavailable)
	}
	if refused != nil {
		return g.Exit(refused)
	}
	return nil
}

// EnterCopy is Enter for a copy or a fill. Unless it returns true the call is
// over, which for zero bytes is a success.
func (g *Guard) EnterCopy(op string, size int64, refused error) (bool, error) {
	if size < 0 {
		refused = g.Invalid(op, fmt.Sprintf("size %d is negative", size))
	}
	if err := g.Enter(refused); err != nil {
		return false, err
	}
	if size == 0 {
		return false, g.Exit(nil)
	}
	return true, nil
}

func (g *Guard) admit() bool {
	for {
		state := g.state.Load()
		if state&closed != 0 {
			return false
		}
		if g.state.CompareAndSwap(state, state+1) {
			return true
		}
	}
}

// Exit ends a call whose outcome is err, and returns that.
func (g *Guard) Exit(err error) error {
	if g.state.Add(-1) == closed && g.release != nil {
		if failed := g.release(); failed != nil {
			return errors.Join(err, failed)
		}
	}
	return err
}

// Bound takes the place of Exit in a Bind that worked: the call stays in
// flight until its Unbind.
func (g *Guard) Bound() { g.bindings.Add(1) }

// EnterUnbind is Enter for Unbind, which must work after Close too. Ours says
// whether the Binding could have come from this device.
func (g *Guard) EnterUnbind(ours bool) error {
	for ours {
		n := g.bindings.Load()
		if n == 0 {
			break
		}
		if g.bindings.CompareAndSwap(n, n-1) {
			return nil
		}
	}
	return g.Enter(g.Invalid("Unbind", "it matches no Bind of this device"))
}

// Retain returns the guard of a second device that shares this one's hold on the
// card. Until its Close, it counts as a call in flight here.
func (g *Guard) Retain() (*Guard, error) {
	if err := g.Enter(nil); err != nil {
		return nil, err
	}
	return NewGuard(g.spec, func() error { return g.Exit(nil) }), nil
}

// Close refuses later calls, without waiting for those in flight.
func (g *Guard) Close() error {
	if g.state.Or(closed) == 0 && g.release != nil {
		return g.release()
	}
	return nil
}
