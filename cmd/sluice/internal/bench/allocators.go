package bench

import (
	"context"
	"errors"
	"time"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/internal/pairbench"
	"github.com/sluice/sluice/memory"
)

// rounds is how often each figure is measured. Its median is reported.
const rounds = 5

// Allocator is the cost of an allocation and its free, over the cycle of sizes.
type Allocator struct {
	Name      string  `json:"name"`
	NsPerPair float64 `json:"ns_per_pair"`
	// TimesPool is the median of its ratios to the pool in the same round.
	TimesPool float64 `json:"times_pool"`
}

// timeAllocators times the pool beside the driver's own allocators, in
// interleaved rounds.
func timeAllocators(ctx context.Context, dev device.Device) (results []Allocator, err error) {
	pool, err := memory.New(dev, memory.Config{})
	if err != nil {
		return nil, err
	}
	pairs, err := pairbench.NewPairs(pool, pairbench.Shape{Goroutines: 1, Streams: 1, Live: 10})
	defer func() { err = errors.Join(err, pairs.Close(), pool.Close()) }()
	if err != nil {
		return nil, err
	}

	type contender struct {
		name  string
		pairs int
		run   func(n int) error
	}
	each := func(pair func(size int64) error) func(int) error {
		return func(n int) error {
			for i := range n {
				if err := pair(pairs.Size(i)); err != nil {
					return err
				}
			}
			return nil
		}
	}
	mallocName := "driver malloc"
	if dev.Info().Backend == "cuda" {
		mallocName = "cuMemAlloc"
	}
	contenders := []contender{
		{"sluice", 100 * pairbench.Cycle, pairs.Run},
		{mallocName, pairbench.Cycle, each(func(size int64) error {
			addr, err := dev.Alloc(size)
			if err != nil {
				return err
			}
			return retryOnce(func() error { return dev.Free(addr, size) })
		})},
	}
	if own := dev.Capabilities().StreamAlloc; own != nil {
		// Nothing waits for the stream meanwhile, which would empty the driver's pool.
		s := pairs.Stream().Handle()
		contenders = append(contenders, contender{"cuMemAllocAsync", 8 * pairbench.Cycle, each(func(size int64) error {
			addr, err := own.Alloc(s, size)
			if err != nil {
				return err
			}
			return retryOnce(func() error { return own.Free(s, addr) })
		})})
	}

	times, ratios := make([][]float64, len(contenders)), make([][]float64, len(contenders))
	for round := -1; round < rounds; round++ { // the first only warms up
		for i, c := range contenders {
			if err := context.Cause(ctx); err != nil {
				return nil, err
			}
			start := time.Now()
			if err := c.run(c.pairs); err != nil {
				return nil, err
			}
			if round >= 0 {
				times[i] = append(times[i], float64(time.Since(start).Nanoseconds())/float64(c.pairs))
				ratios[i] = append(ratios[i], times[i][round]/times[0][round])
			}
		}
	}
	for i, c := range contenders {
		results = append(results, Allocator{c.name, pairbench.Median(times[i]), pairbench.Median(ratios[i])})
	}
	return results, nil
}
