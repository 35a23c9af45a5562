//go:build fake && cgo

package replay

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/fake"
)

// faulty is a device with one of its ways of ordering work broken.
type faulty struct {
	device.Device
	caps      device.Capabilities
	waitEvent func(device.Event) error
}

func (d faulty) Capabilities() device.Capabilities { return d.caps }
func (d faulty) WaitEvent(e device.Event) error    { return d.waitEvent(e) }

const (
	idleStreamWait = "a stream wait that does nothing"
	eagerQuery     = "an event query that always says done"
	eagerEventWait = "an event wait that returns at once"
)

// openFaulty plants a fault over the simulator. Its verdicts are thrown away,
// because on a real device only the bytes would tell.
func openFaulty(t *testing.T, cfg fake.Config, fault string) (*fake.Sim, device.Device) {
	sim, dev := openSim(t, cfg)
	t.Cleanup(func() { sim.Violations() })
	d := faulty{dev, dev.Capabilities(), dev.WaitEvent}
	switch fault {
	case idleStreamWait:
		d.caps.StreamWaitEvent = func(device.Stream, device.Event) error { return nil }
	case eagerQuery:
		d.caps.QueryEvent = func(device.Event) (bool, error) { return true, nil }
	case eagerEventWait:
		d.waitEvent = func(device.Event) error { return nil }
	}
	return sim, d
}

func TestEachOrderingFaultGivesWrongBytes(t *testing.T) {
	for _, fault := range []string{idleStreamWait, eagerQuery, eagerEventWait} {
		for seed, face := range []fake.Face{fake.CUDA, fake.XPU5, fake.Plugin} {
			t.Run(fault+" on "+face.String(), func(t *testing.T) {
				sim, dev := openFaulty(t, fake.Config{Face: face, Seed: uint64(seed)}, fault)
				_, err := checkOrder(t.Context(), Config{Device: dev}, 1, hazards)
				require.ErrorIs(t, err, ErrCorrupt)
				assert.ErrorContains(t, err, "wrong bytes")
				assert.False(t, slices.ContainsFunc(sim.Violations(), func(v fake.Violation) bool { return v.Kind == fake.FreeInUse }),
					"memory was freed under running work")
			})
		}
	}
}

func TestEachHazardCanFail(t *testing.T) {
	exposedBy := []string{idleStreamWait, idleStreamWait, idleStreamWait, idleStreamWait, eagerQuery}
	require.Len(t, hazards, len(exposedBy))
	for i, h := range hazards {
		t.Run(h.name, func(t *testing.T) {
			_, dev := openFaulty(t, fake.Config{}, exposedBy[i])
			_, err := checkOrder(t.Context(), Config{Device: dev}, 2, []hazard{h})
			require.ErrorIs(t, err, ErrCorrupt)
			assert.ErrorContains(t, err, h.name)
		})
	}
}

func TestVerifyChecksOrderForATraceOfOneStream(t *testing.T) {
	_, dev := openFaulty(t, fake.Config{}, idleStreamWait)
	res, err := Run(t.Context(), parse(t, "a 1 8 0\nf 1\n"), Config{Device: dev, Verify: true})
	require.ErrorIs(t, err, ErrCorrupt)
	assert.ErrorContains(t, err, "cross-stream check ")
	assert.Empty(t, res.Passes, "no trace is played on such a device")
}

func TestTooLittleMemoryIsBlamedOnTheTracesEvent(t *testing.T) {
	sim, dev := openSim(t, fake.Config{Memory: 100 * mib})
	sim.Occupy(98 * mib)
	_, err := Run(t.Context(), parse(t, "a 1 %d 0\n", 8*mib), Config{Device: dev, Verify: true})
	require.ErrorIs(t, err, device.ErrOutOfMemory)
	assert.ErrorContains(t, err, "t.trace:1: ")

	_, err = Run(t.Context(), parse(t, "a 1 8 0\n"), Config{Device: dev, Verify: true})
	require.ErrorIs(t, err, device.ErrOutOfMemory)
	assert.ErrorContains(t, err, "order between streams", "a check that did not run is no pass")
}

func TestSoundDevicesPassTheOrderChecks(t *testing.T) {
	for name, cfg := range map[string]fake.Config{
		"cuda":           {},
		"xre 4":          {Face: fake.XPU4},
		"xre 5":          {Face: fake.XPU5},
		"minimal plugin": {Face: fake.Plugin, Minimal: true},
		"no stream wait": {Face: fake.Plugin, NoStreamWait: true},
		"small, padded":  {Face: fake.Plugin, Memory: mib, Padding: 32},
	} {
		t.Run(name, func(t *testing.T) {
			sim, dev := openSim(t, cfg)
			passed, err := checkOrder(t.Context(), Config{Device: dev, Capacity: 3 * mib}, 3, hazards)
			require.NoError(t, err)
			assert.EqualValues(t, orderRounds*len(hazards), passed)
			assert.LessOrEqual(t, sim.Ledger().PeakBytes, 3*mib)
		})
	}
}

func TestOrderChecksStayOutOfTheFigures(t *testing.T) {
	_, dev := openSim(t, fake.Config{})
	tr := parse(t, "a 1 8 0\nf 1\n")
	plain, err := Run(t.Context(), tr, Config{Device: dev})
	require.NoError(t, err)
	verified, err := Run(t.Context(), tr, Config{Device: dev, Verify: true})
	require.NoError(t, err)
	assert.Equal(t, []int64{0, 50}, []int64{plain.CrossStreamChecks, verified.CrossStreamChecks})
	assert.Equal(t, plain.Passes[0].PeakReserved, verified.Passes[0].PeakReserved)
	assert.Equal(t, plain.Passes[0].Calls, verified.Passes[0].Calls)
}
