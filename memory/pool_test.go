package memory_test

import (
	"math/rand/v2"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/memory"
)

func TestStatsFollowEveryStep(t *testing.T) {
	onEachDevice(t, memory.Config{}, func(t *testing.T, r *rig) {
		r.needExactSizes(t)
		limit, maps := r.DeviceInfo().Memory, int64(0)
		if r.Granule() > 0 {
			maps = 1
		}
		require.Equal(t, memory.Stats{Limit: limit}, r.Stats())
		s := r.stream()
		small, large := r.alloc(s, 1000), r.alloc(s, 5*mib)
		r.free(large)
		require.Equal(t, memory.Stats{
			Allocated: 1000, PeakAllocated: 5*mib + 1000, Reserved: 8 * mib, PeakReserved: 8 * mib,
			LargestFree: 6 * mib, Buffers: 1, Limit: limit, DriverAllocs: 2, DriverMaps: maps, Mappings: maps,
		}, r.Stats())

		require.NoError(t, r.Trim(r.ctx))
		require.EqualValues(t, 8*mib, r.Stats().PeakReserved)
		r.ResetPeaks()
		require.Equal(t, memory.Stats{
			Allocated: 1000, PeakAllocated: 1000, Reserved: 2 * mib, PeakReserved: 2 * mib,
			LargestFree: 2*mib - 1024, Buffers: 1, Limit: limit, DriverAllocs: 2, DriverFrees: 1, DriverMaps: maps, DriverUnmaps: maps,
		}, r.Stats())
		r.free(small)
	})
}

func TestPeakIsExactAcrossGoroutines(t *testing.T) {
	onEachDevice(t, memory.Config{}, func(t *testing.T, r *rig) {
		const workers = 8
		var holding, done sync.WaitGroup
		holding.Add(workers)
		for range workers {
			s := r.stream()
			done.Go(func() {
				b, err := r.Alloc(s, 1000)
				holding.Done()
				holding.Wait()
				assert.NoError(t, err)
				assert.NoError(t, b.Free())
			})
		}
		done.Wait()
		require.EqualValues(t, workers*1000, r.Stats().PeakAllocated)
	})
}

// Long runs of small frees are kept as credit, which must never show.
func TestPeakIsExactOverLongRuns(t *testing.T) {
	r := newRig(t, card{spec: "host"}, everything, memory.Config{})
	streams := []*memory.Stream{r.stream(), r.stream(), r.stream()}
	random := rand.New(rand.NewPCG(1, 2))
	var slots [6]memory.Buffer
	var live, peak int64
	for step := 1; step <= 100_000; step++ {
		slot := &slots[random.IntN(len(slots))]
		live -= slot.Size()
		r.free(*slot)
		*slot = r.alloc(streams[random.IntN(len(streams))], 1+random.Int64N(100*kib))
		live += slot.Size()
		peak = max(peak, live)
		if step%5000 == 0 {
			st := r.Stats()
			require.Equal(t, [2]int64{live, peak}, [2]int64{st.Allocated, st.PeakAllocated})
			r.ResetPeaks()
			peak = live
		}
	}
	r.free(slots[:]...)
}

func TestTheWholeLimitCanBeUsed(t *testing.T) {
	for _, limit := range []int64{512, 300 * kib, 3 * mib, 21*mib + 512} {
		onEachDevice(t, memory.Config{Limit: limit}, func(t *testing.T, r *rig) {
			r.needExactSizes(t)
			s, other := r.stream(), r.stream()
			r.free(r.filled(other, 1, 1))
			all := r.filled(s, limit, 2)

			_, err := r.Alloc(s, 1)
			var oom *memory.OOMError
			require.ErrorAs(t, err, &oom)
			require.ErrorIs(t, err, device.ErrOutOfMemory)
			require.NotErrorIs(t, err, memory.ErrTooLarge)
			require.Equal(t, memory.OOMError{
				Cause: memory.CauseFull, Kind: memory.KindDevice, Owners: []memory.Owner{{Allocated: limit}},
				Device: r.dev.Info().Spec(), Requested: 1, Allocated: limit, Reserved: limit, Limit: limit,
			}, *oom)
			require.Equal(t, limit, r.Stats().PeakReserved)
			r.free(all)
		})
	}
}

func TestIdleMemoryBelongsToThePool(t *testing.T) {
	onEachMix(t, memory.Config{Limit: 16 * mib}, func(t *testing.T, r *rig) {
		r.needExactSizes(t)
		streams := []*memory.Stream{r.stream(), r.stream(), r.stream(), r.stream()}
		r.free(r.filled(streams[0], 16*mib, 0))
		// A live block rules out starting afresh with a new segment.
		quarters := []memory.Buffer{r.filled(streams[0], 8*mib, 1)}
		for _, s := range streams {
			quarters = append(quarters, r.filled(s, 2*mib, 2))
		}
		r.free(quarters[1:]...)
		require.NoError(t, streams[1].Close())

		s := r.stream()
		joined := r.filled(s, 8*mib, 3)
		r.expectFilled(s, joined, 3)
		r.expectFilled(s, quarters[0], 1)
		r.free(joined, quarters[0])
	})
}

func TestSmallRequestsUseLargeSegmentsLast(t *testing.T) {
	onEachDevice(t, memory.Config{Limit: 8 * mib}, func(t *testing.T, r *rig) {
		r.needExactSizes(t)
		s := r.stream()
		large := r.alloc(s, 7*mib)
		small := r.alloc(s, 100)
		require.Equal(t, large.Addr()+7*mib, small.Addr())
		r.free(large, small)
	})
}

func TestWarmPathAllocatesNothing(t *testing.T) {
	onEachDevice(t, memory.Config{}, func(t *testing.T, r *rig) {
		s := r.stream()
		var failure error
		allocations := testing.AllocsPerRun(100, func() {
			var buffers [3]memory.Buffer
			var errs [7]error
			for i, size := range [...]int64{100, 64 * kib, 3 * mib} {
				buffers[i], errs[i] = r.Alloc(s, size)
			}
			errs[3] = s.Launch(noWork, buffers[0].Read(), buffers[1].Read(), buffers[2].Write())
			for i, b := range buffers {
				errs[4+i] = b.Free()
			}
			for _, err := range errs {
				if err != nil {
					failure = err
				}
			}
		})
		require.NoError(t, failure)
		require.Zero(t, allocations)
	})
}

func TestCloseReportsLeaksOnce(t *testing.T) {
	onEachDevice(t, memory.Config{}, func(t *testing.T, r *rig) {
		s := r.stream()
		leaked, host := r.filled(s, 3*mib, 1), r.allocHost(s, 100)
		r.free(r.filled(s, 100, 2))

		var leak *memory.LeakError
		require.ErrorAs(t, r.Close(), &leak)
		require.Equal(t, []memory.Leak{{Addr: leaked.Addr(), Size: 3 * mib, Kind: memory.KindDevice}, {Addr: host.Addr(), Size: 100, Kind: memory.KindHost}}, withoutSites(leak))
		require.ErrorContains(t, leak, "2 buffer(s)")
		require.NoError(t, r.Close())
		st := r.Stats()
		require.Zero(t, st.Allocated+st.Reserved+st.HostAllocated+st.HostReserved+st.Buffers)

		_, allocErr := r.Alloc(s, 1)
		_, streamErr := r.NewStream(memory.StreamConfig{})
		_, bytesErr := host.Bytes(r.ctx)
		for _, err := range []error{allocErr, streamErr, bytesErr, leaked.Free(), s.Wait(r.ctx), r.Trim(r.ctx)} {
			require.ErrorIs(t, err, memory.ErrClosed)
		}
	})
}

func TestCloseRacesWithEverything(t *testing.T) {
	onEachMix(t, memory.Config{Limit: 64 * mib}, func(t *testing.T, r *rig) {
		const workers = 6
		var started, done sync.WaitGroup
		started.Add(workers)
		round := func(i int) error {
			s, err := r.NewStream(memory.StreamConfig{})
			if err != nil {
				return err
			}
			b, err := r.Alloc(s, int64(i+1)*300*kib)
			if err != nil {
				return err
			}
			data := make([]byte, b.Size())
			for _, err := range []error{s.Upload(r.ctx, b, data), s.Download(r.ctx, data, b), b.Free(), r.Trim(r.ctx), s.Close()} {
				if err != nil {
					return err
				}
			}
			return nil
		}
		for i := range workers {
			done.Go(func() {
				err := round(i)
				started.Done()
				for err == nil {
					err = round(i)
				}
				assert.ErrorIs(t, err, memory.ErrClosed)
			})
		}
		started.Wait()
		if err := r.Close(); err != nil {
			require.IsType(t, &memory.LeakError{}, err)
		}
		done.Wait()
		st := r.Stats()
		require.Zero(t, st.Allocated+st.Reserved+st.StagingReserved)
	})
}

// Each worker's needs fit its share of the limit, so any failure is a false one.
func TestBuffersPassBetweenGoroutinesUnderPressure(t *testing.T) {
	const workers, size = 6, 2 * mib
	type parcel struct {
		buffer memory.Buffer
		value  byte
	}
	onEachMix(t, memory.Config{Limit: workers * size, StagingLimit: 8 * kib}, func(t *testing.T, r *rig) {
		r.needExactSizes(t)
		parcels := make(chan parcel, workers)
		var done sync.WaitGroup
		for w := range workers {
			s := r.stream()
			done.Go(func() {
				got := make([]byte, 2*kib)
				for i := range 40 {
					b, err := r.Alloc(s, size)
					if !assert.NoError(t, err) {
						return
					}
					sent := parcel{b, byte(w*40 + i)}
					part, _ := b.Slice(0, 2*kib)
					assert.NoError(t, s.Fill(part, sent.value))
					parcels <- sent

					received := <-parcels
					part, _ = received.buffer.Slice(0, 2*kib)
					assert.NoError(t, s.Download(r.ctx, got, part))
					assert.Equal(t, [2]byte{received.value, received.value}, [2]byte{got[0], got[len(got)-1]})
					assert.NoError(t, s.Fill(part, 0xff))
					assert.NoError(t, received.buffer.Free())
					if i%10 == w {
						assert.NoError(t, r.Trim(r.ctx))
					}
				}
			})
		}
		done.Wait()
		require.LessOrEqual(t, r.Stats().PeakReserved, int64(workers*size))
	})
}
