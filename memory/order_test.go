//go:build fake

// These tests are of the waits that must not happen, and of their cost.

package memory_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/fake"
	"github.com/sluice/sluice/memory"
)

// hold queues a kernel that keeps the stream busy until the test ends.
func hold(t *testing.T, s *memory.Stream) {
	gate := make(chan struct{})
	t.Cleanup(func() { close(gate) })
	require.NoError(t, s.Launch(func(h device.Stream) error { return fake.Kernel(h, func([][]byte) { <-gate }) }))
}

func TestOneStreamCallsNoDriver(t *testing.T) {
	r := newSimRig(t, everything, memory.Config{})
	s := r.stream()
	r.pause()
	round := func() { r.free(r.alloc(s, 100), r.alloc(s, 700*kib), r.alloc(s, 9*mib)) }
	round()
	before := r.calls(fake.AnyCall)
	for range 100 {
		round()
	}
	require.Equal(t, before, r.calls(fake.AnyCall))

	r.free(r.filled(s, mib, 1), r.filled(s, mib, 2))
	require.Zero(t, r.calls(fake.EventRecord))
}

func TestReadersDoNotWaitForEachOther(t *testing.T) {
	r := newSimRig(t, everything, memory.Config{})
	writer, slow, quick := r.stream(), r.stream(), r.stream()
	x := r.filled(writer, kib, 1)
	r.pauseStream(slow)
	require.NoError(t, slow.Launch(func(h device.Stream) error {
		return fake.Kernel(h, nil, fake.Read(x.Addr(), x.Size()))
	}, x.Read()))
	r.expectFilled(quick, x, 1)
	r.expectFilled(writer, x, 1)
	r.free(x)
}

func TestOneWaitServesLaterReads(t *testing.T) {
	r := newSimRig(t, everything, memory.Config{})
	uploads, compute := r.stream(), r.stream()
	r.pause()
	x := r.alloc(compute, 4*mib)
	require.NoError(t, uploads.Fill(x, 1))
	for range 10 {
		require.NoError(t, compute.Launch(noWork, x.Read()))
	}
	require.EqualValues(t, 1, r.calls(fake.StreamWaitEvent))

	// Its own stream follows the only other user, so the block is reusable at once.
	r.free(x)
	y := r.alloc(compute, 4*mib)
	require.Equal(t, x.Addr(), y.Addr())
	r.free(y)
}

func TestReaderDoesNotWaitForLaterWork(t *testing.T) {
	r := newSimRig(t, everything, memory.Config{})
	producer, consumer := r.stream(), r.stream()
	x := r.filled(producer, kib, 1)
	r.expectFilled(consumer, x, 1)

	require.NoError(t, producer.Fill(x, 2))
	hold(t, producer)
	r.expectFilled(consumer, x, 2)
	r.free(x)
}

func TestBytesWaitsForItsBufferOnly(t *testing.T) {
	r := newSimRig(t, everything, memory.Config{})
	s := r.stream()
	x, out := r.filled(s, 1, 5), r.allocHost(s, 1)
	resume := r.pause()
	require.NoError(t, s.Copy(out, x))
	hold(t, s)
	r.requireBlocks(func(ctx context.Context) error { return errorOf(out.Bytes(ctx)) })
	resume()
	require.Equal(t, []byte{5}, r.bytes(out))
	r.free(x, out)
}

func TestIdleStreamGivesUpItsMemoryBeforeThePoolGrows(t *testing.T) {
	r := newSimRig(t, noVirtual, memory.Config{})
	a, b := r.stream(), r.stream()
	x := r.filled(a, 10*mib, 1)
	require.NoError(t, a.Wait(r.ctx))
	r.free(x)
	r.free(r.filled(b, 10*mib, 2))
	require.EqualValues(t, 1, r.calls(fake.Malloc))
}

func TestStuckStreamDoesNotStarveOthers(t *testing.T) {
	r := newSimRig(t, noVirtual, memory.Config{StagingLimit: 2 * mib, AllocTimeout: time.Minute})
	stuck, busy, s := r.stream(), r.stream(), r.stream()
	r.pauseStream(stuck)
	x := r.alloc(stuck, 40*mib)
	require.NoError(t, stuck.Upload(r.ctx, r.slice(x, 0, mib), make([]byte, mib)))
	r.requireBlocks(func(ctx context.Context) error { return stuck.Upload(ctx, r.slice(x, 0, 1), []byte{1}) })
	resume := r.pauseStream(busy)
	r.free(r.filled(busy, 30*mib, 1), x)

	var y memory.Buffer
	result := inBackground(func() (err error) { y, err = r.Alloc(s, 60*mib); return err })
	r.untilWaiting(1)
	resume()
	require.NoError(t, <-result)

	// The stuck stream holds all the staging memory that large transfers may have.
	part := r.slice(y, 0, 5*mib)
	require.NoError(t, s.Upload(r.ctx, part, noise(5, 5*mib)))
	r.expect(s, part, noise(5, 5*mib))
	r.free(y)
}

func TestAllocWaitsABoundedTime(t *testing.T) {
	for _, timeout := range []time.Duration{-1, 10 * time.Millisecond} {
		r := newSimRig(t, noVirtual, memory.Config{AllocTimeout: timeout})
		s := r.stream()
		resume := r.pause()
		r.free(r.filled(s, 60*mib, 1))
		var oom *memory.OOMError
		require.ErrorAs(t, errorOf(r.Alloc(s, 70*mib)), &oom)
		require.EqualValues(t, 60*mib, oom.LargestFree)
		require.EqualValues(t, 60*mib, oom.Pending)

		resume()
		require.NoError(t, s.Wait(r.ctx))
		r.free(r.alloc(s, 70*mib))
	}
}

func TestCancelledDownloadLeavesItsSliceAlone(t *testing.T) {
	for _, m := range mixes {
		r := newSimRig(t, m, memory.Config{})
		s := r.stream()
		x := r.alloc(s, kib)
		resume := r.pause()
		require.NoError(t, s.Launch(r.rawFill(x, 1), x.Write()))
		out := make([]byte, kib)
		r.requireBlocks(func(ctx context.Context) error { return s.Download(ctx, out, x) })
		resume()
		require.NoError(t, s.Wait(r.ctx))
		require.Equal(t, make([]byte, kib), out, m.name)
		r.free(x)
	}
}

func TestDownloadSurvivesFreeAndClose(t *testing.T) {
	r := newSimRig(t, everything, memory.Config{StagingLimit: mib})
	s, other := r.stream(), r.stream()
	resume := r.pauseStream(s)
	x, out := r.filled(s, 5*mib, 1), make([]byte, 5*mib)
	result := inBackground(func() error { return s.Download(r.ctx, out, x) })
	r.untilWaiting(0)
	r.free(x)
	require.NoError(t, s.Close())
	r.free(r.filled(other, 5*mib, 2))
	resume()
	require.NoError(t, <-result)
	require.NotContains(t, string(out), "\x02")
	require.NotContains(t, string(out), "\x00")
}

func TestEventsStayBoundedOnAStuckStream(t *testing.T) {
	r := newSimRig(t, everything, memory.Config{})
	a, b := r.stream(), r.stream()
	resume := r.pause()
	x, y := r.alloc(a, 1), r.alloc(b, 1000)
	for i := range int64(1000) {
		require.NoError(t, a.Fill(x, byte(i)))
		require.NoError(t, b.Copy(r.slice(y, i, 1), x))
	}
	require.Less(t, r.sim.Ledger().PeakEvents, 200)
	resume()
	r.expect(a, r.slice(y, 998, 2), []byte{998 % 256, 999 % 256})
	r.free(x, y)
}
