package memory_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/memory"
)

func TestRoundTrips(t *testing.T) {
	// Each size is more than a download keeps queued at once.
	for staging, large := range map[int64]int64{0: 17*mib + 3, 1: 5*mib + 3, 3 * mib: 7*mib + 3} {
		onEachMix(t, memory.Config{StagingLimit: staging}, func(t *testing.T, r *rig) {
			up, down := r.stream(), r.stream()
			for _, size := range []int64{1, 513, large} {
				b, data := r.alloc(up, size), noise(1, size)
				require.NoError(t, up.Upload(r.ctx, b, data))
				clear(data)
				r.expect(down, b, noise(1, size))
				r.free(b)
			}
			if staging > 0 {
				require.LessOrEqual(t, r.Stats().StagingReserved, staging)
			}
		})
	}
}

func TestCopiesBetweenEveryKindOfMemory(t *testing.T) {
	const size = 5*mib + 1
	onEachMix(t, memory.Config{}, func(t *testing.T, r *rig) {
		cpu := newRig(t, card{spec: "host"}, everything, memory.Config{})
		s, other, onCPU := r.stream(), r.stream(), cpu.stream()
		chain := []memory.Buffer{
			r.allocHost(s, size), r.allocHost(s, size), r.alloc(s, size), r.alloc(other, size),
			cpu.alloc(onCPU, size), r.alloc(s, size), cpu.allocHost(onCPU, size), r.alloc(s, size), r.allocHost(other, size),
		}
		want := noise(2, size)
		copy(r.bytes(chain[0]), want)
		for i := range len(chain) - 1 {
			require.NoError(t, s.Copy(chain[i+1], chain[i]))
			r.free(chain[i])
			s, other = other, s
		}
		last := chain[len(chain)-1]
		requireBytes(t, want, r.bytes(last))
		r.free(last)
	})
}

func TestSlicesTouchOnlyTheirBytes(t *testing.T) {
	onEachMix(t, memory.Config{}, func(t *testing.T, r *rig) {
		s := r.stream()
		for _, b := range []memory.Buffer{r.alloc(s, 8), r.allocHost(s, 8)} {
			require.NoError(t, s.Fill(b, '.'))
			inner := r.slice(r.slice(b, 1, 6), 1, 2)
			require.Equal(t, b.Addr()+2, inner.Addr())
			require.NoError(t, s.Upload(r.ctx, inner, []byte("ab")))
			require.NoError(t, s.Copy(r.slice(b, 4, 2), inner))
			require.NoError(t, s.Fill(r.slice(b, 7, 1), '!'))

			empty := r.slice(b, 8, 0)
			require.NoError(t, s.Fill(empty, 0))
			require.NoError(t, s.Copy(empty, empty))
			require.NoError(t, s.Upload(r.ctx, empty, nil))
			require.NoError(t, s.Download(r.ctx, nil, empty))

			r.expect(s, b, []byte("..abab.!"))
			r.free(b)
		}
	})
}

func TestBuffersOutliveTheirStream(t *testing.T) {
	onEachMix(t, memory.Config{}, func(t *testing.T, r *rig) {
		loader, s := r.stream(), r.stream()
		weights := r.filled(loader, 3*mib, 7)
		require.NoError(t, loader.Close())
		require.NoError(t, loader.Close())
		r.expectFilled(s, weights, 7)
		r.free(weights)
		require.NoError(t, r.Trim(r.ctx))
		st := r.Stats()
		require.Zero(t, st.Reserved+st.StagingReserved+st.Buffers)
	})
}
