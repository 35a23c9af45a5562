//go:build fake

package memory_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/fake"
	"github.com/sluice/sluice/memory"
)

// stuckUpload returns a function that uploads size bytes on a new, stuck stream.
func (r simRig) stuckUpload(size int64) func(context.Context) error {
	s := r.stream()
	x, data := r.alloc(s, size), make([]byte, size)
	r.t.Cleanup(func() { r.free(x) })
	r.pauseStream(s)
	return func(ctx context.Context) error { return s.Upload(ctx, x, data) }
}

func TestStuckUploadsStallNoSmallTransfer(t *testing.T) {
	for _, c := range []struct {
		face              fake.Face
		hoarders, hoarded int64 // streams that upload so much at a time, until they must wait
		crowd, small      int64 // streams with one small upload each, and its size
	}{
		{fake.CUDA, 1, 64 * mib, 0, kib}, {fake.XPU5, 1, 64 * mib, 0, kib}, {fake.Plugin, 1, 64 * mib, 0, kib},
		{fake.CUDA, 1, 64 * mib, 0, 8 * mib}, {fake.CUDA, 20, 4 * mib, 7, mib}, {fake.CUDA, 20, 3*mib + 1, 0, mib},
		{fake.CUDA, 20, mib, 63, 128 * kib}, {fake.CUDA, 20, 128 * kib, 511, 16 * kib},
	} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			r := newSimRigOn(t, fake.Config{Face: c.face, Memory: 512 * mib}, everything, memory.Config{})
			ctx, cancel := context.WithTimeout(r.ctx, 20*time.Second) // which only turns a hang into a failure
			defer cancel()
			for range c.hoarders {
				upload := r.stuckUpload(c.hoarded)
				r.requireBlocks(func(ctx context.Context) (err error) {
					for err == nil {
						err = upload(ctx)
					}
					return err
				})
			}
			for range c.crowd {
				require.NoError(t, r.stuckUpload(c.small)(ctx))
			}

			decode := r.stream()
			x := r.alloc(decode, c.small)
			defer r.free(x)
			for round := range uint64(3) {
				// With work of its own queued, it cannot make do with a copy on the host.
				resume := r.pauseStream(decode)
				require.NoError(t, decode.Launch(r.rawFill(x, 1), x.Write()))
				require.NoError(t, decode.Upload(ctx, x, noise(round, c.small)))
				resume()
				r.expect(decode, x, noise(round, c.small))
			}
			require.LessOrEqual(t, r.Stats().StagingReserved, int64(64*mib))
			require.Zero(t, r.calls(fake.HostFree))
		})
	}
}

func TestLargeUploadWaitsForOneChunkAtATime(t *testing.T) {
	r := newSimRig(t, everything, memory.Config{StagingLimit: 4 * mib})
	s := r.stream()
	x, want := r.alloc(s, 12*mib), noise(1, 12*mib)
	resume := r.pauseStream(s)
	result := inBackground(func() error { return s.Upload(r.ctx, x, want) })
	// Its share is two of the twelve chunks. Each is a copy and an event.
	for queued := int64(2); queued < 12; queued++ {
		r.until("it waited for more than its oldest chunk", func() bool { return r.calls(fake.Copy) == queued && r.sim.Ledger().Pending == 4 })
		require.True(t, r.sim.Step(s.Handle()))
	}
	require.NoError(t, <-result)
	require.Positive(t, r.sim.Ledger().Pending, "the stream ran dry")
	resume()
	r.expect(s, x, want)
	r.free(x)
}

func TestSmallUploadPassesALoaderThatIsPinningMemory(t *testing.T) {
	entered, proceed := make(chan struct{}), make(chan struct{})
	var calls atomic.Int32
	r := newSimRig(t, mix{"slow to pin at first", func(c *device.Capabilities) {
		pinned, alloc := *c.Pinned, c.Pinned.Alloc
		pinned.Alloc = func(size int64) ([]byte, error) {
			if calls.Add(1) == 1 {
				close(entered)
				<-proceed
			}
			return alloc(size)
		}
		c.Pinned = &pinned
	}}, memory.Config{})
	loader, decode := r.stream(), r.stream()
	weights, x := r.alloc(loader, 8*mib), r.alloc(decode, kib)
	loaded := inBackground(func() error { return loader.Upload(r.ctx, weights, make([]byte, 8*mib)) })
	<-entered
	select {
	case err := <-inBackground(func() error { return decode.Upload(r.ctx, x, make([]byte, kib)) }):
		require.NoError(t, err)
	case <-time.After(20 * time.Second): // which only turns a hang into a failure
		t.Error("the upload waited for the loader")
	}
	close(proceed)
	require.NoError(t, <-loaded)
	r.free(weights, x)
}
