//go:build cgo

package customdevice_test

import (
	"errors"
	"math/rand/v2"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/customdevice"
	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/device/devicetest"
	"github.com/sluice/sluice/memory"
)

var working = []string{"layout_a", "layout_b", "layout_c", "layout_d", "future", "throwing", "custom_cpu", "no_waits", "sparse", "example", "npu", "mlu", "intel_gpu"}

func TestConformance(t *testing.T) {
	names := working
	if testing.Short() {
		names = []string{"throwing", "custom_cpu"} // the suite is slow under the sanitizers
	}
	for _, name := range names {
		t.Run(name, func(t *testing.T) {
			r := load(t, name)
			opens := map[*testing.T]int{}
			devicetest.Run(t, func(t *testing.T) device.Device {
				// A check's second Device is the other card, except for one plugin.
				index := opens[t] % 2
				if opens[t]++; name == "layout_a" {
					index = 1
				}
				dev, err := customdevice.Open(r.Type(), index)
				require.NoError(t, err)
				return dev
			})
		})
	}
}

func (r rig) pool(index int) *memory.Pool {
	r.t.Helper()
	pool, err := memory.New(r.open(index), memory.Config{})
	require.NoError(r.t, err)
	r.t.Cleanup(func() { assert.NoError(r.t, pool.Close()) })
	return pool
}

func newStream(t *testing.T, pool *memory.Pool) *memory.Stream {
	t.Helper()
	s, err := pool.NewStream(memory.StreamConfig{})
	require.NoError(t, err)
	return s
}

// relay sends seeded bytes up one stream and down another, through two buffers.
func relay(t *testing.T, from, to *memory.Pool, up, down *memory.Stream, seed byte, alignment device.Addr) {
	random := rand.NewChaCha8([32]byte{seed})
	for range 4 {
		want := make([]byte, 1+random.Uint64()%(64*kib))
		_, _ = random.Read(want)
		x, xErr := from.Alloc(up, int64(len(want)))
		y, yErr := to.Alloc(down, int64(len(want)))
		if !assert.NoError(t, errors.Join(xErr, yErr)) {
			return
		}
		assert.Zero(t, x.Addr()%alignment+y.Addr()%alignment)
		got := make([]byte, len(want))
		assert.NoError(t, errors.Join(up.Fill(x, seed), up.Upload(t.Context(), x, want), down.Copy(y, x), x.Free(),
			down.Download(t.Context(), got, y), y.Free()))
		assert.Equal(t, want, got)
	}
}

func TestPool(t *testing.T) {
	for _, name := range working {
		t.Run(name, func(t *testing.T) {
			r := load(t, name)
			pools, alignment := []*memory.Pool{r.pool(0), r.pool(1)}, device.Addr(r.open(0).Info().Alignment)
			var wg sync.WaitGroup
			for worker := range byte(4) {
				from, to := pools[worker%2], pools[worker/2]
				up, down := newStream(t, from), newStream(t, to)
				wg.Go(func() { relay(t, from, to, up, down, worker, alignment) })
			}
			wg.Wait()
		})
	}
}

// The plugin counts a null or destroyed event as misuse.
func TestConcurrentFreesUseOnlyLiveEvents(t *testing.T) {
	r := load(t, "layout_b")
	pool := r.pool(0)
	streams := []*memory.Stream{newStream(t, pool), newStream(t, pool), newStream(t, pool)}
	var wg sync.WaitGroup
	for worker := range byte(64) {
		wg.Go(func() { relay(t, pool, pool, streams[worker%3], streams[(worker+1)%3], worker, 512) })
	}
	wg.Wait()
}

func TestDeclaredAlignmentHoldsOnEverySplit(t *testing.T) {
	r := load(t, "layout_b")
	r.set(&r.minChunk, 4096)
	pool := r.pool(0)
	relay(t, pool, pool, newStream(t, pool), newStream(t, pool), 1, 4096)
}

func TestOverlappingMemoryNamesThePlugin(t *testing.T) {
	r := load(t, "layout_b")
	pool := r.pool(0)
	s := newStream(t, pool)
	x, err := pool.Alloc(s, 8*mib)
	require.NoError(t, err)
	r.set(&r.repeat, int64(x.Addr()))
	_, err = pool.Alloc(s, 8*mib)
	assert.ErrorContains(t, err, "layout_b:0")
	assert.ErrorContains(t, err, "overlap")
	assert.NoError(t, x.Free())
}

// With no statistics, only the exception tells the pool to give back its cache.
func TestThePoolRecoversFromAThrownOutOfMemory(t *testing.T) {
	r := load(t, "throwing")
	r.set(&r.capacity, 32*mib)
	var pool *memory.Pool
	_ = r.failing(slotStats, failed, func() error { pool = r.pool(0); return nil })
	s := newStream(t, pool)
	for _, size := range []int64{20 * mib, 24 * mib} {
		x, err := pool.Alloc(s, size)
		require.NoError(t, err)
		require.NoError(t, x.Free())
	}
	_, err := pool.Alloc(s, 40*mib)
	assert.ErrorIs(t, err, device.ErrOutOfMemory)
}
