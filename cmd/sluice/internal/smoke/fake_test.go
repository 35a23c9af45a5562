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
	sims[0].Connect(sims[1])
	sims[1].Connect(sims[0])
	cfg := riggedConfig("", func(*rigged) {})
	skipped := []string{"L3"}
	if testing.Short() {
		skipped = append(skipped, "kernel view") // buffers are too small for a view
	}
	cfg.MaxBytes, cfg.List = 2*MinBytes, listing(t, sims...)
	report, err := Run(t.Context(), cfg)
	require.NoError(t, err)
	require.Len(t, report.Devices, 2)
	for i, d := range report.Devices {
		assert.Equal(t, sims[i].Spec(), d.Device)
		assert.True(t, d.Simulated)
		assert.Len(t, named(d, Pass), 1+len(checks)-len(skipped))
		assert.Equal(t, skipped, named(d, Skip))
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

// overtakings are the failures of the conflicts, each of which needs one wait.
var overtakings = []string{
	"a read overtook the write", "a write overtook the write", "a write overtook the read", "freed memory was reused",
}

// forgetfulCard ignores one stream wait, and its busy stream really is slower
// than the idle one.
type forgetfulCard struct {
	sim     *fake.Sim
	ignored int    // which wait, counted from 1 among those inside races
	resume  func() // set while the busy stream is held back
}

func (c *forgetfulCard) rig(d *rigged) {
	wait, waits := d.caps.StreamWaitEvent, 0
	d.caps.StreamWaitEvent = func(s device.Stream, e device.Event) error {
		if c.resume != nil {
			if waits++; waits == c.ignored {
				return nil
			}
		}
		return wait(s, e)
	}
}

func (c *forgetfulCard) hold(s device.Stream) {
	if c.resume == nil {
		c.resume = c.sim.PauseStream(s)
	}
}

// endRace replaces the stream query, which a check makes once both accesses are queued.
func (c *forgetfulCard) endRace(device.Stream) (bool, error) {
	c.sim.Drain()
	c.resume()
	c.resume = nil
	return false, nil
}

func TestOrderNoticesEachMissingWait(t *testing.T) {
	for nth, want := range overtakings {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			card := &forgetfulCard{sim: fake.New(t, fake.Config{}), ignored: nth + 1}
			tg := open(t, riggedConfig(card.sim.Spec(), func(d *rigged) {
				card.rig(d)
				fill, upload, filled := d.caps.Fill, d.caps.Async.Upload, false
				d.caps.Fill = func(s device.Stream, a device.Addr, v byte, n int64) error {
					filled = true
					return fill(s, a, v, n)
				}
				// Uploads are the backlog, except those that time it before the first fill.
				d.caps.Async.Upload = func(s device.Stream, a device.Addr, b []byte) error {
					if filled {
						card.hold(s)
					}
					return upload(s, a, b)
				}
			}))
			tg.caps.QueryStream = card.endRace
			_, err := tg.order(t.Context())
			assert.ErrorContains(t, err, want)
			assert.NotEmpty(t, card.sim.Violations())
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
