// Package gate limits how many goroutines are inside a driver at once. Each of
// those holds an OS thread, and Go aborts at 10,000 threads. One that waits at a
// gate holds none.
package gate

// Gate admits a fixed number of goroutines, in the order in which they came. It is
// a channel so that entering, which is a send, can be one case of a select. A nil
// Gate admits nobody.
type Gate chan struct{}

// New returns a gate that admits n goroutines.
func New(n int) Gate { return make(Gate, n) }

// Enter waits until there is room.
func (g Gate) Enter() { g <- struct{}{} }

// TryEnter enters if there is room now, and reports whether it did.
func (g Gate) TryEnter() bool {
	select {
	case g <- struct{}{}:
		return true
	default:
		return false
	}
}

// Leave undoes one entry.
func (g Gate) Leave() { <-g }
