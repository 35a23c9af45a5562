package timeline

import (
	"errors"
	"slices"
	"sync/atomic"

	"github.com/sluice/sluice/device"
)

// Health latches a card's first fatal error, for all its timelines at once.
type Health struct {
	card   device.Info
	onLoss func(error)
	cause  atomic.Pointer[error]
	lost   chan struct{}
}

// NewHealth calls onLoss before anyone can see the loss. It must not block.
func NewHealth(card device.Info, onLoss func(error)) *Health {
	return &Health{card: card, onLoss: onLoss, lost: make(chan struct{})}
}

// Note returns err, after latching it if it says that this card is lost.
func (h *Health) Note(err error) error {
	if err == nil || h.Err() != nil || !errors.Is(err, device.ErrDeviceLost) || !h.concerns(err) {
		return err
	}
	h.onLoss(err)
	if cause := err; h.cause.CompareAndSwap(nil, &cause) {
		close(h.lost)
	}
	return err
}

// concerns reports whether err holds a loss that names no other card. A copy
// between two can fail for either.
func (h *Health) concerns(err error) bool {
	switch e := err.(type) { //nolint:errorlint // this is the walk of the tree
	case *device.Error:
		return errors.Is(e, device.ErrDeviceLost) && e.Backend == h.card.Backend && (e.Index == h.card.Index || e.Index < 0)
	case interface{ Unwrap() []error }:
		return slices.ContainsFunc(e.Unwrap(), h.concerns)
	case interface{ Unwrap() error }:
		return h.concerns(e.Unwrap())
	}
	return errors.Is(err, device.ErrDeviceLost)
}

// Err returns the latched error, or nil.
func (h *Health) Err() error {
	if cause := h.cause.Load(); cause != nil {
		return *cause
	}
	return nil
}

// Lost is closed once Err has an error.
func (h *Health) Lost() <-chan struct{} { return h.lost }
