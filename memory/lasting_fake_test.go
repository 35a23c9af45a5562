//go:build fake

package memory_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/fake"
	"github.com/sluice/sluice/memory"
)

func TestBusyMemoryGoesBackAfterTheDeviceIsClosed(t *testing.T) {
	for _, face := range []fake.Face{fake.CUDA, fake.XPU4, fake.XPU5, fake.Plugin} {
		t.Run(face.String(), func(t *testing.T) {
			sim := fake.New(t, fake.Config{Face: face})
			closeInReadmeOrder(t, simCard(sim), func(r *rig, s *memory.Stream, b memory.Buffer) func() {
				resume := sim.Pause()
				require.NoError(t, s.Launch(r.rawFill(b, 1), b.Write()))
				return resume
			})
			left := sim.Ledger()
			require.Zero(t, left.Bytes+left.PinnedBytes+left.L3Bytes+left.AddressBytes)
			require.Zero(t, left.Streams+left.Events)
		})
	}
}
