package memory_test

import (
	"math"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/memory"
)

func (r *rig) growable(s *memory.Stream, size, most int64) memory.Buffer {
	r.t.Helper()
	b, err := r.AllocGrowable(s, size, most)
	require.NoError(r.t, err)
	return b
}

func (r *rig) grow(b memory.Buffer, size int64) memory.Buffer {
	r.t.Helper()
	grown, err := b.Grow(size)
	require.NoError(r.t, err)
	require.Equal(r.t, b.Addr(), grown.Addr())
	require.Equal(r.t, size, grown.Size())
	return grown
}

func (r *rig) needVirtualMemory(t *testing.T) {
	if vm := r.dev.Capabilities().Virtual; vm == nil || vm.Granularity != 2*mib {
		t.Skip("the device has no virtual memory in granules of 2 MiB")
	}
}

func TestGrowKeepsAddressAndBytes(t *testing.T) {
	const most = 12 * mib
	for _, config := range []memory.Config{{}, {NoViews: true}, {NoVirtualMemory: true}} {
		onEachDevice(t, config, func(t *testing.T, r *rig) {
			vm := r.dev.Capabilities().Virtual
			s, other := r.stream(), r.stream()
			want := noise(1, most)
			first := r.growable(s, 100, most)
			require.NoError(t, s.Upload(r.ctx, first, want[:100]))
			kv := first
			for _, size := range []int64{100, 101, 2*mib + 1, 7 * mib, most} {
				old := kv.Size()
				kv = r.grow(kv, size)
				require.NoError(t, other.Upload(r.ctx, r.slice(kv, old, size-old), want[old:size]))
				st := r.Stats()
				require.Equal(t, size, st.Allocated)
				if vm != nil && config == (memory.Config{}) {
					require.Less(t, st.Reserved-size, vm.Granularity)
				} else {
					require.GreaterOrEqual(t, st.Reserved, int64(most))
				}
			}
			r.expect(s, kv, want)
			r.expect(s, first, want[:100])

			r.free(first)
			require.ErrorIs(t, errorOf(kv.Grow(most)), memory.ErrFreed)
			require.NoError(t, r.Trim(r.ctx))
			require.Zero(t, r.Stats().Allocated+r.Stats().Reserved)
		})
	}
}

func TestBadGrowthChangesNothing(t *testing.T) {
	onEachDevice(t, memory.Config{Limit: 32 * mib}, func(t *testing.T, r *rig) {
		s, closed := r.stream(), r.stream()
		kv, plain, orphan := r.growable(s, mib, 4*mib), r.alloc(s, mib), r.growable(closed, 1, 2)
		require.NoError(t, closed.Close())
		before := r.Stats()
		for want, errs := range map[error][]error{
			memory.ErrInvalid: {
				errorOf(r.AllocGrowable(s, 0, 1)), errorOf(r.AllocGrowable(s, 2, 1)), errorOf(r.AllocGrowable(nil, 1, 1)),
				errorOf(kv.Grow(1)), errorOf(kv.Grow(-1)), errorOf(kv.Grow(4*mib + 1)), errorOf(plain.Grow(mib)),
				errorOf(r.slice(kv, 0, 1).Grow(2)), errorOf(memory.Buffer{}.Grow(1)),
			},
			memory.ErrTooLarge: {
				errorOf(r.AllocGrowable(s, 33*mib, 33*mib)), errorOf(r.AllocGrowable(s, 1, math.MaxInt64)), errorOf(kv.Grow(math.MaxInt64)),
			},
			memory.ErrClosed: {errorOf(orphan.Grow(2)), errorOf(r.AllocGrowable(closed, 1, 1))},
		} {
			for i, err := range errs {
				require.ErrorIs(t, err, want, "case %d", i)
			}
		}
		require.Equal(t, before, r.Stats())
		r.free(kv, plain, orphan)
	})
}

func TestGrowablesShareTheLimit(t *testing.T) {
	onEachDevice(t, memory.Config{Limit: 32 * mib}, func(t *testing.T, r *rig) {
		r.needVirtualMemory(t)
		s := r.stream()
		r.free(r.filled(s, 32*mib, 1)) // one handle, too large for any of them
		var all []memory.Buffer
		for range 8 {
			all = append(all, r.growable(s, mib, 1<<30))
		}
		require.EqualValues(t, 16*mib, r.Stats().Reserved)

		all[0] = r.grow(all[0], 18*mib)
		same, err := all[1].Grow(3 * mib)
		require.ErrorIs(t, err, device.ErrOutOfMemory)
		require.Equal(t, all[1], same)
		r.free(all[0])
		all[1] = r.grow(all[1], 20*mib)
		require.NoError(t, s.Fill(all[1], 2))
		r.expectFilled(s, all[1], 2)
		r.free(all[1:]...)
	})
}

func TestGrowRacesWithItselfAndFree(t *testing.T) {
	onEachDevice(t, memory.Config{}, func(t *testing.T, r *rig) {
		s := r.stream()
		for round := range int64(10) {
			kv := r.growable(s, 1, 16*mib)
			var done sync.WaitGroup
			for i := range int64(4) {
				done.Go(func() {
					grown, err := kv.Grow((i + 1) * 3 * mib)
					if err == nil {
						end, _ := grown.Slice(grown.Size()-1, 1)
						_ = s.Fill(end, 1) // the simulator objects if it is not mapped
					} else {
						assert.ErrorIs(t, err, memory.ErrFreed)
					}
					if i == round%4 {
						assert.NoError(t, kv.Free())
					}
				})
			}
			done.Wait()
			require.Zero(t, r.Stats().Allocated)
		}
	})
}

// Two addresses of one page must behave as the same memory on real cards too.
func TestScatteredMemoryServesALargeBuffer(t *testing.T) {
	onEachDevice(t, memory.Config{}, func(t *testing.T, r *rig) {
		r.needVirtualMemory(t)
		a, b := r.stream(), r.stream()
		var row []memory.Buffer
		for i := range byte(8) {
			row = append(row, r.filled(a, 4*mib, i))
		}
		for round := range uint64(3) {
			r.free(row[0], row[2], row[4], row[6])
			require.NoError(t, a.Wait(r.ctx))
			large := r.alloc(b, 15*mib)
			require.NoError(t, b.Upload(r.ctx, large, noise(round, 15*mib)))
			r.expect(a, large, noise(round, 15*mib))
			r.free(large)
			require.NoError(t, b.Wait(r.ctx))
			for i := 0; i < 8; i += 2 {
				row[i] = r.filled(a, 4*mib, byte(i))
			}
			for i, x := range row {
				r.expectFilled(b, x, byte(i))
			}
		}
		require.EqualValues(t, 32*mib, r.Stats().PeakReserved)
		r.free(row...)
	})
}
