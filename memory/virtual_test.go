//go:build fake

package memory_test

import (
	"fmt"
	"math/rand/v2"
	"testing"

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

func TestS27_FailedGrowthRollsBackExactly(t *testing.T) {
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
	r := newSimRig(t, everything, memory.Config{Limit: 24 * mib})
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

func TestS6_TrimUnmapsBetweenLiveBuffersOnceWorkHasRun(t *testing.T) {
	r := newSimRig(t, everything, memory.Config{})
	s := r.stream()
	resume := r.pause()
	teeth := r.comb(s, 4)
	r.free(r.filled(s, 16*mib, 2))
	r.requireBlocks(r.Trim)
	require.Zero(t, r.calls(fake.Unmap))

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
		require.LessOrEqual(t, r.sim.Ledger().AddressBytes-home, 9*r.Stats().PeakAllocated)
	}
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

func TestS29_StalledUnmapStopsNobodyElse(t *testing.T) {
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
