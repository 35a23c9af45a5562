package soak

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/sluice/sluice/cmd/sluice/internal/requests"
	"github.com/sluice/sluice/device"
)

func TestMarksCoverBothEndsAndEveryPage(t *testing.T) {
	assert.Equal(t, []mark{{7, 1}}, marksFor(512, 7, 8))
	assert.Equal(t, []mark{{0, 32}, {page, 32}, {2*page - 32, 32}}, marksFor(device.Addr(page), 0, 2*page))
	assert.Equal(t,
		[]mark{{100, 32}, {page - 512, 32}, {2*page - 512, 5}, {2*page - 539, 32}},
		marksFor(device.Addr(3*page+512), 100, 2*page-507))
}

func TestPlanAsksForItsPeakAndNoMore(t *testing.T) {
	cfg := Config{BytesPerToken: 1000, Seed: 3}
	for n, r := range requests.MakeUp(3, 200) {
		p := newPlan(&cfg, int64(n), r)
		assert.Equal(t, p, newPlan(&cfg, int64(n), r))
		assert.EqualValues(t, 1000*r.Context, p.steps[0].cache)
		assert.EqualValues(t, 1000*(r.Context+r.Generated), p.cache)
		var most int64
		for _, st := range p.steps {
			live := p.cache
			for _, size := range st.scratch {
				assert.Positive(t, size)
				live += size
			}
			most = max(most, live)
		}
		assert.Equal(t, most, p.need)
	}
}

func TestUtilisationCountsOnlyTimeWithAQueue(t *testing.T) {
	var tl tally
	at := func(seconds int64) time.Time { return time.Unix(seconds, 0) }
	tl.usage.change(at(0), 10, false)
	tl.usage.change(at(50), 80, false)
	tl.usage.change(at(53), -40, true) // 3 s at 90
	tl.usage.change(at(54), 20, false) // 1 s at 50
	tl.usage.change(at(99), -70, false)
	res := Result{Limit: 100}
	tl.report(&res)
	assert.InDelta(t, 4, res.WaitingSeconds, 1e-9)
	assert.InDelta(t, 0.8, res.Utilisation, 1e-9)
}

func TestPercentiles(t *testing.T) {
	var h histogram
	assert.Zero(t, h.millis(0.5))
	for i := range 1001 {
		h.add(time.Duration(i) * time.Millisecond)
	}
	for quantile, want := range map[float64]float64{0.5: 500, 0.9: 900, 0.99: 990} {
		assert.GreaterOrEqual(t, h.millis(quantile), want)
		assert.Less(t, h.millis(quantile), 1.045*want)
	}
	assert.InDelta(t, 1000, h.millis(1), 1e-9)
}
