//go:build fake

package smoke

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/fake"
)

func TestPeerCopyNamesTheRouteThatWorked(t *testing.T) {
	stub := errors.New("a stub")
	for route, blockingFails := range map[string]bool{"blocking": false, "through host memory": true} {
		card := fake.Config{Face: fake.Plugin}
		sim, other := fake.New(t, card), fake.New(t, card)
		cfg := riggedConfig(sim.Spec(), func(d *rigged) {
			d.caps.Peer.Copy = func(device.Stream, device.PeerAddr, device.PeerAddr, int64) error { return stub }
			if blockingFails {
				d.caps.SyncPeerCopy = func(device.PeerAddr, device.PeerAddr, int64) error { return stub }
			}
		})
		cfg.List = listing(t, sim, other)
		detail, err := open(t, cfg).peerCopy(t.Context())
		require.NoError(t, err)
		assert.Contains(t, detail, route+", after this failure: a stub")
	}
}
