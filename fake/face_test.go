//go:build fake && cgo

package fake_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/fake"
	"github.com/sluice/sluice/internal/sim"
)

type face struct {
	config                  fake.Config
	spec                    string
	noMemory, failed, fatal int // the codes of faults that name none
}

func eachFace(t *testing.T, test func(*testing.T, face)) {
	for name, f := range map[string]face{
		"cuda":        {fake.Config{}, `^cuda:\d+$`, 2, 999, 700},
		"xre 4":       {fake.Config{Face: fake.XPU4}, `^xpu:\d+$`, -705, -716, -714},
		"xre 5":       {fake.Config{Face: fake.XPU5}, `^xpu:\d+$`, -705, -716, -714},
		"plugin":      {fake.Config{Face: fake.Plugin}, `^fake_\w+:\d+$`, 2, 3, 4},
		"minimal":     {fake.Config{Face: fake.Plugin, Minimal: true}, `^fake_\w+:\d+$`, 2, 3, 4},
		"synchronous": {fake.Config{Face: fake.Plugin, Synchronous: true}, `^fake_\w+:\d+$`, 2, 3, 4},
	} {
		t.Run(name, func(t *testing.T) { test(t, f) })
	}
}

func TestKernelsOnEveryFace(t *testing.T) {
	eachFace(t, func(t *testing.T, f face) {
		r, twin := newRig(t, f.config), newRig(t, f.config)
		require.Regexp(t, f.spec, r.Spec())
		x, s := r.alloc(8), r.stream()
		y := twin.alloc(8)
		twin.ok(twin.dev.Upload(y, []byte{1}))

		r.Pause()
		ran := 0
		for range 2 {
			r.kernel(s, func(mem [][]byte) { ran++; mem[0][0] = 9 }, fake.Write(x, 1))
		}
		if !f.config.Synchronous {
			require.Zero(t, ran)
			require.True(t, r.Step(s))
			require.Equal(t, 1, ran)
			r.download(x, 1)
			require.Equal(t, []fake.Kind{fake.Race}, r.kinds())
			require.True(t, r.Step(s))
		}
		require.Equal(t, 2, ran)
		require.False(t, r.Step(s))
		require.Contains(t, r.Log(), fake.Record{Call: fake.Launch, Name: "kernel", Stream: s})
		require.Equal(t, []byte{1}, twin.download(y, 1))
	})
}

func TestFaultsOnEveryFace(t *testing.T) {
	eachFace(t, func(t *testing.T, f face) {
		f.config.Memory = 4 * mib
		r := newRig(t, f.config)
		s := r.stream()
		leave := r.Occupy(3 * mib)
		_, err := r.dev.Alloc(2 * mib)
		require.ErrorIs(t, err, device.ErrOutOfMemory)
		leave()

		remove := r.Inject(fake.Fault{Call: fake.Malloc})
		_, err = r.dev.Alloc(2 * mib)
		require.Equal(t, f.noMemory, codeOf(t, err))
		remove()
		x := r.alloc(2 * mib)

		r.Inject(fake.Fault{Call: fake.Free, Nth: 1})
		err = r.dev.Free(x, 2*mib)
		require.Equal(t, f.failed, codeOf(t, err))
		require.NotErrorIs(t, err, device.ErrDeviceLost)

		entered, release := r.Stall(fake.Free)
		freed := background(func() error { return r.dev.Free(x, 2*mib) })
		<-entered
		require.Equal(t, 2*mib, r.Ledger().Bytes)
		release()
		r.ok(<-freed)
		require.Zero(t, r.Ledger().Bytes)

		r.Inject(fake.Fault{Call: fake.Launch, Sticky: true})
		err = r.launch(s, nil)
		require.Equal(t, f.fatal, codeOf(t, err))
		require.ErrorIs(t, err, device.ErrDeviceLost)
		require.ErrorContains(t, err, r.Spec())
		require.Equal(t, f.fatal, codeOf(t, r.dev.WaitStream(s)))
	})
}

// It counts the simulator's objects, so it does not run in parallel.
func TestLeaksOnEveryFace(t *testing.T) {
	eachFace(t, func(t *testing.T, f face) {
		leak := func() {
			r := newRig(t, f.config)
			x, s := r.alloc(100), r.stream()
			r.download(x, 1)
			r.write(s, x, 1)
			r.ok(r.dev.RecordEvent(r.record(s), s))
			report := r.owner.end()
			require.Len(t, report, pick(f.config.Minimal, 2, 3))
			require.Contains(t, report[0], "leak: "+r.Spec()+": 100 bytes of device memory")
		}
		leak()
		before := sim.Objects()
		for range 20 {
			leak()
		}
		require.LessOrEqual(t, sim.Objects(), before)
	})
}

func TestLedgerCountsL3Apart(t *testing.T) {
	r := newRig(t, fake.Config{Face: fake.XPU4, L3: mib})
	require.Equal(t, mib, r.caps.L3.Size)
	_, err := r.caps.L3.Alloc(10)
	r.ok(err)
	x, err := r.caps.L3.Alloc(100)
	r.ok(err)
	r.ok(r.caps.L3.Free(x, 100))
	got := r.Ledger()
	got.Calls = nil
	require.Equal(t, fake.Ledger{L3Bytes: 10, PeakL3Bytes: 110}, got)
}

func TestConfigMustFitTheFace(t *testing.T) {
	for want, cfg := range map[string]fake.Config{
		"Face(4) is no face":                 {Face: 4},
		"the CUDA face has no L3":            {L3: 1},
		"the Plugin face has no L3":          {Face: fake.Plugin, L3: 1},
		"the XPU4 face has no AddressSpace":  {Face: fake.XPU4, AddressSpace: 1},
		"Plugin face has no NoVirtualMemory": {Face: fake.Plugin, NoVirtualMemory: true},
		"the XPU5 face has no NoEventQuery":  {Face: fake.XPU5, NoEventQuery: true},
		"has no NoAsyncCopy":                 {NoAsyncCopy: true},
		"has no NoStreamWait":                {NoStreamWait: true},
		"has no Minimal":                     {Minimal: true},
		"has no Synchronous":                 {Synchronous: true},
		"has no Alignment":                   {Alignment: 1},
		"has no Padding":                     {Padding: 1},
		"has no Misaligned":                  {Misaligned: true},
		"has no Overlapping":                 {Overlapping: true},
		"AddressSpace (-1)":                  {AddressSpace: -1},
		"L3 (2147483648) must be":            {Face: fake.XPU5, L3: 2 * gib},
		"Padding (-1) must be":               {Face: fake.Plugin, Padding: -1},
		"24 is no power of two":              {Face: fake.Plugin, Alignment: 24},
		"could declare Alignment":            {Face: fake.Plugin, Minimal: true, Alignment: 64},
		"for Manual to hold":                 {Face: fake.Plugin, Synchronous: true, Manual: true},
	} {
		var o owner
		require.Nil(t, fake.New(&o, cfg), want)
		require.Len(t, o.failures, 1, want)
		require.Contains(t, o.failures[0], want)
	}
	r := newRig(t, fake.Config{Face: fake.XPU4})
	require.False(t, r.Capture(r.stream())())
	require.Equal(t, []string{"fake: Capture: the XPU4 face has no graphs"}, r.owner.failures)
}
