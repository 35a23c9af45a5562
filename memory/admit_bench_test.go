package memory_test

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/internal/addressonly"
	"github.com/sluice/sluice/internal/pairbench"
	"github.com/sluice/sluice/memory"
)

// crowd is what a pool has going on while its admission is timed.
type crowd struct{ running, waiting, streams int }

// crowdedPool has room for a few more requests of 4 MiB, beside a scope that is at its limit.
type crowdedPool struct {
	*memory.Pool
	model, full *memory.Scope
	stream      *memory.Stream
}

const requestBytes = 4 * mib

func newCrowdedPool(b *testing.B, c crowd) crowdedPool {
	must := func(sc *memory.Scope, err error) *memory.Scope {
		require.NoError(b, err)
		return sc
	}
	limit := int64(c.running+c.waiting+32)*(requestBytes+2*mib) + int64(c.streams)*mib
	pool, err := memory.New(addressonly.New(1<<40), memory.Config{Limit: limit})
	require.NoError(b, err)
	p := crowdedPool{Pool: pool, model: must(pool.NewScope(memory.ScopeConfig{Name: "model"}))}
	for range c.streams {
		p.stream, err = pool.NewStream(memory.StreamConfig{})
		require.NoError(b, err)
		buffer, err := pool.Alloc(p.stream, kib)
		require.NoError(b, err)
		require.NoError(b, p.stream.Launch(noWork, buffer.Write()))
		require.NoError(b, buffer.Free())
	}
	for range c.running {
		require.NoError(b, errorOf(must(p.model.TryAdmit(requestBytes)).Alloc(p.stream, mib)))
	}
	ctx, cancel := context.WithCancel(context.Background())
	var waiters sync.WaitGroup
	for range c.waiting {
		p.full = must(pool.NewScope(memory.ScopeConfig{Limit: requestBytes}))
		must(p.full.TryAdmit(requestBytes))
		full := p.full
		waiters.Go(func() { _, _ = full.Admit(ctx, requestBytes) })
	}
	for pool.Stats().Waiting < int64(c.waiting) {
		runtime.Gosched()
	}
	b.Cleanup(func() {
		cancel()
		waiters.Wait()
		require.NoError(b, p.model.Close())
		require.NoError(b, pool.Close())
	})
	return p
}

var crowdedCalls = map[string]func(crowdedPool) error{
	"Admit and Close": func(p crowdedPool) error {
		request, err := p.model.Admit(context.Background(), requestBytes)
		if err != nil {
			return err
		}
		return request.Close()
	},
	"Admit, Alloc and Close": func(p crowdedPool) error {
		request, err := p.model.Admit(context.Background(), requestBytes)
		if err == nil {
			_, err = request.Alloc(p.stream, mib)
		}
		if err != nil {
			return err
		}
		return request.Close()
	},
	"refusal by a scope": func(p crowdedPool) error { return expectRefusal(p.full.TryAdmit(requestBytes)) },
	"refusal by the pool": func(p crowdedPool) error {
		return expectRefusal(p.model.TryAdmit(p.Stats().Limit - 8*mib))
	},
	"Stats": func(p crowdedPool) error {
		p.Stats()
		return nil
	},
}

func expectRefusal(_ *memory.Scope, err error) error {
	if _, refused := err.(*memory.OOMError); refused { //nolint:errorlint // errors.As would be timed too
		return nil
	}
	return errors.Join(errors.New("it was not refused"), err)
}

// BenchmarkCrowdedAdmission reports what each call costs in a large crowd, over a small one.
func BenchmarkCrowdedAdmission(b *testing.B) {
	for name, crowds := range map[string][2]crowd{
		"10000 running over 100": {{100, 1, 1}, {10_000, 1, 1}},
		"2000 waiting over 20":   {{1, 20, 1}, {1, 2000, 1}},
		"1000 streams over 10":   {{1, 1, 10}, {1, 1, 1000}},
	} {
		b.Run(name, func(b *testing.B) {
			pools := [2]crowdedPool{newCrowdedPool(b, crowds[0]), newCrowdedPool(b, crowds[1])}
			for name, call := range crowdedCalls {
				b.Run(name, func(b *testing.B) {
					const calls = 500
					var small, ratios []float64
					for b.Loop() {
						var ns [2]float64
						for i, p := range pools {
							start := time.Now()
							for range calls {
								if err := call(p); err != nil {
									b.Fatal(err)
								}
							}
							ns[i] = float64(time.Since(start)) / calls
						}
						small, ratios = append(small, ns[0]), append(ratios, ns[1]/ns[0])
					}
					b.ReportMetric(pairbench.Median(small), "ns/op")
					b.ReportMetric(pairbench.Median(ratios), "x-small")
				})
			}
		})
	}
}

// BenchmarkOneBlockOnEachStream reports the cost for each stream with 65,536, over that with 4,096.
func BenchmarkOneBlockOnEachStream(b *testing.B) {
	perStream := func(streams int) float64 {
		start := time.Now()
		pool, err := memory.New(addressonly.New(1<<40), memory.Config{})
		require.NoError(b, err)
		buffers, all := make([]memory.Buffer, streams), make([]*memory.Stream, streams)
		for i := range buffers {
			s, err := pool.NewStream(memory.StreamConfig{})
			require.NoError(b, err)
			all[i] = s
			buffers[i], err = pool.Alloc(s, kib)
			require.NoError(b, err)
		}
		for _, buffer := range buffers {
			require.NoError(b, buffer.Free())
		}
		for _, s := range all { // They come back, to memory that no miss has asked about.
			buffer, err := pool.Alloc(s, kib)
			require.NoError(b, err)
			require.NoError(b, buffer.Free())
		}
		require.NoError(b, pool.Close())
		return float64(time.Since(start)) / float64(streams)
	}
	var few, many []float64
	for b.Loop() {
		few, many = append(few, perStream(4096)), append(many, perStream(65536))
	}
	b.ReportMetric(pairbench.Median(many), "ns/op")
	b.ReportMetric(pairbench.Median(many)/pairbench.Median(few), "x-few")
}
