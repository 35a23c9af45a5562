package quota

import (
	"errors"
	"fmt"
)

// ErrClosed is the answer of a node that has been shut.
var ErrClosed = errors.New("the scope is closed")

// Refusal says that there is no room now.
type Refusal struct {
	Node *Node
	Size int64
	// Headroom is what a request needed of the pool beyond Size.
	Headroom int64
	// Limit and Charged are the node's at the time.
	Limit, Charged int64
	// Queued says that there is room, but that earlier requests wait for it.
	Queued bool
}

func (r *Refusal) Error() string {
	return fmt.Sprintf("%q has no room for %d bytes", r.Node.Name, r.Size)
}

// refusalBy returns nil if full is.
func refusalBy(full *Node, size int64) error {
	if full == nil {
		return nil
	}
	return &Refusal{Node: full, Size: size, Limit: full.Limit(), Charged: full.Charged()}
}

// TooLarge says that there would be no room even if every request had ended, and every
// buffer were freed that is not resident.
type TooLarge struct {
	Node       *Node
	Size, Most int64
	Residents  bool // it would fit but for resident buffers
}

func (e *TooLarge) Error() string {
	return fmt.Sprintf("%q can never give %d bytes", e.Node.Name, e.Size)
}

// NoMemory says that the limits allow a request, but that its Source had no memory at hand.
type NoMemory struct{ Offer Offer }

func (*NoMemory) Error() string { return "no memory at hand" }
