//go:build fake

package memory_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/fake"
	"github.com/sluice/sluice/memory"
)

const idleTimeout = time.Second

// elapse moves the bubble's clock, and lets the pool act on it.
func elapse(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// load makes a request of size every period, for a while.
func (r simRig) load(s *memory.Stream, size int64, period, total time.Duration) {
	for range total / period {
		r.free(r.alloc(s, size))
		elapse(period)
	}
}

func TestIdleMemoryGoesBackByItself(t *testing.T) {
	for name, c := range map[string]struct{ floor, load, least, most int64 }{
		"no load":          {0, 0, 0, 0},
		"no load, a floor": {10 * mib, 0, 10 * mib, 10 * mib},
		"light load":       {0, 5 * mib, 5 * mib, 10 * mib},
		"both":             {20 * mib, 5 * mib, 20 * mib, 26 * mib},
		"half the load":    {0, 40 * mib, 40 * mib, 54 * mib},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, memory.Config{IdleTimeout: idleTimeout, IdleFloor: c.floor}, func(t *testing.T, r simRig) {
				s := r.stream()
				elapse(10*idleTimeout + time.Millisecond)
				r.free(r.alloc(s, 80*mib))
				pass := func(d time.Duration) {
					if c.load == 0 {
						elapse(d)
					} else {
						r.load(s, c.load, idleTimeout/10, d)
					}
				}
				pass(idleTimeout)
				require.GreaterOrEqual(t, r.Stats().Reserved, int64(80*mib))
				pass(idleTimeout / 2)
				st := r.Stats()
				require.GreaterOrEqual(t, st.Reserved, c.least)
				require.LessOrEqual(t, st.Reserved, c.most)
				require.EqualValues(t, 80*mib, st.PeakAllocated)

				pass(20 * idleTimeout)
				require.Equal(t, st.DriverFrees, r.Stats().DriverFrees, "it has settled")
			})
		})
	}
}

func TestIdlePinnedMemoryStaysIfFreeingItWouldWaitForTheDevice(t *testing.T) {
	inBubble(t, memory.Config{IdleTimeout: idleTimeout}, func(t *testing.T, r simRig) {
		s := r.stream()
		x := r.alloc(s, mib)
		require.NoError(t, s.Upload(r.ctx, x, noise(1, mib)))
		r.free(x, r.allocHost(s, 4*mib))
		elapse(10 * idleTimeout)
		require.Zero(t, r.Stats().Reserved)
		require.Zero(t, r.calls(fake.HostFree))
		require.NoError(t, r.TrimHost(r.ctx))
		require.Zero(t, r.sim.Ledger().PinnedBytes)
	})
}

func TestIdleHostMemoryGoesBackIfThatWaitsForNothing(t *testing.T) {
	for _, m := range []mix{everything, nothing} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, card{spec: "host"}, m, memory.Config{IdleTimeout: idleTimeout})
			r.free(r.allocHost(r.stream(), 4*mib))
			elapse(2 * idleTimeout)
			require.Zero(t, r.Stats().HostReserved)
		})
	}
}

func TestPeriodicLoadDoesNotThrash(t *testing.T) {
	for period, releases := range map[time.Duration]int{idleTimeout / 3: 0, idleTimeout: 0, idleTimeout * 3 / 2: 2, 2 * idleTimeout: 2} {
		inBubble(t, memory.Config{IdleTimeout: idleTimeout}, func(t *testing.T, r simRig) {
			s := r.stream()
			elapse(time.Millisecond)
			r.load(s, 30*mib, period, 60*idleTimeout)
			require.LessOrEqual(t, r.Stats().DriverFrees, int64(releases), period)
			elapse(9 * idleTimeout)
			require.Zero(t, r.Stats().Reserved)
		})
	}
}

func TestIdleReleaseSparesWhatIsInUse(t *testing.T) {
	inBubble(t, memory.Config{IdleTimeout: idleTimeout}, func(t *testing.T, r simRig) {
		s, request := r.stream(), r.admit(r, 6*mib)
		resume := r.pause()
		r.free(r.filled(s, 40*mib, 1))
		elapse(5 * idleTimeout)
		require.EqualValues(t, 48*mib, r.Stats().Reserved)
		resume()
		r.sim.Drain()
		elapse(idleTimeout)
		require.EqualValues(t, 8*mib, r.Stats().Reserved)
		r.closeScopes(request)
	})
	inBubble(t, memory.Config{IdleTimeout: -1}, func(t *testing.T, r simRig) {
		r.free(r.alloc(r.stream(), 40*mib))
		elapse(time.Hour)
		require.EqualValues(t, 40*mib, r.Stats().Reserved)
	})
}

func TestHousekeepingLeavesACaptureValid(t *testing.T) {
	inBubble(t, memory.Config{IdleTimeout: idleTimeout, StuckTimeout: idleTimeout}, func(t *testing.T, r simRig) {
		foreign, err := r.dev.NewStream(0)
		require.NoError(t, err)
		a, b := r.stream(), r.stream()
		request := r.admit(r, 8*mib)
		x, y := r.filledIn(request, a, mib, 1), r.alloc(b, mib)
		require.NoError(t, b.Copy(y, x))

		end := r.sim.Capture(foreign)
		before := r.calls(fake.EventQuery) + r.calls(fake.StreamQuery)
		r.free(y)
		r.closeScopes(request)
		require.NoError(t, r.Ping(r.ctx))
		r.sim.Drain()
		elapse(2 * idleTimeout)
		require.Zero(t, r.Stats().Reserved)
		r.free(r.filled(a, mib, 2))
		require.NoError(t, r.Trim(r.ctx))
		require.Greater(t, r.calls(fake.EventQuery)+r.calls(fake.StreamQuery), before)
		require.True(t, end())
		require.NoError(t, r.dev.DestroyStream(foreign))
	})
}

func TestSpikeGoesBackWhileWeightsStay(t *testing.T) {
	inBubble(t, memory.Config{IdleTimeout: idleTimeout}, func(t *testing.T, r simRig) {
		s := r.stream()
		weights := r.alloc(s, 80*mib)
		r.free(r.alloc(s, 16*mib))
		elapse(2 * idleTimeout)
		require.EqualValues(t, 80*mib, r.Stats().Reserved)
		r.free(weights)
	})
}

func TestSteadyRequestsDoNotThrash(t *testing.T) {
	inBubble(t, memory.Config{IdleTimeout: idleTimeout}, func(t *testing.T, r simRig) {
		s := r.stream()
		weights := r.alloc(s, 24*mib)
		serve := func(size int64, times int) {
			for range times {
				request := r.admit(r, size)
				r.allocIn(request, s, size)
				r.closeScopes(request)
				r.sim.Drain() // The clearing takes real time, and the wait does not.
				elapse(idleTimeout / 10)
			}
		}
		serve(70*mib, 1)
		serve(10*mib, 30)
		st := r.Stats()
		require.LessOrEqual(t, st.Reserved, int64(44*mib))
		serve(10*mib, 100)
		require.Equal(t, st.DriverAllocs, r.Stats().DriverAllocs)
		r.free(weights)
	})
}

func TestL3IsCountedApartAndGoesBackWhenIdle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newSimRigOn(t, fake.Config{Face: fake.XPU5}, everything, memory.Config{L3Limit: 12 * mib, IdleTimeout: idleTimeout})
		s, model := r.stream(), r.scope(r, memory.ScopeConfig{Name: "model", Limit: mib})
		op := r.scope(model, memory.ScopeConfig{Name: "op"})
		_, err := op.AllocL3(s, 10*mib)
		require.NoError(t, err)
		require.Equal(t, memory.ScopeStats{Limit: mib, L3Allocated: 10 * mib}, model.Stats())

		oom := r.requireOOM(errorOf(r.AllocL3(s, 4*mib)), memory.CauseFull)
		require.Equal(t, []int64{10 * mib, 10 * mib, 12 * mib}, []int64{oom.Allocated, oom.Reserved, oom.Limit})
		require.Equal(t, []memory.Owner{{Scope: "model/op", Allocated: 10 * mib}}, oom.Owners)

		r.closeScopes(op)
		require.Equal(t, memory.ScopeStats{Limit: mib}, model.Stats())
		elapse(2 * idleTimeout)
		st := r.Stats()
		require.Equal(t, []int64{0, 0, 10 * mib, 0}, []int64{st.L3Allocated, st.L3Reserved, st.PeakL3Allocated, st.PeakAllocated})
	})
}

func TestIdleReleaseWaitsForACaptureToEnd(t *testing.T) {
	inBubble(t, memory.Config{IdleTimeout: idleTimeout}, func(t *testing.T, r simRig) {
		s := r.stream()
		r.free(r.alloc(s, 40*mib))
		handle, err := r.dev.NewStream(0)
		require.NoError(t, err)
		borrowed, err := r.BorrowStream(handle)
		require.NoError(t, err)
		end := r.sim.Capture(handle)
		elapse(3 * idleTimeout)
		require.EqualValues(t, 40*mib, r.Stats().Reserved)
		require.True(t, end())
		elapse(idleTimeout)
		require.Zero(t, r.Stats().Reserved)
		require.NoError(t, borrowed.Close())
		require.NoError(t, r.dev.DestroyStream(handle))
	})
}
