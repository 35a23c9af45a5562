//go:build fake

package memory_test

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/fake"
	"github.com/sluice/sluice/memory"
)

// These tests leave freed memory behind work that will never be known to have run.
// That must cost a healthy pool the memory, and nothing else.

func TestPeerLostInASynchronousCopyFailsNoAllocation(t *testing.T) {
	r, peer := newSimRig(t, nothing, memory.Config{}), newSimRig(t, nothing, memory.Config{})
	s := r.stream()
	dst, src := r.alloc(s, 2*mib), peer.alloc(peer.stream(), 2*mib)
	peer.sim.Inject(fake.Fault{Call: fake.Copy, Sticky: true})
	require.ErrorIs(t, s.Copy(dst, src), device.ErrDeviceLost)
	r.free(dst, src)

	x := r.alloc(s, 2*mib)
	require.NotEqual(t, dst.Addr(), x.Addr())
	r.free(x)
	require.NoError(t, r.Ping(r.ctx))
	require.ErrorIs(t, errors.Join(r.Close(), peer.Close()), device.ErrDeviceLost)
	r.kill()
}

func TestAbandonedStreamFailsNoAllocation(t *testing.T) {
	r := newSimRig(t, everything, memory.Config{AllocTimeout: time.Millisecond})
	handle, err := r.dev.NewStream(0)
	require.NoError(t, err)
	borrowed, err := r.BorrowStream(handle)
	require.NoError(t, err)
	r.free(r.filled(borrowed, 60*mib, 1))
	r.sim.Inject(fake.Fault{Call: fake.EventRecord, Nth: 1, Code: unknownError})
	r.sim.Inject(fake.Fault{Call: fake.StreamWait, Nth: 1, Code: unknownError})
	require.Error(t, borrowed.Close())
	require.NoError(t, r.dev.DestroyStream(handle))

	s := r.stream()
	r.free(r.filled(s, 20*mib, 2))
	r.closeScopes(r.admit(r, 20*mib))
	r.requireOOM(errorOf(r.Alloc(s, 60*mib)), memory.CausePending)
	require.Error(t, r.Close())
	r.kill()
}

func TestPeerLostDuringAMissFailsNoAllocation(t *testing.T) {
	// pendingOnPeer frees x behind a copy that the peer never runs.
	pendingOnPeer := func(t *testing.T, r simRig, x memory.Buffer) (peer simRig) {
		peer = newSimRig(t, everything, memory.Config{})
		theirs := peer.stream()
		src := peer.alloc(theirs, kib)
		peer.pause()
		require.NoError(t, theirs.Copy(r.slice(x, 0, kib), src))
		r.free(x, src)
		return peer
	}
	finish := func(t *testing.T, r, peer simRig) {
		require.NoError(t, r.Ping(r.ctx))
		require.ErrorIs(t, errors.Join(r.Close(), peer.Close()), device.ErrDeviceLost)
		r.kill()
	}

	t.Run("while the host waits", func(t *testing.T) {
		r := newSimRig(t, noWait, memory.Config{AllocTimeout: 50 * time.Millisecond})
		s := r.stream()
		peer := pendingOnPeer(t, r, r.alloc(s, 60*mib))
		peer.sim.Inject(fake.Fault{Call: fake.EventWait, Sticky: true})
		r.requireOOM(errorOf(r.Alloc(s, 60*mib)), memory.CausePending)
		peer.kill()
		finish(t, r, peer)
	})
	t.Run("as the stream is put behind it", func(t *testing.T) {
		r := newSimRig(t, everything, memory.Config{AllocTimeout: -1})
		s := r.stream()
		peer := pendingOnPeer(t, r, r.alloc(s, 60*mib))
		peer.sim.Inject(fake.Fault{Call: fake.StreamQuery}) // so that asking leaves no event
		peer.sim.Inject(fake.Fault{Call: fake.EventRecord, Sticky: true})
		r.requireOOM(errorOf(r.Alloc(s, 60*mib)), memory.CausePending)
		finish(t, r, peer)
	})
	t.Run("with work on a freed view", func(t *testing.T) {
		r := newSimRig(t, everything, memory.Config{})
		s := r.stream()
		peer := pendingOnPeer(t, r, r.growable(s, 2*mib, 1<<30))
		peer.kill()
		r.sim.Inject(fake.Fault{Call: fake.Reserve, Nth: 1})
		r.free(r.growable(s, 2*mib, 1<<30))
		finish(t, r, peer)
	})
}
