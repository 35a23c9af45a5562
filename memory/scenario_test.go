//go:build fake

// Each test here replays a fault that users of another allocator have met.

package memory_test

import (
	"context"
	"math"
	"runtime"
	"runtime/pprof"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/fake"
	"github.com/sluice/sluice/memory"
)

// withAndWithoutRoom runs test where the pool can grow, and where it must reuse.
func withAndWithoutRoom(t *testing.T, limit int64, test func(t *testing.T, r simRig, tight bool)) {
	for _, limit := range []int64{0, limit} {
		onBothPolicies(t, followAtOnce(limit), func(t *testing.T, r simRig) { test(t, r, limit > 0) })
	}
}

func TestReadOnAnotherStreamNeedsNoMarking(t *testing.T) {
	withAndWithoutRoom(t, 20*mib, func(t *testing.T, r simRig, tight bool) {
		a, b := r.stream(), r.stream()
		x, seen := r.filled(a, 10*mib, 1), r.alloc(b, 10*mib)
		resume := r.pauseStream(b)
		require.NoError(t, b.Launch(func(h device.Stream) error {
			return fake.Kernel(h, func(mem [][]byte) { copy(mem[1], mem[0]) },
				fake.Read(x.Addr(), x.Size()), fake.Write(seen.Addr(), seen.Size()))
		}, x.Read(), seen.Write()))
		r.free(x)
		require.EqualValues(t, 10*mib, r.Stats().Pending)

		y := r.filled(a, 10*mib, 2)
		require.Equal(t, tight, y.Addr() == x.Addr())
		r.sim.Drain()
		resume()
		r.expectFilled(b, seen, 1)
		r.expectFilled(b, y, 2)
		r.free(y, seen)
	})
}

func TestBlockWithAPendingCopyIsNotShared(t *testing.T) {
	withAndWithoutRoom(t, 10*mib, func(t *testing.T, r simRig, tight bool) {
		copier, compute := r.stream(), r.stream()
		x, out := r.filled(copier, 10*mib, 1), r.allocHost(copier, 10*mib)
		resume := r.pauseStream(copier)
		require.NoError(t, copier.Copy(out, x))
		r.free(x)

		y := r.alloc(compute, 10*mib)
		require.NoError(t, compute.Launch(r.rawFill(y, 2))) // undeclared
		require.Equal(t, tight, y.Addr() == x.Addr())
		if tight {
			r.requireBlocks(compute.Wait)
		} else {
			require.NoError(t, compute.Wait(r.ctx))
		}
		resume()
		r.expectFilled(copier, out, 1)
		r.free(y, out)
	})
}

func TestFirstWriteFromAnotherStreamFollowsTheLastOwner(t *testing.T) {
	onBothPolicies(t, memory.Config{}, func(t *testing.T, r simRig) {
		compute, uploads := r.stream(), r.stream()
		resume := r.pauseStream(compute)
		temporary := r.alloc(compute, mib)
		require.NoError(t, compute.Launch(r.rawFill(temporary, 1)))
		r.free(temporary)

		x := r.alloc(compute, mib)
		require.Equal(t, temporary.Addr(), x.Addr())
		require.NoError(t, uploads.Upload(r.ctx, x, noise(3, mib)))
		r.sim.Drain()
		resume()
		r.expect(compute, x, noise(3, mib))
		r.free(x)
	})
}

func TestPinnedBufferIsNotRecycledInFlight(t *testing.T) {
	r := newSimRig(t, everything, memory.Config{})
	s := r.stream()
	x, first := r.alloc(s, mib), r.allocHost(s, mib)
	copy(r.bytes(first), noise(4, mib))
	resume := r.pause()
	require.NoError(t, s.Copy(x, first))
	r.free(first)

	var next []memory.Buffer
	for range 4 {
		b := r.allocHost(s, mib)
		clear(r.bytes(b))
		next = append(next, b)
	}
	resume()
	r.expect(s, x, noise(4, mib))
	r.free(append(next, x)...)
}

func TestTrimWaitsForQueuedWork(t *testing.T) {
	onBothPolicies(t, memory.Config{}, func(t *testing.T, r simRig) {
		s, idle := r.stream(), r.stream()
		resume := r.pauseStream(s)
		busy := r.filled(s, 10*mib, 1)
		r.free(r.alloc(idle, 20*mib), busy)

		r.requireBlocks(r.Trim)
		require.EqualValues(t, 10*mib, r.sim.Ledger().Bytes, "only the idle stream's memory has gone")
		resume()
		require.NoError(t, r.Trim(r.ctx))
		require.Zero(t, r.sim.Ledger().Bytes)
	})
}

func TestPeerWriteKeepsItsDestination(t *testing.T) {
	near, far := newSimRig(t, everything, memory.Config{}), newSimRig(t, everything, memory.Config{})
	s := near.stream()
	resume := near.pause()
	src, dst := near.filled(s, 10*mib, 1), far.alloc(far.stream(), 10*mib)
	require.NoError(t, s.Copy(dst, src))
	near.free(src, dst)

	near.requireBlocks(far.Trim)
	require.EqualValues(t, 10*mib, far.sim.Ledger().Bytes)
	resume()
	require.NoError(t, far.Trim(far.ctx))
	require.Zero(t, far.sim.Ledger().Bytes)
}

func TestBufferOutlivesAStreamWithPendingWork(t *testing.T) {
	onBothPolicies(t, memory.Config{}, func(t *testing.T, r simRig) {
		home, user, next := r.stream(), r.stream(), r.stream()
		resume := r.pause()
		x := r.filled(home, 60*mib, 1)
		require.NoError(t, user.Fill(x, 2))
		require.NoError(t, home.Close())
		require.NoError(t, user.Close())
		require.Equal(t, 2, r.sim.Ledger().Streams) // one is the Device's; naming either closed one now is a violation
		r.free(x)
		require.EqualValues(t, 60*mib, r.Stats().Pending)

		resume()
		y := r.filled(next, 60*mib, 3)
		require.Equal(t, x.Addr(), y.Addr())
		r.expectFilled(next, r.slice(y, 0, kib), 3)
		r.free(y)
	})
}

func TestRecycledHandleInheritsNothing(t *testing.T) {
	withAndWithoutRoom(t, 10*mib, func(t *testing.T, r simRig, tight bool) {
		a := r.stream()
		resume := r.pauseStream(a)
		x := r.filled(a, 10*mib, 1)
		r.free(x)
		require.NoError(t, a.Close())

		b := r.stream()
		require.Equal(t, a.Handle(), b.Handle())
		y := r.filled(b, 10*mib, 2)
		require.Equal(t, tight, y.Addr() == x.Addr())
		r.sim.Drain()
		resume()
		r.expectFilled(b, y, 2)
		r.free(y)
	})
}

func TestEventsAndQueriesStayBounded(t *testing.T) {
	const half = 50_000
	r := newSimRig(t, everything, memory.Config{})
	a, b := r.stream(), r.stream()
	queriesIn := func(cycles int) int64 {
		before := r.calls(fake.EventQuery) + r.calls(fake.StreamQuery)
		for range cycles {
			x, err := r.Alloc(a, 4*kib)
			if err == nil {
				err = a.Launch(noWork, x.Write())
			}
			if err == nil {
				err = b.Launch(noWork, x.Read())
			}
			require.NoError(t, err)
			require.NoError(t, x.Free())
		}
		return r.calls(fake.EventQuery) + r.calls(fake.StreamQuery) - before
	}
	require.Less(t, queriesIn(half), int64(3*half))
	require.Less(t, queriesIn(half), int64(3*half))
	require.Less(t, r.sim.Ledger().PeakEvents, 200)
	require.NoError(t, r.Close())
	require.Zero(t, r.sim.Ledger().Events)
}

func TestSmallBlocksDoNotPinALargeSegment(t *testing.T) {
	onBothPolicies(t, memory.Config{}, func(t *testing.T, r simRig) {
		s := r.stream()
		r.free(r.filled(s, 60*mib, 1))
		var kept []memory.Buffer
		for range 5 {
			kept = append(kept, r.alloc(s, 2*mib))
		}
		r.free(append(kept, r.alloc(s, 60*mib))...)
		require.EqualValues(t, 70*mib, r.sim.Ledger().PeakBytes)
	})
}

func TestOnlyFitIsPendingInALiveSegment(t *testing.T) {
	for _, m := range []mix{everything, noWait} {
		t.Run(m.name, func(t *testing.T) {
			config := followAtOnce(0)
			if m.name == noWait.name {
				config.AllocTimeout = time.Minute
			}
			r := newSimRig(t, m, config)
			a, b := r.stream(), r.stream()
			r.free(r.alloc(a, 100*mib))
			live, x := r.alloc(a, 50*mib), r.alloc(a, 50*mib)
			resume := r.pauseStream(a)
			require.NoError(t, a.Fill(x, 1))
			r.free(x)

			var y memory.Buffer
			result := inBackground(func() (err error) { y, err = r.Alloc(b, 50*mib); return err })
			if m.name == noWait.name {
				r.untilWaiting(0)
				resume()
			}
			require.NoError(t, <-result)
			require.Equal(t, x.Addr(), y.Addr())
			require.NoError(t, b.Fill(y, 2))
			resume()
			r.free(y, live)
		})
	}
}

func TestHostRunsAheadInBoundedMemory(t *testing.T) {
	for capacity, bound := range map[int64]int64{100 * mib: 100 * mib, 80 << 30: 300 * mib} {
		r := newSimRigOn(t, fake.Config{Memory: capacity}, everything, memory.Config{})
		a, b := r.stream(), r.stream()
		results := r.alloc(b, 100)
		for i := range int64(100) {
			x := r.alloc(a, 10*mib)
			require.NoError(t, a.Fill(r.slice(x, 0, 1), byte(i)))
			r.slowDown(b)
			require.NoError(t, b.Copy(r.slice(results, i, 1), r.slice(x, 0, 1)))
			r.free(x)
		}
		require.LessOrEqual(t, r.sim.Ledger().PeakBytes, bound)

		want := make([]byte, 100)
		for i := range want {
			want[i] = byte(i)
		}
		r.expect(b, results, want)
		r.free(results)
	}
}

func TestPinnedMemoryIsTightAndHasItsOwnLimit(t *testing.T) {
	r := newSimRig(t, everything, memory.Config{HostLimit: 200 * mib})
	s := r.stream()
	r.free(r.alloc(s, 10*mib))
	pinned := r.allocHost(s, 129*mib+mib/2)
	require.EqualValues(t, 130*mib, r.sim.Ledger().PinnedBytes)

	var oom *memory.OOMError
	require.ErrorAs(t, errorOf(r.AllocHost(s, 100*mib)), &oom)
	require.Equal(t, memory.KindHost, oom.Kind)
	require.ErrorIs(t, errorOf(r.AllocHost(s, 201*mib)), memory.ErrTooLarge)

	r.free(pinned)
	require.NoError(t, r.TrimHost(r.ctx))
	require.Zero(t, r.sim.Ledger().PinnedBytes)
	require.EqualValues(t, 10*mib, r.sim.Ledger().Bytes)
}

func TestFailedAllocationIsOnlyAnError(t *testing.T) {
	onBothPolicies(t, memory.Config{}, func(t *testing.T, r simRig) {
		s := r.stream()
		kept := r.alloc(s, 60*mib)
		r.free(r.alloc(s, 10*mib))
		before := r.Stats()
		for size, want := range map[int64]error{
			200 * mib: memory.ErrTooLarge, math.MaxInt64: memory.ErrTooLarge, -1: memory.ErrInvalid, 50 * mib: device.ErrOutOfMemory,
		} {
			require.ErrorIs(t, errorOf(r.Alloc(s, size)), want)
			require.Equal(t, before, r.Stats())
		}
		r.free(r.alloc(s, 40*mib), kept)
	})
}

func TestStalledDriverFreeStopsNobodyElse(t *testing.T) {
	r := newSimRig(t, noVirtual, memory.Config{})
	s, other := r.stream(), r.stream()
	anchor := r.alloc(s, kib)
	r.free(r.alloc(s, 20*mib))
	entered, release := r.sim.Stall(fake.Free)
	defer release()
	ctx, cancel := context.WithCancel(r.ctx)
	trimmed := inBackground(func() error { return r.Trim(ctx) })
	<-entered

	r.free(r.alloc(s, kib), r.alloc(other, kib), r.alloc(s, 30*mib), anchor)
	require.EqualValues(t, 52*mib, r.Stats().Reserved)
	cancel()
	require.ErrorIs(t, <-trimmed, context.Canceled)

	// This fits only once the stalled free has returned.
	var all memory.Buffer
	result := inBackground(func() (err error) { all, err = r.Alloc(s, 100*mib); return err })
	release()
	require.NoError(t, <-result)
	r.free(all)
}

func TestLaunchesStayOnTheirDevice(t *testing.T) {
	rigs := []simRig{newSimRig(t, everything, memory.Config{}), newSimRig(t, everything, memory.Config{})}
	var done sync.WaitGroup
	for i := range 64 {
		r := rigs[i%2]
		s := r.stream()
		x := r.filled(s, 1, 0)
		done.Go(func() {
			for range 20 {
				assert.NoError(t, s.Launch(func(h device.Stream) error {
					runtime.Gosched()
					return fake.Kernel(h, func(mem [][]byte) { mem[0][0]++ }, fake.Write(x.Addr(), 1))
				}, x.Write()))
				runtime.Gosched()
			}
			got := make([]byte, 1)
			assert.NoError(t, s.Download(r.ctx, got, x))
			assert.Equal(t, []byte{20}, got)
			assert.NoError(t, x.Free())
		})
	}
	done.Wait()
}

func TestWaitersShareAThread(t *testing.T) {
	const waiters = 5000
	for _, m := range []mix{everything, noQuery} {
		r := newSimRig(t, m, memory.Config{})
		s := r.stream()
		resume := r.pause()
		r.free(r.filled(s, kib, 1))
		threads := pprof.Lookup("threadcreate")
		before := threads.Count()

		var patient, hasty sync.WaitGroup
		for range waiters / 2 {
			patient.Go(func() { assert.NoError(t, s.Wait(r.ctx)) })
			hasty.Go(func() {
				ctx, cancel := context.WithTimeout(r.ctx, 20*time.Millisecond)
				defer cancel()
				assert.ErrorIs(t, s.Wait(ctx), context.DeadlineExceeded)
			})
		}
		hasty.Wait()
		r.untilWaiting(0)
		require.EqualValues(t, 1, r.calls(fake.EventWait))
		resume()
		patient.Wait()
		require.Less(t, threads.Count()-before, 16)
	}
}

func TestCollectorFreesNothing(t *testing.T) {
	onBothPolicies(t, memory.Config{}, func(t *testing.T, r simRig) {
		s := r.stream()
		resume := r.pause()
		addr := r.filled(s, 10*mib, 7).Addr()
		var last byte
		require.NoError(t, s.Launch(func(h device.Stream) error {
			return fake.Kernel(h, func(mem [][]byte) { last = mem[0][10*mib-1] }, fake.Read(addr, 10*mib))
		}))
		runtime.GC()
		runtime.GC()

		next := r.filled(s, 10*mib, 8)
		require.NotEqual(t, addr, next.Addr())
		r.free(next)
		resume()
		var leak *memory.LeakError
		require.ErrorAs(t, r.Close(), &leak)
		require.Equal(t, []memory.Leak{{Addr: addr, Size: 10 * mib, Kind: memory.KindDevice}}, withoutSites(leak))
		require.EqualValues(t, 7, last)
	})
}
