//go:build fake

package memory_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/fake"
	"github.com/sluice/sluice/memory"
)

func TestFirstFatalErrorIsLatched(t *testing.T) {
	for _, sticky := range []bool{true, false} { // a driver may report a fault only once
		t.Run(fmt.Sprint("sticky=", sticky), func(t *testing.T) {
			r := newSimRig(t, noWait, memory.Config{AllocTimeout: time.Minute})
			s, other := r.stream(), r.stream()
			require.NoError(t, r.Ping(r.ctx))
			resume := r.pause()
			cached, live := r.filled(s, mib, 1), r.alloc(s, mib)
			r.free(cached, r.filled(s, 60*mib, 1))
			waiters := []<-chan error{
				inBackground(func() error { return s.Wait(r.ctx) }),
				inBackground(func() error { return errorOf(r.Alloc(other, 60*mib)) }),
				inBackground(func() error { return errorOf(r.Admit(r.ctx, 99*mib)) }),
			}
			r.untilWaiting(0)
			for r.Stats().Waiting == 0 {
				runtime.Gosched()
			}

			r.sim.Inject(fake.Fault{Call: fake.EventQuery, Nth: 1, Code: 700, Sticky: sticky})
			var first error
			for first == nil {
				first = r.Ping(r.ctx)
			}
			require.ErrorIs(t, first, device.ErrDeviceLost)
			for _, result := range waiters {
				require.ErrorIs(t, <-result, device.ErrDeviceLost)
			}
			if !sticky {
				require.ErrorContains(t, first, "cuEventQuery")
			}
			resume()
			for _, err := range []error{
				r.Ping(r.ctx), r.Trim(r.ctx), s.Fill(live, 1), errorOf(r.Alloc(s, mib)), errorOf(r.AllocHost(s, 1)),
				errorOf(r.TryAdmit(1)), errorOf(r.NewScope(memory.ScopeConfig{})), errorOf(live.Bytes(r.ctx)),
			} {
				require.Same(t, first, err)
			}
			r.free(live)

			// Memory goes back only if the driver vouches for its work.
			if err := r.Close(); sticky {
				require.ErrorIs(t, err, device.ErrDeviceLost)
				require.Positive(t, r.Stats().Reserved)
			} else {
				require.ErrorIs(t, err, first)
				require.Zero(t, r.Stats().Reserved)
			}
		})
	}
}

func TestPingFindsADeadCardThatNobodyUses(t *testing.T) {
	for _, face := range []fake.Face{fake.CUDA, fake.XPU4, fake.XPU5, fake.Plugin} {
		r := newSimRigOn(t, fake.Config{Face: face}, everything, memory.Config{})
		require.NoError(t, r.Ping(r.ctx), face)
		r.kill()
		require.Error(t, r.Ping(r.ctx), face)
		require.NotErrorIs(t, r.Close(), context.DeadlineExceeded)
	}
}

func TestLossIsBlamedOnTheRightCard(t *testing.T) {
	healthy, dying := newSimRig(t, everything, memory.Config{}), newSimRig(t, everything, memory.Config{})
	s, theirs := healthy.stream(), dying.stream()
	x, y := healthy.alloc(s, kib), dying.filled(theirs, kib, 1)
	dying.sim.Inject(fake.Fault{Call: fake.EventRecord, Sticky: true})
	require.ErrorIs(t, s.Copy(x, y), device.ErrDeviceLost)
	require.ErrorIs(t, dying.Ping(dying.ctx), device.ErrDeviceLost)
	require.NoError(t, healthy.Ping(healthy.ctx))
	require.NoError(t, errors.Join(x.Free(), y.Free()))
	require.Error(t, dying.Close())

	// A kernel's launch is often the first to hear of a fault.
	fault := fmt.Errorf("my kernel: %w", device.ErrDeviceLost)
	require.Same(t, fault, s.Launch(func(device.Stream) error { return fault }))
	require.Same(t, fault, healthy.Ping(healthy.ctx))
	require.ErrorIs(t, healthy.Close(), fault)
}

func TestPingHonoursItsContext(t *testing.T) {
	r := newSimRig(t, everything, memory.Config{})
	entered, release := r.sim.Stall(fake.EventCreate)
	defer release()
	for range 20 {
		ctx, cancel := context.WithCancel(r.ctx)
		result := inBackground(func() error { return r.Ping(ctx) })
		<-entered
		cancel()
		require.ErrorIs(t, <-result, context.Canceled)
	}
	require.EqualValues(t, 1, r.calls(fake.EventCreate))
}

func TestStuckStreamIsReportedAndQuarantined(t *testing.T) {
	inBubble(t, memory.Config{StuckTimeout: 10 * time.Second, IdleTimeout: time.Second, AllocTimeout: -1}, func(t *testing.T, r simRig) {
		stuck, err := r.NewStream(memory.StreamConfig{Name: "decode"})
		require.NoError(t, err)
		other := r.stream()
		resume := r.pauseStream(stuck)
		r.free(r.filled(stuck, 60*mib, 1))
		elapse(9 * time.Second)
		require.NoError(t, r.Ping(r.ctx))

		elapse(4 * time.Second)
		require.EqualValues(t, 1, r.Stats().StuckStreams)
		err = r.Ping(r.ctx)
		require.ErrorIs(t, err, memory.ErrStuck)
		require.ErrorContains(t, err, `"decode"`)
		r.requireOOM(errorOf(r.Alloc(other, 60*mib)), memory.CausePending)
		r.requireOOM(errorOf(r.TryAdmit(50*mib)), memory.CausePending)
		r.free(r.filled(other, 10*mib, 2))
		require.GreaterOrEqual(t, r.sim.Ledger().Bytes, int64(60*mib))

		resume()
		r.sim.Drain()
		require.NoError(t, r.Ping(r.ctx))
		r.free(r.alloc(other, 60*mib))
	})
}

func TestWaitsOnAStuckStreamDoNotSpin(t *testing.T) {
	r := newSimRig(t, everything, memory.Config{CloseTimeout: time.Millisecond})
	s := r.stream()
	resume := r.pauseStream(s)
	r.free(r.filled(s, mib, 1))
	r.requireBlocks(s.Wait)
	before := r.calls(fake.AnyCall)
	ctx, cancel := context.WithTimeout(r.ctx, 20*time.Millisecond)
	defer cancel()
	require.ErrorIs(t, s.Wait(ctx), context.DeadlineExceeded)
	require.Less(t, r.calls(fake.AnyCall)-before, int64(10))

	require.ErrorIs(t, r.Close(), context.DeadlineExceeded)
	require.Positive(t, r.sim.Ledger().Bytes)
	resume()
	for r.Close() != nil {
		require.NoError(t, r.ctx.Err())
	}
}

func TestProgressRestartsAStreamsTime(t *testing.T) {
	inBubble(t, memory.Config{StuckTimeout: 10 * time.Second}, func(t *testing.T, r simRig) {
		s := r.stream()
		x, host := r.alloc(s, kib), r.allocHost(s, kib)
		resume := r.pauseStream(s)
		for range 3 { // each has an event behind it
			require.NoError(t, s.Copy(host, x))
		}
		elapse(9 * time.Second)
		r.sim.Step(s.Handle())
		elapse(9 * time.Second)
		require.NoError(t, r.Ping(r.ctx))
		elapse(5 * time.Second)
		require.ErrorIs(t, r.Ping(r.ctx), memory.ErrStuck)
		resume()
		r.free(x, host)
	})
}

func TestACallWithNoContextGivesUpOnAStuckStream(t *testing.T) {
	config := memory.Config{StuckTimeout: 20 * time.Millisecond}
	r := newSimRigOn(t, fake.Config{Face: fake.XPU4}, noWait, config)
	stuck, other := r.stream(), r.stream()
	x := r.alloc(stuck, kib)
	resume := r.pauseStream(stuck)
	require.NoError(t, stuck.Launch(r.rawFill(x, 1), x.Write()))
	own := inBackground(func() error { return stuck.Fill(x, 2) })
	require.ErrorIs(t, other.Launch(noWork, x.Read()), memory.ErrStuck)
	require.ErrorIs(t, other.Fill(x, 3), memory.ErrStuck)
	require.ErrorIs(t, <-own, memory.ErrStuck)
	resume()
	r.free(x)
}
