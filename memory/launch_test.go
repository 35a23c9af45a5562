package memory_test

import (
	"errors"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/memory"
)

func TestOpenLaunchesConflict(t *testing.T) {
	onEachDevice(t, memory.Config{}, func(t *testing.T, r *rig) {
		a, b := r.stream(), r.stream()
		x, y := r.alloc(a, 1024), r.alloc(a, 1024)
		front, back := r.slice(x, 0, 512), r.slice(x, 512, 512)
		finish := openLaunch(t, a, noWork, front.Write(), y.Read())

		unwanted := func(device.Stream) error { return errors.New("called") }
		require.ErrorIs(t, b.Launch(unwanted, y.Read(), x.Read()), memory.ErrConflict)
		require.ErrorIs(t, b.Launch(unwanted, y.Write()), memory.ErrConflict)
		require.ErrorIs(t, b.Fill(front, 0), memory.ErrConflict)
		require.NoError(t, b.Launch(noWork, y.Read(), back.Write()), "readers and disjoint slices agree")
		require.NoError(t, a.Launch(noWork, x.Write(), x.Read(), y.Write()), "one stream orders its own work")

		finish()
		require.NoError(t, b.Launch(noWork, x.Write(), y.Write()))
		r.free(x, y)
	})
}

func TestThePoolsOwnOperationsTakeTurns(t *testing.T) {
	onEachMix(t, memory.Config{}, func(t *testing.T, r *rig) {
		first := r.stream()
		x, y := r.filled(first, 4*kib, 0), r.filled(first, 4*kib, 0)
		var done sync.WaitGroup
		for w := range byte(4) {
			s := r.stream()
			done.Go(func() {
				got := make([]byte, x.Size())
				for range 25 {
					assert.NoError(t, errors.Join(s.Fill(x, w), s.Copy(y, x), s.Copy(x, y), s.Download(r.ctx, got, x)))
					assert.Equal(t, got[0], got[len(got)-1], "a torn write")
				}
			})
		}
		done.Wait()
		r.free(x, y)
	})
}

func TestFreeDuringLaunchWaitsForItsWork(t *testing.T) {
	onEachDevice(t, memory.Config{Limit: 4 * mib}, func(t *testing.T, r *rig) {
		r.needExactSizes(t)
		a, b := r.stream(), r.stream()
		x, y := r.filled(a, 2*mib, 1), r.alloc(b, 2*mib)
		finish := openLaunch(t, b, r.rawCopy(y, x), x.Read(), y.Write())
		r.free(x)
		require.EqualValues(t, 2*mib, r.Stats().Allocated)
		require.ErrorIs(t, x.Free(), memory.ErrFreed)
		require.NoError(t, r.Trim(r.ctx))
		require.NoError(t, b.Wait(r.ctx)) // an event that lands before the work
		_, err := r.Alloc(a, 2*mib)
		require.ErrorIs(t, err, device.ErrOutOfMemory, "an open Launch is never waited for")

		finish()
		z := r.filled(a, 2*mib, 2)
		require.Equal(t, x.Addr(), z.Addr())
		r.expectFilled(a, y, 1)
		r.free(y, z)
	})
}

func TestLaunchMayUseThePool(t *testing.T) {
	onEachDevice(t, memory.Config{}, func(t *testing.T, r *rig) {
		s, reader := r.stream(), r.stream()
		out := r.alloc(s, 100)
		require.NoError(t, s.Launch(func(h device.Stream) error {
			assert.Equal(t, s.Handle(), h)
			scratch := r.filled(s, 100, 9)
			// The handle stays good until the Launch ends.
			return errors.Join(s.Close(), r.rawCopy(out, scratch)(h), scratch.Free())
		}, out.Write()))
		r.expectFilled(reader, out, 9)
		r.free(out)
	})
}

func TestAFailedLaunchStillOrdersItsWork(t *testing.T) {
	onEachDevice(t, memory.Config{}, func(t *testing.T, r *rig) {
		a, b := r.stream(), r.stream()
		x := r.alloc(a, mib)
		failure := errors.New("second kernel failed")
		require.Same(t, failure, b.Launch(func(h device.Stream) error {
			assert.NoError(t, r.rawFill(x, 1)(h))
			return failure
		}, x.Write()))
		r.expectFilled(a, x, 1)

		require.PanicsWithValue(t, "oops", func() {
			_ = b.Launch(func(h device.Stream) error {
				assert.NoError(t, r.rawFill(x, 2)(h))
				panic("oops")
			}, x.Write())
		})
		r.expectFilled(a, x, 2)
		r.free(x)
	})
}
