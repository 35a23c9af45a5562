package memory_test

import (
	"fmt"
	"io"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/internal/addressonly"
	"github.com/sluice/sluice/internal/pairbench"
	"github.com/sluice/sluice/memory"
)

// warmPool is on a device of addresses only, which any number of blocks fit.
func warmPool(t testing.TB, config memory.Config, shape pairbench.Shape) (*memory.Pool, *pairbench.Pairs) {
	pool, err := memory.New(addressonly.New(1<<40), config)
	require.NoError(t, err)
	pairs, err := pairbench.NewPairs(pool, shape)
	require.NoError(t, err)
	t.Cleanup(func() {
		require.NoError(t, pairs.Close())
		require.NoError(t, pool.Close())
	})
	return pool, pairs
}

// BenchmarkPair times a warm Alloc and Free, as one goroutine sees them.
func BenchmarkPair(b *testing.B) {
	for _, shape := range []pairbench.Shape{
		{Goroutines: 1, Streams: 1, Live: 10},
		{Goroutines: 1, Streams: 1, Live: 10_000, Holes: true},
		{Goroutines: 1, Streams: 1, Live: 100_000, Holes: true},
		{Goroutines: 2, Streams: 1, Live: 10},
		{Goroutines: 1, Streams: 4},
		{Goroutines: 1, Streams: 64},
	} {
		for _, config := range []memory.Config{{}, {NoVirtualMemory: true}} {
			name := fmt.Sprintf("goroutines=%d/streams=%d/live=%d/virtual=%t", shape.Goroutines, shape.Streams, shape.Live, !config.NoVirtualMemory)
			b.Run(name, func(b *testing.B) {
				_, pairs := warmPool(b, config, shape)
				b.ReportAllocs()
				b.ResetTimer()
				require.NoError(b, pairs.Run(b.N))
				b.StopTimer()
			})
		}
	}
}

// BenchmarkScopedPair reports what a pair two scopes deep costs, over a plain one.
func BenchmarkScopedPair(b *testing.B) {
	for name, nesting := range map[string]pairbench.Nesting{"scope": pairbench.InScope, "request": pairbench.InRequest} {
		for _, live := range []int{0, 10} {
			b.Run(fmt.Sprintf("%s/live=%d", name, live), func(b *testing.B) {
				// Other pools on the same card must not make this one check its memory's owners.
				_, plain := warmPool(b, memory.Config{NoClearing: true}, pairbench.Shape{Goroutines: 1, Streams: 1, Live: live})
				_, scoped := warmPool(b, memory.Config{}, pairbench.Shape{Goroutines: 1, Streams: 1, Live: live, Nesting: nesting})
				reportRatio(b, scoped, plain)
			})
		}
	}
}

// BenchmarkWatchedPair reports what each way of watching a pool costs, over none.
func BenchmarkWatchedPair(b *testing.B) {
	shape := pairbench.Shape{Goroutines: 1, Streams: 1, Live: 10}
	for name, tracking := range map[string]memory.Tracking{"sampled": memory.TrackSampled, "all": memory.TrackAll} {
		b.Run(name, func(b *testing.B) {
			_, plain := warmPool(b, memory.Config{Tracking: memory.TrackNone}, shape)
			_, tracked := warmPool(b, memory.Config{Tracking: tracking}, shape)
			reportRatio(b, tracked, plain)
		})
	}
	b.Run("recorded", func(b *testing.B) {
		_, plain := warmPool(b, memory.Config{}, shape)
		pool, recorded := warmPool(b, memory.Config{}, shape)
		rec, err := pool.NewRecorder(io.Discard, memory.RecorderConfig{})
		require.NoError(b, err)
		reportRatio(b, recorded, plain)
		require.NoError(b, rec.Close())
	})
}

// reportRatio times the two in turns, so that the machine's changing speed cancels out.
func reportRatio(b *testing.B, pairs, plain *pairbench.Pairs) {
	var ratios []float64
	for b.Loop() {
		base, err := plain.Time(64 * pairbench.Cycle)
		require.NoError(b, err)
		ns, err := pairs.Time(64 * pairbench.Cycle)
		require.NoError(b, err)
		ratios = append(ratios, ns/base)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(pairbench.Median(ratios), "x-plain")
}

func BenchmarkLaunch(b *testing.B) {
	r := newRig(b, card{spec: "host"}, everything, memory.Config{})
	s := r.stream()
	x, y, z := r.alloc(s, kib), r.alloc(s, kib), r.alloc(s, kib)
	b.ReportAllocs()
	for b.Loop() {
		if err := s.Launch(noWork, x.Read(), y.Read(), z.Write()); err != nil {
			b.Fatal(err)
		}
	}
	r.free(x, y, z)
}

func TestBookkeepingStaysSmall(t *testing.T) {
	const blocks = 50_000
	heap := func() int64 {
		var st runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&st)
		return int64(st.HeapAlloc)
	}
	pool, _ := warmPool(t, memory.Config{}, pairbench.Shape{Goroutines: 1, Streams: 1})
	s, err := pool.NewStream(memory.StreamConfig{})
	require.NoError(t, err)
	buffers := make([]memory.Buffer, blocks)
	var sizes pairbench.Sizes
	before := heap()
	for i := range buffers {
		buffers[i], err = pool.Alloc(s, sizes.Next())
		require.NoError(t, err)
		require.NoError(t, s.Launch(noWork, buffers[i].Write()))
	}
	perBlock := (heap() - before) / blocks
	t.Log(perBlock, "bytes a block")
	if !sanitized {
		require.Less(t, perBlock, int64(256))
	}
	for _, b := range buffers {
		require.NoError(t, b.Free())
	}
}

func TestStreamsThatTakeTurnsGetWarm(t *testing.T) {
	const streams = 16
	for _, config := range []memory.Config{{}, {NoVirtualMemory: true}} {
		pool, pairs := warmPool(t, config, pairbench.Shape{Goroutines: 1, Streams: streams})
		require.NoError(t, pairs.Run(8*pairbench.Cycle*streams))
		// A miss allocates, so only Run's own goroutine may show here.
		require.Less(t, testing.AllocsPerRun(1, func() { _ = pairs.Run(pairbench.Cycle * streams) }), 10.0)
		require.LessOrEqual(t, pool.Stats().PeakReserved, int64(streams*16*mib))
	}
}
