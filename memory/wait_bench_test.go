package memory_test

import (
	"context"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/internal/addressonly"
	"github.com/sluice/sluice/memory"
)

// stuckPriority makes a stream of a timedDevice stuck.
const stuckPriority = 1

// timedDevice completes an event a fixed time after it is recorded, or on a stuck
// stream once unstuck is closed. Unlike the simulator's, its calls cost the same
// however many streams are stuck.
type timedDevice struct {
	device.Device
	work    time.Duration
	unstuck chan struct{}
	events  atomic.Uintptr
	polls   atomic.Int64 // of stuck streams
	due     sync.Map     // of each event that was recorded on a healthy stream
}

func (d *timedDevice) Capabilities() device.Capabilities {
	return device.Capabilities{DestroyPending: true, QueryEvent: d.queryEvent}
}

func (d *timedDevice) NewStream(priority int) (device.Stream, error) {
	return device.Stream(priority), nil
}

func (d *timedDevice) DestroyStream(device.Stream) error { return nil }

func (d *timedDevice) NewEvent() (device.Event, error) { return device.Event(d.events.Add(1)), nil }

func (d *timedDevice) DestroyEvent(e device.Event) error {
	d.due.Delete(e)
	return nil
}

func (d *timedDevice) RecordEvent(e device.Event, s device.Stream) error {
	if s != stuckPriority {
		d.due.Store(e, time.Now().Add(d.work))
	}
	return nil
}

func (d *timedDevice) queryEvent(e device.Event) (bool, error) {
	if due, healthy := d.due.Load(e); healthy {
		return time.Now().After(due.(time.Time)), nil
	}
	d.polls.Add(1)
	select {
	case <-d.unstuck:
		return true, nil
	default:
		return false, nil
	}
}

// WaitEvent spins on a healthy stream, since a sleep would blur the figures.
func (d *timedDevice) WaitEvent(e device.Event) error {
	if due, healthy := d.due.Load(e); healthy {
		for time.Now().Before(due.(time.Time)) {
			continue
		}
		return nil
	}
	runtime.LockOSThread() // as a driver holds it
	defer runtime.UnlockOSThread()
	<-d.unstuck
	return nil
}

// BenchmarkHealthyWait times a wait for work of a known length, alone and beside
// abandoned streams: on one stream again and again, and on a new stream each time.
func BenchmarkHealthyWait(b *testing.B) {
	for _, abandoned := range []int{0, 5000} {
		for _, work := range []time.Duration{0, 20 * time.Microsecond, 2 * time.Millisecond} {
			b.Run(fmt.Sprintf("abandoned=%d/work=%v", abandoned, work), func(b *testing.B) {
				dev := &timedDevice{Device: addressonly.New(1 << 30), work: work, unstuck: make(chan struct{})}
				pool, err := memory.New(dev, memory.Config{StuckTimeout: time.Hour})
				require.NoError(b, err)
				defer func() {
					close(dev.unstuck)
					require.NoError(b, pool.Close())
				}()
				abandonStreams(b, pool, abandoned)

				r := &rig{Pool: pool, t: b}
				b.Run("same stream", func(b *testing.B) {
					s := r.stream()
					b.ReportAllocs()
					for b.Loop() {
						if err := s.Wait(b.Context()); err != nil {
							b.Fatal(err)
						}
					}
				})
				b.Run("new stream", func(b *testing.B) {
					for b.Loop() {
						s := r.stream()
						require.NoError(b, s.Wait(b.Context()))
						require.NoError(b, s.Close())
					}
				})
			})
		}
	}
}

// abandonStreams has n requests time out on stuck streams, which they then close.
func abandonStreams(b *testing.B, pool *memory.Pool, n int) {
	var requests sync.WaitGroup
	defer requests.Wait()
	for range n {
		s, err := pool.NewStream(memory.StreamConfig{Priority: stuckPriority})
		require.NoError(b, err)
		requests.Go(func() {
			ctx, cancel := context.WithTimeout(b.Context(), 100*time.Millisecond)
			defer cancel()
			if s.Wait(ctx) == nil || s.Close() != nil {
				b.Error("the stream was not stuck, or did not close")
			}
		})
	}
}
