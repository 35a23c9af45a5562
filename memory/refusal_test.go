//go:build fake

package memory_test

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/fake"
	"github.com/sluice/sluice/memory"
)

// CUDA's statuses for a call that the driver does not support, and for WSL's lack of memory.
const (
	notSupported = 801
	notReady     = 600
)

var virtualCalls = []fake.Call{fake.Reserve, fake.Create, fake.Map, fake.SetAccess}

// declaresCeiling is a device that says how many mappings it can keep.
func declaresCeiling(mappings int) mix {
	return mix{"declared ceiling", func(c *device.Capabilities) {
		vm := *c.Virtual
		vm.MaxMappings, c.Virtual = mappings, &vm
	}}
}

// churnRequests keeps up to eight requests open, each with a buffer that grows,
// and ends them in random order, which scatters their memory.
func (r simRig) churnRequests(total int, between func()) {
	const running, mostMiB = 8, 48
	random, s := rand.New(rand.NewPCG(1, 2)), r.stream()
	var open []*memory.Scope
	for i := range total {
		between()
		size := (4 + random.Int64N(mostMiB-3)) * mib
		request, err := r.TryAdmit(r.ChargeGrowable(size))
		require.NoError(r.t, err, "request %d", i)
		kv, err := request.AllocGrowable(s, mib, 2*mostMiB*mib) // too large to be cut from the request
		require.NoError(r.t, err)
		kv, err = kv.Grow(size)
		require.NoError(r.t, err)
		last := r.slice(kv, size-kib, kib)
		require.NoError(r.t, s.Fill(last, byte(i)))
		r.expectFilled(s, last, byte(i))
		if open = append(open, request); len(open) == running {
			j := random.IntN(running)
			require.NoError(r.t, open[j].Close())
			open = append(open[:j], open[j+1:]...)
		}
	}
	for _, request := range open {
		require.NoError(r.t, request.Close())
	}
}

func TestIdleViewsStayWithinTheBudgetOfMappings(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const ceiling = 4000
		r := newSimRigOn(t, fake.Config{}, declaresCeiling(ceiling), memory.Config{Limit: 5 << 30, IdleTimeout: time.Minute})
		s, random := r.stream(), rand.New(rand.NewPCG(1, 2))
		weights := r.alloc(s, 4<<30) // which make the views' budget of bytes ample
		defer r.free(weights)
		var live []memory.Buffer
		for range 120 { // Small pages, of which each later buffer needs several.
			live = append(live, r.alloc(s, 8*mib))
		}
		for range 1500 {
			size := (8 + random.Int64N(56)) * mib
			for r.Stats().Allocated+size > 4<<30+900*mib {
				i := random.IntN(len(live))
				r.free(live[i])
				live = slices.Delete(live, i, i+1)
			}
			live = append(live, r.alloc(s, size))
			synctest.Wait() // for the unmaps, lest their backlog reach the ceiling
		}
		r.free(live...)
		elapse(time.Minute / 2) // it prunes, but gives no memory back yet
		l := r.sim.Ledger()
		require.InDelta(t, ceiling/4-15, l.Mappings-l.Handles, 15, "mappings of idle views")
		require.EqualValues(t, l.Mappings, r.Stats().Mappings)
	})
}

func TestMappingNeverRunsPastADeclaredCeiling(t *testing.T) {
	const ceiling = 1000
	r := newSimRigOn(t, fake.Config{Memory: 512 * mib}, declaresCeiling(ceiling), memory.Config{})
	r.sim.Inject(fake.Fault{Call: fake.Unmap, Delay: time.Millisecond})
	r.churnRequests(100, runtime.Gosched)
	require.LessOrEqual(t, r.sim.Ledger().PeakMappings, ceiling)
}

func TestRequestsGoOnAtTheDriversCeilingOnMappings(t *testing.T) {
	const ceiling = 700
	r := newSimRigOn(t, fake.Config{Memory: 512 * mib, MaxMappings: ceiling}, everything, memory.Config{})
	r.churnRequests(300, runtime.Gosched)
	require.Greater(t, r.sim.Ledger().PeakMappings, ceiling, "the driver never refused")
}

func TestRequestsGoOnWhenIdleViewsHoldAllAddresses(t *testing.T) {
	r := newSimRigOn(t, fake.Config{Memory: 512 * mib, AddressSpace: 2048 * mib}, everything, memory.Config{})
	r.churnRequests(300, runtime.Gosched)
}

func TestRequestsFillADeviceThatHasFewMappings(t *testing.T) {
	const ceiling = 60
	r := newSimRigOn(t, fake.Config{Memory: 512 * mib, MaxMappings: ceiling}, declaresCeiling(ceiling), memory.Config{})
	r.churnRequests(100, runtime.Gosched)
}

func TestAdmitGetsAroundACeilingThatLiveRequestsReach(t *testing.T) {
	r := newSimRigOn(t, fake.Config{Memory: 512 * mib, MaxMappings: 20}, everything, memory.Config{})
	s := r.stream()
	for range 40 {
		request, err := r.TryAdmit(8 * mib)
		require.NoError(t, err)
		defer func() { require.NoError(t, request.Close()) }()
		b, err := request.Alloc(s, 8*mib)
		require.NoError(t, err)
		require.NoError(t, s.Fill(b, 1))
	}
}

func TestGrowWaitsForTheMappingsOfAFreedBuffer(t *testing.T) {
	r := newSimRigOn(t, fake.Config{MaxMappings: 4}, everything, memory.Config{})
	s, other := r.stream(), r.stream()
	kv, freed := r.growable(s, mib, 8*mib), r.growable(other, mib, 8*mib)
	resume := r.pauseStream(other)
	require.NoError(t, other.Fill(freed, 1))
	r.free(freed)
	before := r.calls(fake.EventWait)
	grown := inBackground(func() error { return errorOf(kv.Grow(4 * mib)) })
	for r.calls(fake.EventWait) == before && len(grown) == 0 {
		require.NoError(t, r.ctx.Err())
		runtime.Gosched()
	}
	resume()
	require.NoError(t, <-grown)

	held, creates := r.Stats(), r.calls(fake.Create)
	err := errorOf(kv.Grow(8 * mib))
	require.Less(t, r.calls(fake.Create)-creates, int64(20), "it kept trying with nothing to wait for")
	require.ErrorIs(t, err, device.ErrOutOfMemory)
	require.ErrorContains(t, err, "cuMemSetAccess")
	require.Equal(t, held.Allocated, r.Stats().Allocated)
	r.free(kv)
}

func TestOthersLeaveARequestTheMappingsToGrow(t *testing.T) {
	const ceiling = 100
	r := newSimRigOn(t, fake.Config{MaxMappings: ceiling}, declaresCeiling(ceiling), memory.Config{})
	s := r.stream()
	request, err := r.TryAdmit(r.ChargeGrowable(20 * mib))
	require.NoError(t, err)
	kv, err := request.AllocGrowable(s, mib, 80*mib)
	require.NoError(t, err)
	for range ceiling {
		defer r.free(r.alloc(s, 2*mib))
	}
	require.NoError(t, errorOf(kv.Grow(20*mib)))
	require.ErrorContains(t, request.Resize(r.ChargeGrowable(80*mib)), "mappings", "a plain block is no use to a buffer that grows")
	require.NoError(t, request.Close())
}

func TestAdmissionLearnsTheDriversCeiling(t *testing.T) {
	r := newSimRigOn(t, fake.Config{MaxMappings: 100}, everything, memory.Config{})
	s := r.stream()
	probe := r.growable(s, mib, 1<<30)
	for err := error(nil); err == nil; {
		probe, err = probe.Grow(probe.Size() + 2*mib)
	}
	r.free(probe)
	require.NoError(t, r.Trim(r.ctx))
	var caches []memory.Buffer
	for range 12 {
		request, err := r.TryAdmit(r.ChargeGrowable(20 * mib))
		require.NoError(t, err)
		defer func() { require.NoError(t, request.Close()) }()
		kv, err := request.AllocGrowable(s, mib, 20*mib)
		require.NoError(t, err)
		caches = append(caches, kv)
	}
	for _, kv := range caches {
		require.NoError(t, errorOf(kv.Grow(20*mib)))
	}
}

// useEveryWay takes memory in each way that needs virtual memory, and checks its bytes.
func (r simRig) useEveryWay() {
	s := r.stream()
	buffers := []memory.Buffer{r.alloc(s, 10*mib)}
	kv, err := r.AllocGrowable(s, mib, 8*mib)
	require.NoError(r.t, err)
	buffers = append(buffers, kv)
	request, err := r.Admit(r.ctx, 20*mib)
	require.NoError(r.t, err)
	inside, err := request.AllocGrowable(s, mib, 8*mib)
	require.NoError(r.t, err)
	for i, b := range append(buffers, inside) {
		require.NoError(r.t, s.Fill(b, byte(i)))
		r.expectFilled(s, b, byte(i))
	}
	require.NoError(r.t, request.Close())
	r.free(buffers...)
}

func TestRefusedVirtualMemoryFallsBackOnMalloc(t *testing.T) {
	for _, code := range []int{notSupported, notReady} {
		for _, kind := range virtualCalls {
			t.Run(fmt.Sprint(code, " from every ", kind), func(t *testing.T) {
				r := newSimRig(t, everything, memory.Config{})
				r.sim.Inject(fake.Fault{Call: kind, Code: code})
				r.useEveryWay()
			})
			for nth, reached := 1, true; reached; nth++ {
				reached = false
				t.Run(fmt.Sprint(code, " from ", kind, " ", nth), func(t *testing.T) {
					r := newSimRig(t, everything, memory.Config{})
					before := r.calls(kind)
					r.sim.Inject(fake.Fault{Call: kind, Code: code, Nth: nth})
					r.useEveryWay()
					reached = r.calls(kind)-before >= int64(nth)
				})
			}
		}
	}
}

func TestUnsupportedVirtualMemoryIsNotTriedAgain(t *testing.T) {
	r := newSimRig(t, everything, memory.Config{})
	r.sim.Inject(fake.Fault{Call: fake.Create, Code: notSupported})
	s := r.stream()
	first := r.alloc(s, 10*mib)
	tries := r.calls(fake.Create)
	r.free(first, r.alloc(s, 10*mib))
	require.Equal(t, tries, r.calls(fake.Create))
	require.Zero(t, r.Granule())
}

// fillCard takes all that is left of 100 MiB, of which each stream and event has 2.
func (r simRig) fillCard(s *memory.Stream) memory.Buffer {
	l := r.sim.Ledger()
	return r.alloc(s, (100-2*int64(l.Streams+l.Events))*mib-kib)
}

// onFullCards gives test a card on which streams and events take memory, and a
// stream with one buffer that leaves no room for another.
func onFullCards(t *testing.T, test func(t *testing.T, r simRig, s *memory.Stream, all memory.Buffer)) {
	for _, face := range []fake.Face{fake.CUDA, fake.XPU4, fake.XPU5, fake.Plugin} {
		t.Run(face.String(), func(t *testing.T) {
			r := newSimRigOn(t, fake.Config{Face: face, Memory: 100 * mib, HandleBytes: 2 * mib}, everything, memory.Config{})
			s := r.stream()
			test(t, r, s, r.fillCard(s))
		})
	}
}

func TestIdleMemoryMakesRoomForAStream(t *testing.T) {
	onFullCards(t, func(t *testing.T, r simRig, s *memory.Stream, all memory.Buffer) {
		_, err := r.NewStream(memory.StreamConfig{})
		require.ErrorIs(t, err, device.ErrOutOfMemory)
		require.NoError(t, s.Fill(r.slice(all, 0, kib), 1))
		r.free(all)
		require.NoError(t, r.stream().Wait(r.ctx))
	})
}

func TestIdleMemoryMakesRoomForAnEvent(t *testing.T) {
	onFullCards(t, func(t *testing.T, r simRig, s *memory.Stream, all memory.Buffer) {
		r.free(all)
		require.NoError(t, s.Wait(r.ctx))
		before := r.sim.Ledger().Events
		resume := r.pause()
		for range 3 { // each write of pinned memory gets an event of its own
			pinned := r.allocHost(s, kib)
			require.NoError(t, s.Launch(noWork, pinned.Write()))
			defer r.free(pinned)
		}
		require.Equal(t, before+2, r.sim.Ledger().Events)
		resume()
	})
}

func TestAFullCardStillRunsWaitsAndCloses(t *testing.T) {
	onFullCards(t, func(t *testing.T, r simRig, s *memory.Stream, all memory.Buffer) {
		data := noise(1, 20*mib)
		part := r.slice(all, 0, 20*mib)
		require.NoError(t, s.Upload(r.ctx, part, data))
		r.expect(s, part, data)
		require.NoError(t, r.Ping(r.ctx))

		pinned := r.allocHost(s, kib)
		resume := r.pause()
		require.NoError(t, s.Launch(noWork, pinned.Write())) // which takes the only spare event
		require.NoError(t, s.Close())
		resume()
		r.free(all, pinned)
		require.NoError(t, r.Trim(r.ctx))
		require.Zero(t, r.Stats().Reserved)
	})
}

func TestABorrowedStreamClosesOnAFullCardWithoutWaiting(t *testing.T) {
	r := newSimRigOn(t, fake.Config{Memory: 100 * mib, HandleBytes: 2 * mib}, everything, memory.Config{})
	handle, err := r.dev.NewStream(0)
	require.NoError(t, err)
	s, err := r.BorrowStream(handle)
	require.NoError(t, err)
	all, pinned := r.fillCard(s), r.allocHost(s, kib)
	resume := r.pause()
	require.NoError(t, s.Launch(noWork, pinned.Write())) // which takes the only spare event
	require.NoError(t, s.Close())
	require.Zero(t, r.calls(fake.StreamWait))
	resume()
	r.free(all, pinned)
	require.NoError(t, r.dev.DestroyStream(handle))
}

func TestNewStreamUsesIdleMemoryBeforeItWaitsForAClosedStream(t *testing.T) {
	card := fake.Config{Face: fake.Plugin, Memory: 100 * mib, HandleBytes: 2 * mib}
	r := newSimRigOn(t, card, everything, memory.Config{AllocTimeout: time.Hour})
	s, busy := r.stream(), r.stream()
	r.free(r.fillCard(s))
	require.NoError(t, s.Wait(r.ctx))
	defer r.pauseStream(busy)()
	require.NoError(t, busy.Close())
	r.stream()
}
