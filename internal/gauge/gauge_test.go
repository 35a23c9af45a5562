package gauge_test

import (
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/internal/gauge"
)

func TestEachReaderCountsThePeakFromItsOwnMoment(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	var g gauge.Gauge
	var now, ever, shown, lately int64
	for range 5000 {
		switch n := random.Int64N(100); random.IntN(6) {
		case 0:
			g.ResetPeak()
			shown = now
		case 1:
			require.Equal(t, lately, g.Recent())
			lately = now
		case 2, 3:
			g.Sub(min(n, now))
			now -= min(n, now)
		default:
			g.Add(n)
			now += n
			ever, shown, lately = max(ever, now), max(shown, now), max(lately, now)
		}
		total, peak := g.Read()
		require.Equal(t, [4]int64{now, now, shown, ever}, [4]int64{g.Now(), total, peak, g.Highest()})
	}
}

func TestUnconfirmedTotalLeavesNoPeak(t *testing.T) {
	var g gauge.Gauge
	g.Add(10)
	total, above := g.AddUnconfirmed(90)
	assert.True(t, total == 100 && above)
	g.Sub(80)
	assert.EqualValues(t, 10, g.Highest())
	assert.True(t, g.Confirm(20))
	assert.False(t, g.Confirm(20))
	assert.EqualValues(t, 20, g.Highest())
}

func TestPeaksNeverDipWhileRecentIsRead(t *testing.T) {
	var g gauge.Gauge
	var done atomic.Bool
	var reader sync.WaitGroup
	reader.Go(func() {
		for !done.Load() {
			g.Recent()
		}
	})
	defer reader.Wait()
	defer done.Store(true)
	for want := range int64(1_000_000) {
		g.Add(want)
		g.Sub(want)
		if _, peak := g.Read(); peak != want || g.Highest() != want {
			require.Failf(t, "a peak has dipped", "%d and %d after a total of %d", peak, g.Highest(), want)
		}
	}
}
