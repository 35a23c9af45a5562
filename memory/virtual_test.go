//go:build fake

package memory_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/fake"
	"github.com/sluice/sluice/memory"
)

// comb leaves n holes of 4 MiB, with fills pending, between live buffers.
func (r simRig) comb(s *memory.Stream, n int) (teeth []memory.Buffer) {
	var holes []memory.Buffer
	for range n {
		holes, teeth = append(holes, r.filled(s, 4*mib, 1)), append(teeth, r.alloc(s, 2*mib))
	}
	r.free(holes...)
	return teeth
}

// holdings is all that the card has given out.
func (r simRig) holdings() [4]int64 {
	l := r.sim.Ledger()
	return [...]int64{l.Bytes, l.AddressBytes, int64(l.Handles), int64(l.Reservations)}
}

func TestFailedGrowthRollsBackExactly(t *testing.T) {
	const eightHandles = 256 * mib
	for name, setUp := range map[string]func(r simRig, s *memory.Stream) (grow func() (memory.Buffer, error), kept []memory.Buffer){
		"in place": func(r simRig, s *memory.Stream) (func() (memory.Buffer, error), []memory.Buffer) {
			return func() (memory.Buffer, error) { return r.Alloc(s, eightHandles) }, []memory.Buffer{r.alloc(s, mib)}
		},
		"view": func(r simRig, s *memory.Stream) (func() (memory.Buffer, error), []memory.Buffer) {
			return func() (memory.Buffer, error) { return r.Alloc(s, eightHandles) }, r.comb(s, 4)
		},
		"growable": func(r simRig, s *memory.Stream) (func() (memory.Buffer, error), []memory.Buffer) {
			kv := r.growable(s, mib, 1<<30)
			return func() (memory.Buffer, error) { return kv.Grow(eightHandles) }, nil
		},
	} {
		for _, kind := range []fake.Call{fake.Create, fake.Map, fake.SetAccess} {
			t.Run(fmt.Sprint(name, "/", kind), func(t *testing.T) {
				r := newSimRigOn(t, fake.Config{}, everything, memory.Config{})
				s := r.stream()
				grow, kept := setUp(r, s)
				held, st := r.holdings(), r.Stats()
				for nth := 1; ; nth++ {
					remove := r.sim.Inject(fake.Fault{Call: kind, Nth: nth, Code: unknownError})
					b, err := grow()
					remove()
					if err == nil {
						require.True(t, nth > 8 || kind == fake.SetAccess && nth > 1)
						require.NoError(t, s.Fill(b, 7))
						r.expectFilled(s, r.slice(b, eightHandles-kib, kib), 7)
						r.free(append(kept, b)...)
						return
					}
					require.ErrorAs(t, err, new(*device.Error))
					require.Equal(t, held, r.holdings())
					now := r.Stats()
					require.Equal(t, [3]int64{st.Allocated, st.Reserved, st.LargestFree}, [3]int64{now.Allocated, now.Reserved, now.LargestFree})
				}
			})
		}
	}
}

func TestViewWaitsForTheWorkOnItsHomes(t *testing.T) {
	r := newSimRig(t, everything, followAtOnce(24*mib))
	a, b, c := r.stream(), r.stream(), r.stream()
	resume := r.pauseStream(a)
	teeth := r.comb(a, 4)
	x := r.alloc(b, 16*mib)
	require.NoError(t, c.Fill(x, 2))
	r.free(x)

	// And the homes' next owner waits for the work on the view.
	y := r.filled(a, 4*mib, 3)
	r.sim.Drain()
	resume()
	r.expectFilled(b, y, 3)
	r.free(append(teeth, y)...)
}

func TestWarmViewIsAHit(t *testing.T) {
	r := newSimRig(t, everything, memory.Config{})
	s := r.stream()
	r.pause()
	teeth := r.comb(s, 4)
	for range 2 {
		r.free(r.alloc(s, 16*mib))
	}
	before := r.calls(fake.AnyCall)
	require.Zero(t, testing.AllocsPerRun(50, func() {
		for _, size := range [...]int64{16 * mib, 4 * mib, 15 * mib} {
			b, err := r.Alloc(s, size)
			if err != nil || b.Free() != nil {
				t.Error("the pair failed")
			}
		}
	}))
	require.Equal(t, before, r.calls(fake.AnyCall))
	require.EqualValues(t, 24*mib, r.Stats().PeakReserved)
	r.free(teeth...)
}

func TestTrimUnmapsBetweenLiveBuffersOnceWorkHasRun(t *testing.T) {
	r := newSimRig(t, everything, memory.Config{})
	s := r.stream()
	resume := r.pause()
	teeth := r.comb(s, 4)
	r.free(r.filled(s, 16*mib, 2))
	before := r.calls(fake.Unmap)
	r.requireBlocks(r.Trim)
	require.Equal(t, before, r.calls(fake.Unmap))

	resume()
	require.NoError(t, r.Trim(r.ctx))
	require.EqualValues(t, 8*mib, r.sim.Ledger().Bytes)
	require.Equal(t, 1, r.sim.Ledger().Reservations, "the view has gone")
	x := r.filled(s, 4*mib, 3)
	require.Less(t, x.Addr(), teeth[0].Addr(), "the gaps are used again")
	r.free(append(teeth, x)...)
}

func TestNoViewsMapsEachHandleOnce(t *testing.T) {
	r := newSimRig(t, everything, memory.Config{Limit: 24 * mib, NoViews: true})
	s := r.stream()
	r.free(append(r.comb(s, 4), r.filled(s, 16*mib, 2))...)
	require.Equal(t, r.calls(fake.Create), r.calls(fake.Map))
}

func TestViewsStayWithinTheirBudget(t *testing.T) {
	r := newSimRig(t, everything, memory.Config{})
	s := r.stream()
	teeth := r.comb(s, 16)
	home := r.sim.Ledger().AddressBytes
	for round := range int64(60) {
		pinned := r.alloc(s, (round%4+1)*4*mib)
		r.free(r.filled(s, (round%11+2)*4*mib, 1), pinned)
		r.free(r.growable(s, mib, 10*mib))
		require.NoError(t, s.Wait(r.ctx))
	}
	require.LessOrEqual(t, r.sim.Ledger().AddressBytes-home, 9*r.Stats().PeakAllocated)
	require.Greater(t, r.calls(fake.Unreserve), int64(60))
	r.free(teeth...)
}

func TestShortOfAddresses(t *testing.T) {
	for _, addresses := range []int64{2 * mib, 64 * mib} {
		r := newSimRigOn(t, fake.Config{Memory: 100 * mib, AddressSpace: addresses}, everything, memory.Config{})
		s := r.stream()
		all := r.comb(s, 4)
		for range 3 {
			all = append(all, r.filled(s, 20*mib, 2))
		}
		r.expectFilled(s, all[len(all)-1], 2)
		r.free(all...)
	}
}

func TestStalledUnmapStopsNobodyElse(t *testing.T) {
	r := newSimRig(t, everything, memory.Config{})
	s := r.stream()
	teeth := r.comb(s, 2)
	entered, release := r.sim.Stall(fake.Unmap)
	trimmed := inBackground(func() error { return r.Trim(r.ctx) })
	<-entered
	r.free(append(teeth, r.filled(s, 4*mib, 2), r.filled(s, 30*mib, 2))...)
	release()
	require.NoError(t, <-trimmed)
}

func TestRepeatedWorkOnSeveralStreamsGoesQuiet(t *testing.T) {
	onBothPolicies(t, memory.Config{}, func(t *testing.T, r simRig) {
		streams := []*memory.Stream{r.stream(), r.stream(), r.stream()}
		pass := func() int64 {
			before := r.calls(fake.Map) + r.calls(fake.Malloc)
			random := rand.New(rand.NewPCG(1, 2))
			var live [4]memory.Buffer
			for range 200 {
				slot := &live[random.IntN(len(live))]
				r.free(*slot)
				*slot = r.alloc(streams[random.IntN(len(streams))], 8*mib+random.Int64N(8*mib))
			}
			r.free(live[:]...)
			return r.calls(fake.Map) + r.calls(fake.Malloc) - before
		}
		require.NotZero(t, pass()+pass()+pass())
		require.Zero(t, pass()+pass()+pass())
	})
}

// Each way of coming by memory must pass on the work that is pending on it. The
// simulator judges the first write, which comes from another stream.
func TestInheritedWorkOrdersTheFirstWrite(t *testing.T) {
	for name, acquire := range map[string]func(r simRig, s *memory.Stream) (memory.Buffer, []memory.Buffer){
		"cached view": func(r simRig, s *memory.Stream) (memory.Buffer, []memory.Buffer) {
			teeth := r.comb(s, 4)
			r.free(r.alloc(s, 16*mib))
			r.free(r.alloc(s, 16*mib)) // which gathers, so that the next is a hit
			require.NoError(t, s.Wait(r.ctx))
			first, second := r.alloc(s, 4*mib), r.alloc(s, 4*mib)
			r.free(first)
			require.NoError(t, s.Wait(r.ctx))
			r.pauseStream(s)
			require.NoError(t, s.Fill(second, 1))
			r.free(second)
			return r.alloc(s, 16*mib), teeth
		},
		"growth": func(r simRig, s *memory.Stream) (memory.Buffer, []memory.Buffer) {
			kv := r.growable(s, mib, 50*mib)
			r.pauseStream(s)
			r.free(r.filled(s, 4*mib, 1))
			return r.grow(kv, 6*mib), nil
		},
		"gathering": func(r simRig, s *memory.Stream) (memory.Buffer, []memory.Buffer) {
			old, busy := r.stream(), r.stream()
			r.free(r.alloc(busy, 40*mib))
			a, b := r.alloc(old, 10*mib), r.alloc(busy, 10*mib) // the pool is crowded now
			kept := []memory.Buffer{r.alloc(old, 20*mib), r.alloc(s, 1)}
			r.pauseStream(old)
			r.pauseStream(busy)
			require.NoError(t, old.Fill(a, 1))
			require.NoError(t, busy.Fill(b, 1))
			r.free(a, b)
			// s follows old, but not busy.
			require.NoError(t, old.Fill(kept[1], 1))
			require.NoError(t, s.Fill(kept[1], 2))
			x := r.alloc(s, 10*mib)
			return x, append(kept, r.filled(s, 10*mib, 3))
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newSimRig(t, everything, memory.Config{})
			x, kept := acquire(r, r.stream())
			require.NoError(t, r.stream().Fill(x, 2))
			r.free(append(kept, x)...)
		})
	}
}

func TestBulkyBuffersFromManyGoroutines(t *testing.T) {
	for _, m := range []mix{everything, noWait} {
		r := newSimRigOn(t, fake.Config{}, m, memory.Config{Limit: 160 * mib})
		var done sync.WaitGroup
		for w := range uint64(4) {
			s, other := r.stream(), r.stream()
			done.Go(func() {
				random := rand.New(rand.NewPCG(w, 1))
				for range 100 {
					size, value := mib+random.Int64N(24*mib), byte(random.Uint32())
					x, err := r.Alloc(s, size)
					if err == nil && random.IntN(3) == 0 {
						assert.NoError(t, x.Free())
						if x, err = r.AllocGrowable(s, 1, 1<<30); err == nil {
							x, err = x.Grow(size)
						}
					}
					if err == nil {
						end, _ := x.Slice(size-1, 1)
						got := []byte{0}
						assert.NoError(t, errors.Join(other.Fill(x, value), s.Download(r.ctx, got, end), other.Fill(x, 0)))
						assert.Equal(t, value, got[0])
					} else {
						assert.ErrorIs(t, err, device.ErrOutOfMemory)
					}
					assert.NoError(t, x.Free())
					if random.IntN(20) == 0 {
						assert.NoError(t, r.Trim(r.ctx))
					}
				}
			})
		}
		done.Wait()
		require.LessOrEqual(t, r.sim.Ledger().PeakBytes, int64(160*mib))
	}
}

func TestPinnedHandlesStillServe(t *testing.T) {
	for name, c := range map[string]struct {
		liveFirst, smallSegment bool
		size                    int64
	}{
		"its end, once a small segment has gone": {true, true, 33 * mib},
		"its start, after a new handle":          {false, false, 32 * mib},
	} {
		r := newSimRig(t, everything, memory.Config{Limit: 34 * mib})
		s := r.stream()
		r.free(r.alloc(s, 32*mib))
		var idle memory.Buffer
		if !c.liveFirst {
			idle = r.alloc(s, 31*mib)
		}
		live := r.filled(s, mib, 1)
		if r.free(idle); c.smallSegment {
			r.free(r.alloc(s, 1))
		}
		x, err := r.Alloc(s, c.size)
		require.NoError(t, err, name)
		require.NoError(t, s.Fill(x, 2))
		r.expectFilled(s, live, 1)
		r.free(x)
		r.free(r.growable(s, kib, 8*mib), live)
	}
}

func TestGrowablesRunAheadInBoundedMemoryAndAddresses(t *testing.T) {
	r := newSimRigOn(t, fake.Config{AddressSpace: 300 << 30}, everything, memory.Config{})
	a, b := r.stream(), r.stream()
	round := func() { r.free(r.touch(b, r.growable(a, 16*mib, 1<<30))) }
	for range 100 {
		r.slowDown(b)
		round()
	}
	require.Less(t, r.Stats().Reserved, int64(300*mib))
	for range 300 { // more than there are addresses for
		round()
	}
}

func TestViewWithoutAddressesFallsBackOnGrowth(t *testing.T) {
	r := newSimRig(t, everything, memory.Config{})
	s := r.stream()
	teeth := r.comb(s, 4)
	r.sim.Inject(fake.Fault{Call: fake.Reserve})
	r.free(append(teeth, r.filled(s, 24*mib, 2))...)
}

func TestStalledUnmapOfAViewStopsNoAllocation(t *testing.T) {
	r := newSimRig(t, everything, memory.Config{})
	s := r.stream()
	r.free(r.growable(s, mib, 8*mib))
	entered, release := r.sim.Stall(fake.Unmap)
	r.free(r.growable(s, mib, 8*mib), r.growable(s, mib, 8*mib))
	<-entered
	release()
}

func TestGrowRefusesUntilAFailedGrowthIsUndone(t *testing.T) {
	r := newSimRig(t, everything, memory.Config{})
	kv := r.growable(r.stream(), mib, 8*mib)
	r.sim.Inject(fake.Fault{Call: fake.SetAccess, Nth: 2})
	r.sim.Inject(fake.Fault{Call: fake.Unmap, Nth: 1})
	require.ErrorContains(t, errorOf(kv.Grow(4*mib)), "cuMemSetAccess")
	r.sim.Inject(fake.Fault{Call: fake.Unmap, Nth: 1})
	require.ErrorContains(t, errorOf(kv.Grow(4*mib)), "cannot grow")
	r.free(r.grow(kv, 4*mib))
	require.ErrorContains(t, r.Close(), "cuMemUnmap")
}

func TestGrowableWaitsForAddressesThatAreBeingUnmapped(t *testing.T) {
	slowUnmap := mix{"slow unmap", func(c *device.Capabilities) {
		vm, unmap := *c.Virtual, c.Virtual.Unmap
		vm.Unmap = func(addr device.Addr, size int64) error {
			time.Sleep(100 * time.Millisecond)
			return unmap(addr, size)
		}
		c.Virtual = &vm
	}}
	for _, timeout := range []time.Duration{0, -1} {
		synctest.Test(t, func(t *testing.T) {
			r := newSimRigOn(t, fake.Config{Memory: 100 * mib, AddressSpace: 3 << 29}, slowUnmap, memory.Config{AllocTimeout: timeout})
			s := r.stream()
			for range 3 { // there are addresses for one at a time
				r.free(r.growable(s, 2*mib, 1<<30))
				require.NoError(t, s.Wait(r.ctx))
			}
		})
	}
}

func TestAddressesGoBackOnlyOnceUnmapped(t *testing.T) {
	breakRollback := func(r simRig) {
		r.sim.Inject(fake.Fault{Call: fake.SetAccess, Nth: 2})
		r.sim.Inject(fake.Fault{Call: fake.Unmap, Nth: 1})
	}
	t.Run("of a new buffer", func(t *testing.T) {
		r := newSimRig(t, everything, memory.Config{})
		breakRollback(r)
		require.ErrorContains(t, errorOf(r.AllocGrowable(r.stream(), mib, 8*mib)), "cuMemSetAccess")
		require.ErrorContains(t, r.Trim(r.ctx), "cuMemUnmap")
		require.Zero(t, r.Stats().Reserved)
	})
	t.Run("of a freed one", func(t *testing.T) {
		r := newSimRig(t, everything, memory.Config{})
		s := r.stream()
		kv := r.growable(s, mib, 8*mib)
		breakRollback(r)
		require.ErrorContains(t, errorOf(kv.Grow(4*mib)), "cuMemSetAccess")
		r.free(kv)
		require.NoError(t, s.Wait(r.ctx))
		require.ErrorContains(t, r.Trim(r.ctx), "cuMemUnmap")
		require.Zero(t, r.Stats().Reserved)
	})
}
