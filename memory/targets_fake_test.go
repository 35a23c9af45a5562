//go:build fake

package memory_test

import (
	"context"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/fake"
	"github.com/sluice/sluice/memory"
)

func targets(*testing.T) []target {
	asItIs := []mix{everything}
	if testing.Short() { // the sanitizers are slow, so one of each face must do
		return []target{
			simTarget("fake cuda", fake.Config{}, []mix{everything, noVirtual}),
			simTarget("fake xre 4", fake.Config{Face: fake.XPU4}, asItIs),
			simTarget("fake plugin", fake.Config{Face: fake.Plugin, NoStreamWait: true}, asItIs),
			{"host", sameCard("host").claim, asItIs},
		}
	}
	return []target{ // the run without the tag has the host
		simTarget("fake cuda", fake.Config{}, mixes),
		simTarget("fake xre 4", fake.Config{Face: fake.XPU4}, asItIs),
		simTarget("fake xre 5", fake.Config{Face: fake.XPU5}, asItIs),
		simTarget("fake plugin", fake.Config{Face: fake.Plugin}, asItIs),
		simTarget("fake plugin without query, async copy or wait",
			fake.Config{Face: fake.Plugin, NoEventQuery: true, NoAsyncCopy: true, NoStreamWait: true}, asItIs),
		simTarget("fake minimal plugin", fake.Config{Face: fake.Plugin, Minimal: true}, asItIs),
		simTarget("fake synchronous plugin", fake.Config{Face: fake.Plugin, Synchronous: true, Misaligned: true, Alignment: 4096}, asItIs),
	}
}

func simTarget(name string, config fake.Config, mixes []mix) target {
	return target{name, func(t testingT, seed uint64) card {
		config.Seed = seed
		return simCard(fake.New(t, config))
	}, mixes}
}

func simCard(sim *fake.Sim) card {
	return card{
		spec:  sim.Spec(),
		pause: sim.PauseStream,
		audit: func(t testingT, st memory.Stats, pinned bool) {
			ledger := sim.Ledger()
			assert.Equal(t, ledger.Bytes, st.Reserved, "Reserved")
			assert.Equal(t, ledger.L3Bytes, st.L3Reserved, "L3Reserved")
			if pinned {
				assert.Equal(t, ledger.PinnedBytes, st.HostReserved+st.StagingReserved, "pinned bytes")
			}
		},
		kernel: func(h device.Stream, fn func([][]byte), dst memory.Buffer, src ...memory.Buffer) error {
			ranges := []fake.Range{fake.Write(dst.Addr(), dst.Size())}
			for _, b := range src {
				ranges = append(ranges, fake.Read(b.Addr(), b.Size()))
			}
			return fake.Kernel(h, fn, ranges...)
		},
	}
}

// simRig is a rig on a simulated card of 100 MiB.
type simRig struct {
	*rig
	sim *fake.Sim
}

func newSimRig(t *testing.T, m mix, config memory.Config) simRig {
	return newSimRigOn(t, fake.Config{Memory: 100 * mib}, m, config)
}

func newSimRigOn(t *testing.T, card fake.Config, m mix, config memory.Config) simRig {
	sim := fake.New(t, card)
	return simRig{newRig(t, simCard(sim), m, config), sim}
}

// onBothPolicies runs test with virtual memory and with segments.
func onBothPolicies(t *testing.T, config memory.Config, test func(*testing.T, simRig)) {
	for _, m := range []mix{everything, noVirtual} {
		t.Run(m.name, func(t *testing.T) { test(t, newSimRig(t, m, config)) })
	}
}

// pause stops the card, at the latest until the test ends.
func (r simRig) pause() (resume func()) {
	resume = r.sim.Pause()
	r.t.Cleanup(resume)
	return resume
}

func (r simRig) pauseStream(s *memory.Stream) (resume func()) {
	resume = r.sim.PauseStream(s.Handle())
	r.t.Cleanup(resume)
	return resume
}

// kill ends a test that must leave memory behind, which the simulator forgives
// only a dead card.
func (r simRig) kill() {
	r.sim.Inject(fake.Fault{Call: fake.Malloc, Sticky: true})
	_, err := r.dev.Alloc(1)
	require.ErrorIs(r.t, err, device.ErrDeviceLost)
}

func (r simRig) calls(kind fake.Call) int64 { return r.sim.Ledger().Calls[kind] }

// untilWaiting returns once a thread has blocked on an event more often than
// the given count.
func (r simRig) untilWaiting(before int64) {
	r.t.Helper()
	for r.calls(fake.EventWait) <= before {
		require.NoError(r.t, r.ctx.Err(), "nothing waited for the device")
		runtime.Gosched()
	}
}

// requireBlocks checks that call waits for the card, and ends with its context.
func (r simRig) requireBlocks(call func(context.Context) error) {
	r.t.Helper()
	ctx, cancel := context.WithCancel(r.ctx)
	defer cancel()
	before := r.calls(fake.EventWait)
	result := inBackground(func() error { return call(ctx) })
	for r.calls(fake.EventWait) == before && len(result) == 0 {
		runtime.Gosched()
	}
	cancel()
	require.ErrorIs(r.t, <-result, context.Canceled)
}
