package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"runtime"
	"strconv"

	"github.com/sluice/sluice/cmd/sluice/internal/replay"
	"github.com/sluice/sluice/internal/addressonly"
	"github.com/sluice/sluice/internal/pairbench"
	"github.com/sluice/sluice/memory"
)

// warmPasses are timed after the passes in which a pool may call the driver.
const warmPasses = 9

// race is one figure, measured on sluice and on what it is compared with.
type race struct {
	name         string
	ours, theirs func() (float64, error)
	inMean       bool
}

func compareSpeed(p peer, workloads []workload, rounds int) error {
	ofPeer := func(key string, args ...string) func() (float64, error) {
		return func() (float64, error) {
			f, err := p.run(append([]string{"torch"}, args...)...)
			if ns := f.get(key); ns > 0 { // zero means that no sample was clean
				return ns, err
			}
			return math.NaN(), err
		}
	}
	pair := func(name string, shape pairbench.Shape) race {
		holes := "0"
		if shape.Holes {
			holes = "1"
		}
		return race{name: name, ours: timePairs(shape),
			theirs: ofPeer("pair_ns_med", "micro", strconv.Itoa(shape.Goroutines), strconv.Itoa(shape.Live), holes)}
	}
	among := func(live int) pairbench.Shape {
		return pairbench.Shape{Goroutines: 1, Streams: 1, Live: live, Holes: true}
	}
	races := []race{
		pair("pair, 10 live blocks", pairbench.Shape{Goroutines: 1, Streams: 1, Live: 10}),
		pair("pair, 10,000 among holes", among(10_000)),
		pair("pair, each of 2 goroutines", pairbench.Shape{Goroutines: 2, Streams: 1, Live: 10}),
	}
	for _, w := range workloads {
		races = append(races, race{"replay " + w.name, timeReplay(w), ofPeer("warm_ns_med", "replay", w.path, strconv.Itoa(warmPasses)), !w.synthetic()})
	}
	if err := runRaces("ns, warm\tsluice\tPyTorch default\tratio", races, rounds); err != nil {
		return err
	}
	nested := func(name string, goroutines int, nesting pairbench.Nesting) race {
		plain := pairbench.Shape{Goroutines: goroutines, Streams: 1, Live: 10}
		scoped := plain
		scoped.Nesting = nesting
		return race{name: name, ours: timePairs(plain), theirs: timePairs(scoped)}
	}
	if err := runRaces("ns a pair, two scopes deep\tplain\tscoped\tratio", []race{
		nested("in a scope", 1, pairbench.InScope),
		nested("in a request", 1, pairbench.InRequest),
		nested("in one request, each of 2 goroutines", 2, pairbench.InRequest),
	}, rounds); err != nil {
		return err
	}
	return runRaces("ns a pair, as the pool grows\tsmall\tlarge\tratio", []race{
		{name: "10,000 to 100,000 live blocks", ours: timePairs(among(10_000)), theirs: timePairs(among(100_000))},
		{name: "4 to 64 streams, in turn", ours: timePairs(pairbench.Shape{Goroutines: 1, Streams: 4}), theirs: timePairs(pairbench.Shape{Goroutines: 1, Streams: 64})},
	}, rounds)
}

// runRaces takes each ratio within a round, since the machine's speed drifts.
func runRaces(header string, races []race, rounds int) error {
	type samples struct{ ours, theirs, ratio []float64 }
	all := make([]samples, len(races))
	for range rounds {
		for i, r := range races {
			runtime.GC() // of the race before
			ours, err := r.ours()
			if err != nil {
				return err
			}
			theirs, err := r.theirs()
			if err != nil {
				return err
			}
			s := &all[i]
			s.ours = append(s.ours, ours)
			if !math.IsNaN(theirs) {
				s.theirs, s.ratio = append(s.theirs, theirs), append(s.ratio, theirs/ours)
			}
		}
	}
	rows := []string{header}
	var mean samples
	for i, r := range races {
		ours, theirs, ratio := pairbench.Median(all[i].ours), pairbench.Median(all[i].theirs), pairbench.Median(all[i].ratio)
		rows = append(rows, fmt.Sprintf("%s\t%.0f\t%.0f\t%.2f", r.name, ours, theirs, ratio))
		if r.inMean {
			mean = samples{append(mean.ours, ours), append(mean.theirs, theirs), append(mean.ratio, ratio)}
		}
	}
	if n := len(mean.ours); n > 0 {
		rows = append(rows, fmt.Sprintf("replay, mean of %d real traces\t%.0f\t%.0f\t%.2f",
			n, geometricMean(mean.ours), geometricMean(mean.theirs), geometricMean(mean.ratio)))
	}
	return printTable(rows)
}

func timePairs(shape pairbench.Shape) func() (float64, error) {
	return func() (ns float64, err error) {
		pool, err := memory.New(addressonly.New(1<<40), memory.Config{})
		if err != nil {
			return 0, err
		}
		pairs, err := pairbench.NewPairs(pool, shape)
		if err == nil {
			ns, err = pairs.Time(400 * pairbench.Cycle)
		}
		return ns, errors.Join(err, pairs.Close(), pool.Close())
	}
}

func timeReplay(w workload) func() (float64, error) {
	return func() (float64, error) {
		res, err := replay.Run(context.Background(), w.Trace, replay.Config{Passes: 2 + warmPasses})
		if err != nil {
			return 0, err
		}
		var times []float64
		for _, pass := range res.Passes[2:] {
			times = append(times, pass.NsPerOp)
		}
		return pairbench.Median(times), nil
	}
}
