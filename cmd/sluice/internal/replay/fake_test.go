//go:build fake && cgo

package replay

import (
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/cmd/sluice/internal/trace"
	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/fake"
)

func openSim(t *testing.T, cfg fake.Config) (*fake.Sim, device.Device) {
	sim := fake.New(t, cfg)
	dev, err := sluice.Open(sim.Spec())
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, dev.Close()) })
	return sim, dev
}

func TestVerifyOnTenStreams(t *testing.T) {
	tr, err := trace.ReadFile(sharedPath(t, "traces/llama_offload_infer_multistream.trace"))
	require.NoError(t, err)
	sim, dev := openSim(t, fake.Config{})
	res, err := Run(t.Context(), tr, Config{Device: dev, Verify: true})
	require.NoError(t, err)
	assert.True(t, res.Simulated)
	assert.EqualValues(t, (len(tr.Events)+len(tr.Leftover))/2, res.VerifiedBlocks)
	assert.Equal(t, sim.Ledger().PeakBytes, res.Passes[0].PeakReserved)
}

func TestFailedMallocIsACall(t *testing.T) {
	sim, dev := openSim(t, fake.Config{Memory: 100 * mib})
	sim.Occupy(90 * mib)
	res, err := Run(t.Context(), parse(t, "a 1 %d 0\nf 1\na 2 %d 0\n", 6*mib, 8*mib), Config{Device: dev, NoVMM: true})
	require.NoError(t, err)
	calls := res.Passes[0].Calls
	assert.Greater(t, calls.Malloc, int64(2))
	assert.Equal(t, sim.Ledger().Calls[fake.Malloc], calls.Malloc)
	assert.Equal(t, calls.Malloc+calls.Free, res.Passes[0].DriverCalls)
}

// watched calls beforeWait whenever the host is about to block.
type watched struct {
	device.Device
	caps       device.Capabilities
	beforeWait func()
}

func (d watched) Capabilities() device.Capabilities { return d.caps }
func (d watched) WaitEvent(e device.Event) error    { d.beforeWait(); return d.Device.WaitEvent(e) }
func (d watched) WaitStream(s device.Stream) error  { d.beforeWait(); return d.Device.WaitStream(s) }

func TestVerifyKeepsStreamsBusy(t *testing.T) {
	const blocks = 300
	sim, dev := openSim(t, fake.Config{})
	resume := sim.Pause()
	var copiesAtFirstWait int64
	first := sync.OnceFunc(func() {
		copiesAtFirstWait = sim.Ledger().Calls[fake.Copy]
		resume()
	})
	res, err := measure(t.Context(), churn(t, blocks), Config{Device: watched{dev, dev.Capabilities(), first}, Verify: true})
	require.NoError(t, err)
	assert.EqualValues(t, blocks, res.VerifiedBlocks)
	assert.Equal(t, sim.Ledger().Calls[fake.Copy], copiesAtFirstWait, "all work is queued before any has to run")
}

func TestVerifyFindsReuseAheadOfPendingWork(t *testing.T) {
	sim, dev := openSim(t, fake.Config{})
	// The host's first wait runs both streams in turns, as a card would.
	resume := sim.Pause()
	var streams []device.Stream
	caps := dev.Capabilities()
	caps.QueryStream = func(device.Stream) (bool, error) { return true, nil }
	upload := caps.Async.Upload
	caps.Async = new(*caps.Async)
	caps.Async.Upload = func(s device.Stream, dst device.Addr, src []byte) error {
		if !slices.Contains(streams, s) {
			streams = append(streams, s)
		}
		return upload(s, dst, src)
	}
	interleave := sync.OnceFunc(func() {
		for range 2 {
			for _, s := range streams {
				sim.Step(s)
			}
		}
		resume()
	})

	tr := parse(t, "a 1 %[1]d 0\nf 1\na 2 %[1]d 1\n", 4*mib)
	_, err := measure(t.Context(), tr, Config{Device: watched{dev, caps, interleave}, Capacity: 4 * mib, Verify: true})
	assert.ErrorIs(t, err, ErrCorrupt)
	assert.ErrorContains(t, err, "t.trace:1: ")
	assert.NotEmpty(t, sim.Violations())
}
