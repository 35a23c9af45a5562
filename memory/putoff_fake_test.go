//go:build fake

package memory_test

import (
	"context"
	"errors"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/fake"
	"github.com/sluice/sluice/memory"
)

func (r simRig) releases() (n int64) {
	for _, kind := range []fake.Call{fake.Free, fake.HostFree, fake.Unmap, fake.Release, fake.Unreserve} {
		n += r.calls(kind)
	}
	return n
}

// until spins until done says so.
func (r simRig) until(what string, done func() bool) {
	r.t.Helper()
	for !done() {
		require.NoError(r.t, r.ctx.Err(), what)
		runtime.Gosched()
	}
}

// captureDuring begins a capture on e while the driver is in the next call of a kind,
// and checks that nothing more goes back until the capture ends. start causes that
// call. The function that it returns, if any, is called during the capture.
func (r simRig) captureDuring(e *memory.Stream, kind fake.Call, start func() (meanwhile func())) {
	r.t.Helper()
	entered, release := r.sim.Stall(kind)
	meanwhile := start()
	<-entered
	end := r.sim.Capture(e.Handle())
	before, asked := r.releases(), r.calls(fake.Capture)
	release()
	// Whoever has put something off keeps asking whether the capture has ended.
	r.until("nothing was put off", func() bool { return r.calls(fake.Capture) > asked+30 || r.releases() > before })
	if meanwhile != nil {
		meanwhile()
	}
	late := r.releases() - before
	r.card.audit(r.t, r.Stats(), true)
	require.True(r.t, end())
	require.Zero(r.t, late, "calls that gave something back during the capture")
}

// leaveIdle leaves ten pieces of 8 MiB idle.
func (r simRig) leaveIdle(s *memory.Stream) {
	var all []memory.Buffer
	for range 10 {
		all = append(all, r.alloc(s, 8*mib))
	}
	r.free(all...)
	require.NoError(r.t, s.Wait(r.ctx))
}

func (r simRig) firstRelease() fake.Call {
	if r.Granule() > 0 {
		return fake.Unmap
	}
	return fake.Free
}

// onCapturable runs test with a borrowed stream and one of the pool's own. The Close
// at the end shows any error that was kept for it.
func onCapturable(t *testing.T, config memory.Config, test func(*testing.T, simRig, *memory.Stream, *memory.Stream)) {
	onBothPolicies(t, config, func(t *testing.T, r simRig) {
		handle, err := r.dev.NewStream(0)
		require.NoError(t, err)
		borrowed, err := r.BorrowStream(handle)
		require.NoError(t, err)
		test(t, r, borrowed, r.stream())
		require.NoError(t, errors.Join(borrowed.Close(), r.Close(), r.dev.DestroyStream(handle)))
	})
}

func (r simRig) untilReserved(want int64) {
	r.t.Helper()
	r.until("the rest never went back", func() bool { return r.Stats().Reserved == want })
}

func TestTrimStopsForACaptureAndFinishesByItself(t *testing.T) {
	onCapturable(t, memory.Config{IdleTimeout: -1}, func(t *testing.T, r simRig, e, s *memory.Stream) {
		r.leaveIdle(s)
		r.free(r.allocHost(s, mib))
		r.captureDuring(e, r.firstRelease(), func() func() {
			trimmed := inBackground(func() error { return r.Trim(r.ctx) })
			return func() { require.ErrorIs(t, <-trimmed, memory.ErrCapturing) }
		})
		r.untilReserved(0)
		r.until("pinned memory never went back", func() bool { return r.Stats().HostReserved == 0 })
	})
}

func TestCancelledTrimLeavesNoErrorOfACapture(t *testing.T) {
	onCapturable(t, memory.Config{}, func(t *testing.T, r simRig, e, s *memory.Stream) {
		r.leaveIdle(s)
		r.captureDuring(e, r.firstRelease(), func() func() {
			ctx, cancel := context.WithCancel(r.ctx)
			before := r.releases()
			trimmed := inBackground(func() error { return r.Trim(ctx) })
			r.until("Trim never began", func() bool { return r.releases() > before })
			cancel()
			require.ErrorIs(t, <-trimmed, context.Canceled)
			return nil
		})
		require.NoError(t, r.Trim(r.ctx))
		require.Zero(t, r.Stats().Reserved)
	})
}

func TestEvictionStopsForACapture(t *testing.T) {
	onCapturable(t, memory.Config{NoViews: true, Limit: 96 * mib, AllocTimeout: -1}, func(t *testing.T, r simRig, e, s *memory.Stream) {
		var idle, live []memory.Buffer
		for range 8 {
			idle, live = append(idle, r.alloc(s, 8*mib)), append(live, r.alloc(s, 4*mib))
		}
		r.free(idle...)
		require.NoError(t, s.Wait(r.ctx))
		first := fake.Free
		if r.calls(fake.Malloc) == 0 {
			first = fake.Unmap
		}
		r.captureDuring(e, first, func() func() {
			refused := inBackground(func() error { return errorOf(r.Alloc(s, 60*mib)) })
			return func() { require.ErrorIs(t, <-refused, device.ErrOutOfMemory) }
		})
		r.until("the rest never went back", func() bool { return r.Stats().Reserved <= 36*mib })
		r.free(append(live, r.alloc(s, 60*mib))...)
	})
}

func TestIdleReleaseStopsForACaptureAndKeepsItsFloor(t *testing.T) {
	config := memory.Config{IdleTimeout: 4 * time.Millisecond, IdleFloor: 4 * mib}
	onCapturable(t, config, func(_ *testing.T, r simRig, e, s *memory.Stream) {
		var all []memory.Buffer
		for range 10 {
			all = append(all, r.alloc(s, 8*mib))
		}
		r.captureDuring(e, r.firstRelease(), func() func() {
			r.free(all...)
			return nil
		})
		r.untilReserved(4 * mib)
	})
}

func TestPruningStopsForACapture(t *testing.T) {
	onCapturable(t, memory.Config{IdleTimeout: -1}, func(t *testing.T, r simRig, e, s *memory.Stream) {
		if r.Granule() == 0 {
			return // there are no views
		}
		r.free(r.growable(s, 1, 8*mib), r.growable(s, 1, 8*mib), r.growable(s, 1, 8*mib))
		require.NoError(t, s.Wait(r.ctx))
		var next memory.Buffer
		r.captureDuring(e, fake.Unmap, func() func() {
			next = r.growable(s, 1, 8*mib)
			return nil
		})
		r.until("the views never went", func() bool { return r.sim.Ledger().Reservations == 2 })
		r.free(next)
	})
}

func TestGrowthUndoneDuringACaptureCanBeTriedAgain(t *testing.T) {
	onCapturable(t, memory.Config{}, func(t *testing.T, r simRig, e, s *memory.Stream) {
		if r.Granule() == 0 {
			return // nothing is mapped
		}
		kv := r.growable(s, 1, 32*mib)
		// The first opens the handles at home, and the second in the buffer.
		r.sim.Inject(fake.Fault{Call: fake.SetAccess, Nth: 2, Code: unknownError})
		r.captureDuring(e, fake.Unmap, func() func() {
			failed := inBackground(func() error { return errorOf(kv.Grow(8 * mib)) })
			return func() { require.ErrorContains(t, <-failed, "cuMemSetAccess") }
		})
		kv = r.grow(kv, 8*mib)

		r.sim.Inject(fake.Fault{Call: fake.SetAccess, Nth: 2, Code: unknownError})
		end := r.sim.Capture(e.Handle())
		require.ErrorContains(t, errorOf(kv.Grow(16*mib)), "cuMemSetAccess")
		require.ErrorIs(t, errorOf(kv.Grow(16*mib)), memory.ErrCapturing)
		require.True(t, end())
		kv = r.grow(kv, 16*mib)
		require.NoError(t, s.Fill(kv, 1))
		r.expectFilled(s, kv, 1)
		r.free(kv)
	})
}

func TestMakingRoomStopsForACapture(t *testing.T) {
	onCapturable(t, memory.Config{IdleTimeout: -1}, func(t *testing.T, r simRig, e, s *memory.Stream) {
		if r.Granule() == 0 {
			return // one segment is one call
		}
		r.leaveIdle(s)
		r.sim.Inject(fake.Fault{Call: fake.StreamCreate, Nth: 1, Code: 2})
		var made <-chan error
		r.captureDuring(e, fake.Unmap, func() func() {
			made = inBackground(func() error { _, err := r.NewStream(memory.StreamConfig{}); return err })
			return nil
		})
		require.NoError(t, <-made)
	})
}

func TestCloseStopsForACapture(t *testing.T) {
	onCapturable(t, memory.Config{CloseTimeout: time.Minute}, func(t *testing.T, r simRig, e, s *memory.Stream) {
		r.leaveIdle(s)
		var closed <-chan error
		r.captureDuring(e, r.firstRelease(), func() func() {
			closed = inBackground(r.Close)
			return nil
		})
		require.NoError(t, <-closed)
		require.Zero(t, r.Stats().Reserved)
	})
}

func TestCloseOutlastsACaptureThatBeginsJustAfterItLooked(t *testing.T) {
	sim := fake.New(t, fake.Config{})
	var armed atomic.Bool
	var end func() bool
	r := simRig{newRig(t, simCard(sim), mix{"overtaken", func(c *device.Capabilities) {
		capturing := c.Capturing
		c.Capturing = func(h device.Stream) (bool, error) {
			if armed.CompareAndSwap(true, false) {
				defer func() { end = sim.Capture(h) }()
			}
			return capturing(h)
		}
	}}, memory.Config{CloseTimeout: time.Millisecond}), sim}
	e := r.engine(kib)
	r.leaveIdle(e.Stream)

	before := r.releases()
	armed.Store(true)
	err := r.Close()
	require.ErrorIs(t, err, context.DeadlineExceeded)
	require.ErrorIs(t, err, memory.ErrCapturing)
	require.Equal(t, before, r.releases())
	require.True(t, end())
	r.until("Close never finished", func() bool { return r.Close() == nil })
	require.Zero(t, r.Stats().Reserved)
}
