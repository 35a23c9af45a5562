package memory_test

import (
	"errors"
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
	"time"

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
		later := inBackground(func() error { return a.Launch(noWork, x.Write(), x.Read(), y.Write()) })

		finish()
		require.NoError(t, <-later, "on one stream they take turns")
		require.NoError(t, b.Launch(noWork, x.Write(), y.Write()))
		r.free(x, y)
	})
}

func TestConcurrentLaunchesOnOneStreamLoseNoUpdate(t *testing.T) {
	onEachDevice(t, memory.Config{}, func(t *testing.T, r *rig) {
		s := r.stream()
		x := r.filled(s, 1, 0)
		var done sync.WaitGroup
		for range 4 {
			done.Go(func() {
				for range 25 {
					assert.NoError(t, s.Launch(func(device.Stream) error {
						value := make([]byte, 1)
						err := s.Download(r.ctx, value, x)
						runtime.Gosched()
						return errors.Join(err, s.Launch(r.rawFill(x, value[0]+1), x.Write()))
					}, x.Write()))
				}
			})
		}
		done.Wait()
		r.expectFilled(s, x, 100)
		r.free(x)
	})
}

func TestTheHostRunsOneLaunchOfAStreamAtATime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, card{spec: "host"}, everything, memory.Config{})
		s := r.stream()
		finish := openLaunch(t, s, noWork)
		second := inBackground(func() error { return s.Launch(noWork) })
		synctest.Wait()
		require.Empty(t, second, "they might share scratch memory, which needs no listing")
		require.NoError(t, r.stream().Launch(noWork))
		finish()
		require.NoError(t, <-second)
	})
}

func TestALaunchThatWaitsForAConflictingCallGetsAnErrorAndNoDeadlock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, card{spec: "host"}, everything, memory.Config{})
		s := r.stream()
		x := r.alloc(s, 1)
		for _, call := range []func() error{func() error { return s.Fill(x, 1) }, func() error { return s.Launch(noWork) }} {
			require.ErrorIs(t, s.Launch(func(device.Stream) error { return <-inBackground(call) }, x.Write()), memory.ErrConflict)
		}
		r.free(x)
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

func TestALongLineOfLaunchesIsNoConflict(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, card{spec: "host"}, everything, memory.Config{})
		s := r.stream()
		var done sync.WaitGroup
		for range 10 {
			done.Go(func() {
				assert.NoError(t, s.Launch(func(device.Stream) error {
					time.Sleep(20 * time.Second) // of the bubble's clock
					return nil
				}))
			})
		}
		done.Wait()
	})
}

func TestCloseCoversALaunchThatWaitsForItsTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, card{spec: "host"}, everything, memory.Config{})
		s := r.stream()
		scope, err := r.NewScope(memory.ScopeConfig{})
		require.NoError(t, err)
		scratch, err := scope.Alloc(s, kib)
		require.NoError(t, err)
		finish := openLaunch(t, s, noWork)
		second := inBackground(func() error {
			return s.Launch(func(device.Stream) error {
				next, err := r.Alloc(s, kib)
				assert.NotEqual(t, scratch.Addr(), next.Addr())
				return errors.Join(err, next.Free())
			})
		})
		synctest.Wait()
		require.NoError(t, scope.Close())
		finish()
		require.NoError(t, <-second)
	})
}
