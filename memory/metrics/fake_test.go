//go:build fake

package metrics_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/fake"
	"github.com/sluice/sluice/memory"
)

func newSimRig(t *testing.T) (rig, *fake.Sim) {
	sim := fake.New(t, fake.Config{Memory: 100 * mib})
	dev, err := sluice.Open(sim.Spec())
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, dev.Close()) })
	return newRig(t, dev, memory.Config{}), sim
}

func TestMetricsAgreeWithTheDriver(t *testing.T) {
	r, sim := newSimRig(t)
	ofOpen := sim.Ledger().Calls
	x, err := r.Alloc(r.stream, 50*mib)
	require.NoError(t, err)
	got := r.scrape()
	require.Equal(t, sim.Ledger().Bytes, got["reserved_bytes device"])
	require.Equal(t, 100*mib-sim.Ledger().Bytes, got["device_free_bytes"])

	require.NoError(t, x.Free())
	require.NoError(t, r.Trim(t.Context()))
	got = r.scrape()
	for name, call := range map[string]fake.Call{"alloc": fake.Create, "free": fake.Release, "map": fake.Map, "unmap": fake.Unmap} {
		require.Positive(t, got["driver_calls_total "+name], name)
		require.Equal(t, sim.Ledger().Calls[call]-ofOpen[call], got["driver_calls_total "+name], name)
	}
}

func TestScrapeFindsADeadCard(t *testing.T) {
	r, sim := newSimRig(t)
	require.EqualValues(t, 1, r.scrape()["healthy"])
	sim.Inject(fake.Fault{Call: fake.AnyCall, Sticky: true})
	require.Zero(t, r.scrape()["healthy"])
	require.Error(t, r.Close())
}
