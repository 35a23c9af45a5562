//go:build fake && cgo

package smoke

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/fake"
)

// listing returns a List that shows just these private devices.
func listing(t *testing.T, sims ...*fake.Sim) func() []sluice.Backend {
	backend := sluice.Backend{Name: "cuda"}
	for _, sim := range sims {
		dev, err := sluice.Open(sim.Spec())
		require.NoError(t, err)
		backend.Devices = append(backend.Devices, dev.Info())
		require.NoError(t, dev.Close())
	}
	return func() []sluice.Backend { return []sluice.Backend{backend} }
}

func TestTwoCardsPassEverything(t *testing.T) {
	t.Parallel()
	// The second is so small that its free memory is what bounds the checks.
	sims := []*fake.Sim{fake.New(t, fake.Config{Seed: 1}), fake.New(t, fake.Config{Seed: 2, Memory: 2 * MinBytes})}
	cfg := riggedConfig("", func(*rigged) {})
	cfg.MaxBytes, cfg.List = 2*MinBytes, listing(t, sims...)
	report, err := Run(t.Context(), cfg)
	require.NoError(t, err)
	require.Len(t, report.Devices, 2)
	for i, d := range report.Devices {
		assert.Equal(t, sims[i].Spec(), d.Device)
		assert.True(t, d.Simulated)
		assert.Len(t, named(d, Pass), len(checks))
		assert.Equal(t, []string{"L3"}, named(d, Skip))
	}
	assert.LessOrEqual(t, sims[0].Ledger().PeakBytes, 2*MinBytes)
	assert.LessOrEqual(t, sims[1].Ledger().PeakBytes, MinBytes)
}

func TestEveryKindOfCardPasses(t *testing.T) {
	for name, c := range map[string]struct {
		fake.Config
		peerRoute string
	}{
		"xre 4":       {fake.Config{Face: fake.XPU4}, "blocking"},
		"plugin":      {fake.Config{Face: fake.Plugin, Misaligned: true, Alignment: 8192, Padding: 1000}, "queued"},
		"few slots":   {fake.Config{Face: fake.Plugin, NoEventQuery: true, NoAsyncCopy: true, NoStreamWait: true}, "blocking"},
		"minimal":     {fake.Config{Face: fake.Plugin, Minimal: true}, "through host memory"},
		"synchronous": {fake.Config{Face: fake.Plugin, Synchronous: true}, "queued"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			sim, peer := fake.New(t, c.Config), fake.New(t, c.Config)
			cfg := riggedConfig(sim.Spec(), func(*rigged) {})
			cfg.List = listing(t, sim, peer)
			report, err := Run(t.Context(), cfg)
			require.NoError(t, err)
			done := report.Devices[0].Checks
			assert.Contains(t, done[slices.IndexFunc(done, func(c Check) bool { return c.Name == "peer copy" })].Detail, c.peerRoute)
			assert.LessOrEqual(t, sim.Ledger().PeakBytes, MinBytes)
		})
	}
}

func TestPeerIsSkippedIfAbsentOrFull(t *testing.T) {
	sim, full := fake.New(t, fake.Config{}), fake.New(t, fake.Config{Memory: MinBytes})
	for want, sims := range map[string][]*fake.Sim{"no second cuda device": {sim}, "8 MiB free": {sim, full}} {
		_, err := open(t, Config{Spec: sim.Spec(), List: listing(t, sims...), Open: sluice.Open}).peerCopy(t.Context())
		assert.ErrorAs(t, err, new(skip))
		assert.ErrorContains(t, err, want)
	}
}

func TestPeerCopyNoticesShortCopies(t *testing.T) {
	sim, other := fake.New(t, fake.Config{}), fake.New(t, fake.Config{})
	cfg := riggedConfig(sim.Spec(), func(d *rigged) {
		queue := d.caps.Peer.Copy
		d.caps.Peer.Copy = func(s device.Stream, dst, src device.PeerAddr, n int64) error { return queue(s, dst, src, n/2) }
	})
	cfg.List = listing(t, sim, other)
	_, err := open(t, cfg).peerCopy(t.Context())
	assert.ErrorContains(t, err, "on "+other.Spec()+" after a copy to it")
}

// Each conflict needs one wait. The rig plays a card that ignores one of them,
// and whose busy stream really is slower than the idle one.
func TestOrderNoticesEachMissingWait(t *testing.T) {
	for nth, want := range []string{
		"a read overtook the write", "a write overtook the write", "a write overtook the read", "freed memory was reused",
	} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			sim := fake.New(t, fake.Config{})
			var resume func() // set while the busy stream is held back
			tg := open(t, riggedConfig(sim.Spec(), func(d *rigged) {
				fill, upload, wait := d.caps.Fill, d.caps.Async.Upload, d.caps.StreamWaitEvent
				filled, waits := false, 0
				d.caps.Fill = func(s device.Stream, a device.Addr, v byte, n int64) error {
					filled = true
					return fill(s, a, v, n)
				}
				// Uploads are the backlog, except those that time it before the first fill.
				d.caps.Async.Upload = func(s device.Stream, a device.Addr, b []byte) error {
					if filled && resume == nil {
						resume = sim.PauseStream(s)
					}
					return upload(s, a, b)
				}
				d.caps.StreamWaitEvent = func(s device.Stream, e device.Event) error {
					if resume != nil {
						if waits++; waits == nth+1 {
							return nil
						}
					}
					return wait(s, e)
				}
			}))
			// The check asks this once both accesses are queued.
			tg.caps.QueryStream = func(device.Stream) (bool, error) {
				sim.Drain()
				resume()
				resume = nil
				return false, nil
			}
			_, err := tg.order(t.Context())
			assert.ErrorContains(t, err, want)
			assert.NotEmpty(t, sim.Violations())
		})
	}
}

func TestStickyFault(t *testing.T) {
	sim := fake.New(t, fake.Config{})
	sim.Inject(fake.Fault{Call: fake.Fill, Nth: 1, Sticky: true})
	report, err := Run(t.Context(), riggedConfig(sim.Spec(), func(*rigged) {}))
	assert.ErrorIs(t, err, device.ErrDeviceLost)
	assert.Equal(t, []string{"open", "round trip"}, named(report.Devices[0], Pass))
	assert.Equal(t, "fill", named(report.Devices[0], Fail)[0])
}
