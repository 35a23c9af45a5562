//go:build cgo

package cuda

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/internal/backend/backendtest"
)

func TestSlowCallsRepairSignalHandlers(t *testing.T) {
	repaired := func(err error) bool { return backendtest.Repaired(t, err) }
	r := newRecorder(t)
	r.Signal = backendtest.Signal
	d, err := newDriver(r.Resolve)
	assert.True(t, repaired(err), "loading")
	dev, err := d.open(0)
	assert.True(t, repaired(err), "Open")
	assert.True(t, repaired(backendtest.ErrOf(dev.Alloc(1))), "Alloc")
	assert.True(t, repaired(backendtest.ErrOf(dev.Capabilities().Pinned.Alloc(1))), "Pinned.Alloc")
	assert.True(t, repaired(backendtest.ErrOf(dev.NewStream(0))), "NewStream")
	assert.False(t, repaired(dev.RecordEvent(5, 7)), "an operation does not pay for it")
	assert.NoError(t, dev.Close())
}

func TestFirstUsesRepairSignalHandlers(t *testing.T) {
	r := newRecorder(t)
	r.open(1)
	r.Signal = backendtest.Signal
	backendtest.AssertFirstUsesRepair(t, func() device.Device { return r.open(0) },
		backendtest.Use{Addr: 100, Peer: device.PeerAddr{Index: 1, Addr: 200}, Stream: 7, Event: 5})
}
