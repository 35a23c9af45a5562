package backing

import (
	"errors"
	"time"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/timeline"
)

// capturePause is how often a capture is asked about, since nothing announces its end.
const capturePause = 10 * time.Millisecond

// Card is a pool's device, and what its supplies share.
type Card struct {
	timeline.Watcher
	Device device.Device
	Caps   device.Capabilities
	// CheckCaptures returns an error unless it is safe to free, unmap or copy
	// synchronously, which may wait for every stream of the device.
	CheckCaptures func() error

	closing       <-chan struct{}
	lasting       *lastingDevice
	addresses     addressShare
	frees, unmaps gate.Gate
}

// Owner is what a Card needs of its pool.
type Owner struct {
	Health        *timeline.Health
	Report        func(error)
	CheckCaptures func() error
	// Closing ends the background work that waits for a capture.
	Closing <-chan struct{}
}

// NewCard wraps dev. It calls no driver.
func NewCard(dev device.Device, owner Owner) *Card {
	lasting := newLastingDevice(dev)
	gated := limitThreads(lasting)
	return &Card{
		Watcher: timeline.Watcher{Info: dev.Info(), Health: owner.Health, Report: owner.Report},
		Device:  gated, Caps: gated.Capabilities(), CheckCaptures: owner.CheckCaptures,
		closing: owner.Closing, lasting: lasting, frees: newGate(), unmaps: newGate(),
	}
}

// Retain keeps the card usable for giving memory back, even if its Device is closed.
func (c *Card) Retain() error { return c.lasting.retain() }

// Close is called once nothing more will be given back.
func (c *Card) Close() error {
	c.addresses.writeOff()
	return c.lasting.letGo()
}

// unlessCapturing makes a call that gives something back to the driver. A capture can
// begin at any moment, so each such call asks first.
func (c *Card) unlessCapturing(giveBack func() error) error {
	// A lost device has no capture left to ruin.
	if err := c.CheckCaptures(); err != nil && !errors.Is(err, device.ErrDeviceLost) {
		return err
	}
	return giveBack()
}

// OutlastCaptures returns once check reports no capture. It reports false if stop closes first.
func OutlastCaptures(check func() error, stop <-chan struct{}) bool {
	for errors.Is(check(), timeline.ErrCapturing) {
		select {
		case <-time.After(capturePause):
		case <-stop:
			return false
		}
	}
	return true
}
