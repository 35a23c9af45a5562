//go:build fake && cgo

package fake_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/fake"
	"github.com/sluice/sluice/internal/sim"
)

// These tests count the simulator's objects, so they do not run in parallel.

func TestDroppedDevicesLeaveNothing(t *testing.T) {
	specs := map[string]bool{}
	messy := func() {
		s, far := newScene(t, fake.Config{}), newScene(t, fake.Config{})
		specs[s.Spec()], specs[far.Spec()] = true, true
		s.PauseStream(s.a)
		s.kernel(s.a, nil, fake.Write(s.view(s.create(page)), 8), fake.Read(addrOf(s.pinned(8)), 8))
		s.ok(s.caps.Peer.Copy(s.a, far.peer(), s.peer(), 8))
		s.ok(far.caps.StreamWaitEvent(far.a, s.record(s.a)))
		s.ok(s.caps.StreamWaitEvent(s.a, far.record(far.a)))
		far.ok(far.dev.Close())
		far.owner.end()
		s.owner.end()
	}
	messy()
	before := sim.Objects()
	for range 1500 {
		messy()
	}
	require.LessOrEqual(t, sim.Objects(), before)
	require.Len(t, specs, 3002)
}

func TestShortLivedStreamsLeaveNothing(t *testing.T) {
	s := newScene(t, fake.Config{})
	before := sim.Objects()
	for i := range 5000 {
		brief := s.stream()
		s.follow(brief, s.a)
		s.write(brief, at(s.x, int64(i%4096)), 1)
		s.follow(s.a, brief)
		s.ok(s.dev.DestroyStream(brief))
		if i%10 == 9 {
			s.wait(s.a)
		}
	}
	require.Less(t, sim.Objects()-before, int64(200))
}

func TestHostThatNeverWaitsHasABoundedBacklog(t *testing.T) {
	s := newScene(t, fake.Config{})
	before, peak := sim.Objects(), int64(0)
	for range 100_000 {
		s.write(s.a, s.x, 4096)
		s.follow(s.b, s.a)
		s.read(s.b, s.x, 4096)
		s.follow(s.a, s.b)
		peak = max(peak, sim.Objects())
	}
	require.Less(t, peak-before, int64(20_000))
}
