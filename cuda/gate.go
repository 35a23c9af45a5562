//go:build cgo

package cuda

import "sync/atomic"

// gate counts the calls in flight, so that whoever is last after Close can
// release the context. Nothing waits at it, so a stuck call holds up no other.
type gate struct {
	state atomic.Int64 // the count, and the bit gateClosed
}

const gateClosed = 1 << 62

// enter admits a call unless the gate is closed.
func (g *gate) enter() bool {
	for {
		state := g.state.Load()
		if state&gateClosed != 0 {
			return false
		}
		if g.state.CompareAndSwap(state, state+1) {
			return true
		}
	}
}

// leave ends a call. Of all calls to leave and close, at most one is last.
func (g *gate) leave() (last bool) { return g.state.Add(-1) == gateClosed }

func (g *gate) close() (last bool) { return g.state.Or(gateClosed) == 0 }
