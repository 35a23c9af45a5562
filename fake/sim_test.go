//go:build fake && cgo

package fake_test

import (
	"math"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/cuda"
	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/fake"
)

func TestLeakFailsTheTest(t *testing.T) {
	for want, leak := range map[string]func(*rig){
		"100 bytes of device memory": func(r *rig) { r.alloc(100) },
		"7 bytes of pinned memory":   func(r *rig) { r.pinned(7) },
		"1 stream(s)":                func(r *rig) { r.stream() },
		"1 event(s)":                 func(r *rig) { r.record(0) },
		"1 physical handle(s)":       func(r *rig) { r.create(page) },
		"1 address reservation(s)":   func(r *rig) { r.reserve(page) },
		"2097152 bytes of physical":  func(r *rig) { p := r.create(page); r.view(p); r.ok(r.vm.Release(p)) },
	} {
		// Closing resets the context, which must not hide what was left in it.
		for _, closed := range []bool{false, true} {
			r := newRig(t, fake.Config{Seed: 42})
			leak(r)
			if closed {
				r.ok(r.dev.Close())
			}
			report := strings.Join(r.owner.end(), "\n")
			if !closed && want == "1 stream(s)" { // an open Device has one of its own, for copies
				require.Contains(t, report, "2 stream(s)")
			} else {
				require.Contains(t, report, want)
			}
			require.Contains(t, report, "fake (seed 42): leak: "+r.Spec())
		}
	}
}

func TestViolationFailsTheTestUnlessTaken(t *testing.T) {
	for _, taken := range []bool{false, true} {
		r := newRig(t, fake.Config{})
		s := r.stream()
		r.ok(r.dev.DestroyStream(s))
		require.Error(t, r.dev.WaitStream(s))
		if taken {
			require.Len(t, r.Violations(), 1)
		}
		r.ok(r.dev.Close())
		require.Len(t, r.owner.end(), pick(taken, 0, 1))
	}
}

func TestEndOfTestLiftsPausesAndStalls(t *testing.T) {
	r := newRig(t, fake.Config{Manual: true})
	x, ran := r.alloc(8), false
	r.Pause()
	r.kernel(0, func([][]byte) { ran = true })
	entered, _ := r.Stall(fake.Free)
	freed := background(func() error { return r.dev.Free(x, 8) })
	<-entered
	require.Equal(t, []string{"fake (seed 0): leak: " + r.Spec() + ": 1 stream(s) left at the end of the test"}, r.owner.end(),
		"only the open Device's stream for copies is left")
	r.ok(<-freed)
	require.True(t, ran)

	require.EqualValues(t, 1, r.Ledger().Calls[fake.Free], "the last figures stay")
	_, err := r.dev.Alloc(1)
	require.Error(t, err)
	_, err = cuda.Open(r.dev.Info().Index)
	require.Error(t, err)
}

func TestBadArgumentsFailTheTest(t *testing.T) {
	inject := func(f fake.Fault) func(*rig) { return func(r *rig) { r.Inject(f) } }
	for want, misuse := range map[string]func(*rig){
		"Memory (-1)":            func(r *rig) { fake.New(r.owner, fake.Config{Memory: -1}) },
		"must be from 0 to":      func(r *rig) { fake.New(r.owner, fake.Config{Memory: math.MaxInt64}) },
		"0x99 is no live stream": func(r *rig) { r.PauseStream(0x99)() },
		"is capturing already":   func(r *rig) { s := r.stream(); r.Capture(s); r.Capture(s)() },
		"Call(99) is no kind":    func(r *rig) { r.Stall(99) },
		"-1 bytes":               func(r *rig) { r.Occupy(-1) },
		"Call(-1) is no kind":    inject(fake.Fault{Call: -1}),
		"can be negative":        inject(fake.Fault{Nth: -1}),
		"from 0 to 1":            inject(fake.Fault{Chance: math.NaN()}),
		"only one of":            inject(fake.Fault{Nth: 1, Chance: 0.5}),
		"32 bits":                inject(fake.Fault{Code: 1 << 32}),
	} {
		r := newRig(t, fake.Config{})
		misuse(r)
		require.Len(t, r.owner.failures, 1, want)
		require.Contains(t, r.owner.failures[0], want)
	}
	s := newScene(t, fake.Config{})
	require.ErrorIs(t, s.launch(s.a, nil, fake.Read(s.x, -1)), device.ErrInvalid)
	require.False(t, s.Step(0x99))
}

func TestCapabilitiesFollowTheConfig(t *testing.T) {
	require.Nil(t, newRig(t, fake.Config{NoVirtualMemory: true}).vm)

	r := newRig(t, fake.Config{AddressSpace: 3 * page})
	require.Equal(t, 80*gib, r.dev.Info().Memory)
	first := r.reserve(2 * page)
	_, err := r.vm.Reserve(2 * page)
	require.ErrorIs(t, err, device.ErrOutOfMemory)
	r.ok(r.vm.Unreserve(first, 2*page))
	r.reserve(3 * page)
}

func TestLedgerAndLog(t *testing.T) {
	r := newRig(t, fake.Config{Manual: true})
	before, logged := r.Ledger().Calls, len(r.Log())
	x, h, s := r.alloc(1000), r.pinned(10), r.stream()
	p := r.create(page)
	v := r.view(p)
	r.ok(r.vm.Release(p))
	r.fill(s, x, 0, 7)
	e := r.record(s)
	require.False(t, r.done(e))

	got := r.Ledger()
	require.EqualValues(t, 12, got.Calls[fake.AnyCall]-before[fake.AnyCall])
	require.EqualValues(t, 1, got.Calls[fake.Fill])
	got.Calls = nil
	require.Equal(t, fake.Ledger{
		Bytes: 1000 + page, PeakBytes: 1000 + page, PinnedBytes: 10, AddressBytes: page,
		Streams: 2, Events: 1, PeakEvents: 1, Reservations: 1, Mappings: 1, PeakMappings: 1, Pending: 2,
	}, got)
	require.Equal(t, []fake.Record{
		{Call: fake.Malloc, Name: "cuMemAlloc_v2", Addr: x, Size: 1000},
		{Call: fake.HostAlloc, Name: "cuMemHostAlloc", Addr: addrOf(h), Size: 10},
		{Call: fake.StreamCreate, Name: "cuStreamCreate", Stream: s},
		{Call: fake.Create, Name: "cuMemCreate", Size: page},
		{Call: fake.Reserve, Name: "cuMemAddressReserve", Addr: v, Size: page},
		{Call: fake.Map, Name: "cuMemMap", Addr: v, Size: page},
		{Call: fake.SetAccess, Name: "cuMemSetAccess", Addr: v, Size: page},
		{Call: fake.Release, Name: "cuMemRelease", Size: page},
		{Call: fake.Fill, Name: "cuMemsetD8Async", Stream: s, Addr: x, Size: 7},
		{Call: fake.EventCreate, Name: "cuEventCreate", Event: e},
		{Call: fake.EventRecord, Name: "cuEventRecord", Stream: s, Event: e},
		{Call: fake.EventQuery, Name: "cuEventQuery", Event: e, Code: 600},
	}, r.Log()[logged:])

	r.Drain()
	logged = len(r.Log())
	r.wait(s)
	r.ok(r.vm.Unmap(v, page))
	r.ok(r.vm.Unreserve(v, page))
	r.ok(r.dev.DestroyEvent(e))
	r.ok(r.dev.DestroyStream(s))
	r.ok(r.caps.Pinned.Free(h))
	r.ok(r.dev.Free(x, 1000))
	r.ok(r.dev.Close())
	var calls []string
	for _, c := range r.Log()[logged:] {
		calls = append(calls, c.Call.String())
	}
	require.Equal(t, "StreamWait Unmap Unreserve EventDestroy StreamDestroy HostFree Free StreamDestroy Close", strings.Join(calls, " "))
	got = r.Ledger()
	got.Calls = nil
	require.Equal(t, fake.Ledger{PeakBytes: 1000 + page, PeakEvents: 1, PeakMappings: 1}, got)
	require.Empty(t, r.owner.end())
}

func TestLogKeepsTheLatestCalls(t *testing.T) {
	r := newRig(t, fake.Config{})
	for size := range int64(1500) {
		r.alloc(size + 1)
	}
	log := r.Log()
	require.Len(t, log, 1024)
	require.Equal(t, []int64{477, 1500}, []int64{log[0].Size, log[1023].Size})
}
