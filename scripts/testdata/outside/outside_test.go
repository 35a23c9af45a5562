//go:build fake

// Package outside stands for a user's module, which tests its device code on the simulator.
package outside

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/fake"
	"github.com/sluice/sluice/memory"
)

func TestKernelOnEachFace(t *testing.T) {
	for _, face := range []fake.Face{fake.CUDA, fake.XPU4, fake.XPU5, fake.Plugin} {
		dev, err := sluice.Open(fake.New(t, fake.Config{Face: face, Memory: 100 << 20}).Spec())
		require.NoError(t, err)
		pool, err := memory.New(dev, memory.Config{})
		require.NoError(t, err)
		s, err := pool.NewStream(memory.StreamConfig{})
		require.NoError(t, err)
		x, err := pool.Alloc(s, 1)
		require.NoError(t, err)

		require.NoError(t, s.Upload(t.Context(), x, []byte{21}))
		require.NoError(t, s.Launch(func(h device.Stream) error {
			return fake.Kernel(h, func(mem [][]byte) { mem[0][0] *= 2 }, fake.Write(x.Addr(), 1))
		}, x.Write()))
		out := make([]byte, 1)
		require.NoError(t, s.Download(t.Context(), out, x))
		require.Equal(t, []byte{42}, out, face)

		require.NoError(t, x.Free())
		require.NoError(t, pool.Close())
		require.NoError(t, dev.Close())
	}
}
