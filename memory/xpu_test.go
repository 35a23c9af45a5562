//go:build fake

package memory_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/fake"
	"github.com/sluice/sluice/memory"
)

func onBothXPUs(t *testing.T, test func(*testing.T, fake.Config)) {
	t.Run("xre 4", func(t *testing.T) { test(t, fake.Config{Face: fake.XPU4, L3: 16 * mib}) })
	t.Run("xre 5", func(t *testing.T) { test(t, fake.Config{Face: fake.XPU5, L3: 16 * mib}) })
}

func TestL3AndMainMemoryLandOnTheirCard(t *testing.T) {
	onBothXPUs(t, func(t *testing.T, card fake.Config) {
		other, r := newSimRigOn(t, card, everything, memory.Config{}), newSimRigOn(t, card, everything, memory.Config{})
		s := r.stream()
		step := func(main, l3 int64) {
			t.Helper()
			st, ledger := r.Stats(), r.sim.Ledger()
			require.Equal(t, [4]int64{main, l3, main, l3}, [4]int64{st.Reserved, st.L3Reserved, ledger.Bytes, ledger.L3Bytes})
			require.Zero(t, other.calls(fake.Malloc))
		}
		fast, err := r.AllocL3(s, 4*mib)
		require.NoError(t, err)
		step(0, 4*mib)
		slow := r.filled(s, 4*mib, 7)
		step(4*mib, 4*mib)
		require.True(t, fast.Kind() == memory.KindL3 && slow.Kind() != memory.KindL3)
		require.NoError(t, s.Copy(fast, slow))
		r.expectFilled(s, fast, 7)

		r.free(slow)
		require.NoError(t, r.Trim(r.ctx))
		step(0, 4*mib)
		r.free(fast)
		require.NoError(t, r.Trim(r.ctx))
		step(0, 0)
		require.EqualValues(t, 4*mib, r.Stats().PeakL3Allocated)
	})
}

func TestFailedWaitAndFreeReachTheCaller(t *testing.T) {
	onBothXPUs(t, func(t *testing.T, card fake.Config) {
		r := newSimRigOn(t, card, everything, memory.Config{})
		s := r.stream()
		x := r.alloc(s, 4*mib)
		resume := r.pause()
		require.NoError(t, s.Launch(r.rawFill(x, 1), x.Write()))
		r.sim.Inject(fake.Fault{Call: fake.EventWait, Nth: 1, Code: -715})
		require.ErrorContains(t, s.Wait(r.ctx), "xpu_event_wait")
		resume()

		r.free(x)
		r.sim.Inject(fake.Fault{Call: fake.Free, Nth: 1, Code: -707})
		require.ErrorContains(t, r.Trim(r.ctx), "xpu_free")
		require.EqualValues(t, 4*mib, r.Stats().Reserved)

		// With no event to record, Close falls back on the stream's own wait.
		r.sim.Inject(fake.Fault{Call: fake.EventRecord, Code: -707})
		r.sim.Inject(fake.Fault{Call: fake.StreamWait, Nth: 1, Code: -707})
		require.ErrorContains(t, r.Close(), "xpu_wait")
	})
}

func TestL3ElseMainMemory(t *testing.T) {
	prefer := func(r simRig, s *memory.Stream, size int64, inL3 bool) memory.Buffer {
		t.Helper()
		b, err := r.AllocPreferL3(s, size)
		require.NoError(t, err)
		require.Equal(t, inL3, b.Kind() == memory.KindL3)
		return b
	}
	onBothXPUs(t, func(t *testing.T, card fake.Config) {
		r := newSimRigOn(t, card, everything, memory.Config{L3Limit: 12 * mib, AllocTimeout: -1})
		a, b := r.stream(), r.stream()
		r.free(prefer(r, a, 13*mib, false))
		require.ErrorIs(t, errorOf(r.AllocL3(a, 13*mib)), memory.ErrTooLarge)

		resume := r.pauseStream(a)
		x := prefer(r, a, 10*mib, true)
		require.NoError(t, a.Launch(r.rawFill(x, 1), x.Write()))
		r.free(prefer(r, a, 10*mib, false))
		var oom *memory.OOMError
		require.ErrorAs(t, errorOf(r.AllocL3(a, 10*mib)), &oom)
		require.Equal(t, memory.KindL3, oom.Kind)

		r.free(x)
		r.free(prefer(r, b, 10*mib, false)) // it would have had to wait for a
		r.free(prefer(r, a, 10*mib, true))
		y, err := r.AllocL3(b, 10*mib)
		require.NoError(t, err)
		require.NoError(t, b.Launch(r.rawFill(y, 2)))
		resume()
		r.expectFilled(b, y, 2)
		r.free(y)
	})

	r := newSimRig(t, everything, memory.Config{})
	s := r.stream()
	r.free(prefer(r, s, kib, false))
	require.ErrorIs(t, errorOf(r.AllocL3(s, kib)), device.ErrUnsupported)
}

func TestEqualAddressesOnTwoCardsAreNotConfused(t *testing.T) {
	onBothXPUs(t, func(t *testing.T, card fake.Config) {
		near, far := newSimRigOn(t, card, everything, memory.Config{}), newSimRigOn(t, card, everything, memory.Config{})
		s, own := near.stream(), far.stream()
		src, dst := near.filled(s, mib, 1), far.filled(own, mib, 2)
		require.Equal(t, src.Addr(), dst.Addr())
		require.NoError(t, s.Copy(far.slice(dst, 0, kib), near.slice(src, 0, kib)))
		far.expect(own, far.slice(dst, kib-1, 2), []byte{1, 2})
		near.expectFilled(s, src, 1)
		near.free(src, dst)
	})
}

func TestBuffersLargerThanARegion(t *testing.T) {
	onBothXPUs(t, func(t *testing.T, card fake.Config) {
		r := newSimRigOn(t, card, everything, memory.Config{})
		s := r.stream()
		x := r.alloc(s, 9<<30)
		end := r.slice(x, x.Size()-kib, kib)
		require.NoError(t, s.Fill(end, 3))
		r.expectFilled(s, end, 3)
		r.free(x)
	})
}

func TestClosedStreamsMakeRoomForNewOnes(t *testing.T) {
	onBothXPUs(t, func(t *testing.T, card fake.Config) {
		r := newSimRigOn(t, card, everything, memory.Config{})
		x := r.alloc(r.stream(), 1)
		for i := range 600 { // a card has 256
			s := r.stream()
			require.NoError(t, s.Launch(r.rawFill(x, byte(i)), x.Write()))
			require.NoError(t, s.Close())
		}
		r.expectFilled(r.stream(), x, 599%256)
		r.free(x)
	})
}

func TestMemoryOfAnAbandonedCopyIsNeverReused(t *testing.T) {
	r := newSimRigOn(t, fake.Config{Face: fake.XPU4}, everything, memory.Config{Limit: 2 * mib})
	s := r.stream()
	x := r.alloc(s, 2*mib)
	r.sim.Inject(fake.Fault{Call: fake.Copy, Nth: 1, Code: -715}) // a timeout
	require.ErrorIs(t, s.Upload(r.ctx, x, make([]byte, 2*mib)), device.ErrDeviceLost)
	r.free(x)
	require.ErrorIs(t, errorOf(r.Alloc(s, 2*mib)), device.ErrDeviceLost)
	require.ErrorIs(t, r.Close(), device.ErrDeviceLost)
	require.Zero(t, r.calls(fake.Free))
	r.kill()
}

// The backend splits a long copy, so its first piece is queued when the second fails.
func TestMemoryOfAHalfQueuedCopyIsNotReusedEarly(t *testing.T) {
	const size = 258 * mib
	r := newSimRigOn(t, fake.Config{Face: fake.XPU5}, everything, followAtOnce(size))
	s, other := r.stream(), r.stream()
	host, err := r.AllocHost(s, size)
	require.NoError(t, err)
	x := r.alloc(s, size)
	resume := r.pauseStream(s)
	r.sim.Inject(fake.Fault{Call: fake.Copy, Nth: 2})
	require.ErrorContains(t, s.Copy(x, host), "xpu_memcpy_async")
	r.free(x, host)

	// The simulator reports a race unless both of these come after the first piece.
	y := r.alloc(other, size)
	head := r.slice(y, 0, kib)
	require.NoError(t, other.Fill(head, 7))
	next, err := r.AllocHost(other, size)
	require.NoError(t, err)
	require.NotEqual(t, host.Addr(), next.Addr(), "the queued piece still reads it")
	resume()
	r.expectFilled(other, head, 7)
	r.free(y, next)
	require.Zero(t, r.Stats().Allocated)
}

func TestNothingRuinsACaptureOnABorrowedXPUStream(t *testing.T) {
	r := newSimRigOn(t, fake.Config{Face: fake.XPU5}, everything, memory.Config{})
	e, s := r.engine(kib), r.stream()
	x := r.filled(e.Stream, kib, 1)
	require.NoError(t, e.Wait(r.ctx))
	r.free(r.alloc(s, 20*mib))

	end := r.sim.Capture(e.Handle())
	for _, err := range []error{e.Fill(x, 2), e.Launch(noWork), e.Wait(r.ctx), e.Close(), r.Trim(r.ctx)} {
		require.ErrorIs(t, err, memory.ErrCapturing)
	}
	// Both of these go to the driver for memory, and the second waits for an event.
	r.free(r.alloc(e.Stream, 40*mib))
	y := r.filled(s, kib, 3)
	r.expectFilled(s, y, 3)
	require.NoError(t, r.Ping(r.ctx))
	require.Zero(t, r.calls(fake.Free))
	require.True(t, end())

	r.expectFilled(e.Stream, x, 1)
	r.free(x, y)
}
