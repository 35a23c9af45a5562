package observe_test

import (
	"math/rand/v2"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/internal/observe"
)

// stream allocates as a pool's does, and keeps all its buffers.
type stream struct {
	mu       sync.Mutex
	sampler  observe.Sampler
	estimate *observe.Estimate
	sampled  int
}

func newStream(estimate *observe.Estimate, busy *atomic.Int32, seed uint64) *stream {
	s := &stream{estimate: estimate}
	s.sampler.Init(&s.mu, busy, seed, 0)
	return s
}

func (s *stream) alloc(size int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var sample observe.Sample
	if s.sampler.Due(size) {
		sample = s.sampler.Take(size)
		s.sampled++
	}
	s.estimate.Add(size, sample, s.sampler.Stack(sample))
}

func (s *stream) allocSmall() { s.alloc(4 << 10) }
func (s *stream) allocLarge() { s.alloc(256 << 10) }
func (s *stream) allocHuge()  { s.alloc(1 << 40) }

// burst allocates a million times a second, by the bubble's clock.
func burst(count int, alloc func(i int)) {
	for i := range count {
		alloc(i)
		if i%100 == 0 {
			time.Sleep(100 * time.Microsecond)
		}
	}
}

func bytesOf(shares []observe.Share, function string) (bytes int64) {
	for _, share := range shares {
		if len(share.Stack) > 1 && strings.HasSuffix(share.Stack[1].Function, "."+function) {
			bytes += share.Bytes
		}
	}
	return bytes
}

func TestABurstIsThinnedAndALullEndsThat(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var busy atomic.Int32
		s := newStream(new(observe.Estimate), &busy, 1)
		burst(100_000, func(int) { s.allocSmall() })
		require.Less(t, s.sampled, 2000)
		require.EqualValues(t, 1, busy.Load())

		time.Sleep(time.Second)
		require.Zero(t, busy.Load())
		s.sampled = 0
		for range 500 {
			s.alloc(1)
			time.Sleep(time.Millisecond)
		}
		require.Equal(t, 500, s.sampled)
	})
}

func TestBusySamplersShareOneBudget(t *testing.T) {
	sampled := func(count int) (sum int) {
		synctest.Test(t, func(*testing.T) {
			var busy atomic.Int32
			var streams []*stream
			for seed := range uint64(count) {
				streams = append(streams, newStream(new(observe.Estimate), &busy, seed))
			}
			burst(100_000, func(i int) { streams[i%count].allocSmall() })
			for _, s := range streams {
				sum += s.sampled
			}
		})
		return sum
	}
	require.Less(t, sampled(16), 4*sampled(1))
}

func TestTheEstimateIsFairAndItsTotalExact(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var estimate observe.Estimate
		var small, large int64
		const streams, each = 8, 50_000
		random := rand.New(rand.NewPCG(1, 2))
		for seed := range uint64(streams) {
			s := newStream(&estimate, new(atomic.Int32), seed)
			burst(each-1, func(int) {
				if random.IntN(100) == 0 {
					s.allocLarge()
					large += 256 << 10
				} else {
					s.allocSmall()
					small += 4 << 10
				}
			})
			s.allocHuge()
		}
		shares := estimate.Shares()
		var total observe.Share
		for _, share := range shares {
			total.Buffers += share.Buffers
			total.Bytes += share.Bytes
		}
		require.Equal(t, observe.Share{Buffers: streams * each, Bytes: small + large + streams<<40}, total)
		require.EqualValues(t, streams<<40, bytesOf(shares, "allocHuge"))
		require.InEpsilon(t, small, bytesOf(shares, "allocSmall"), 0.1)
		require.InEpsilon(t, large, bytesOf(shares, "allocLarge"), 0.1)
	})
}

func TestACertainSampleNamesItsLineAndStandsOnlyForItself(t *testing.T) {
	var sampler observe.Sampler
	sampler.Init(new(sync.Mutex), new(atomic.Int32), 1, 2)
	var estimate observe.Estimate
	_, file, line, _ := runtime.Caller(0)
	for range 1000 {
		require.True(t, sampler.Due(1<<62))
		sample := sampler.TakeCertain()
		estimate.Add(10, sample, sampler.Stack(sample))
	}
	estimate.Add(7, observe.Sample{}, sampler.Stack(observe.Sample{}))

	shares := estimate.Shares()
	require.Len(t, shares, 2)
	require.Equal(t, observe.Share{Buffers: 1, Bytes: 7}, shares[0])
	stack := shares[1].Stack
	require.Equal(t, observe.Share{Stack: stack, Buffers: 1000, Bytes: 10_000}, shares[1])
	require.Equal(t, observe.Frame{Function: stack[0].Function, File: file, Line: line + 3}, stack[0])
	require.Equal(t, "testing.tRunner", stack[len(stack)-1].Function)
}
