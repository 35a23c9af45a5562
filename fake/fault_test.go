//go:build fake && cgo

package fake_test

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/fake"
)

// failures makes n allocations and returns which of them failed, from 1.
func (r *rig) failures(n int) []int {
	var failed []int
	for i := 1; i <= n; i++ {
		if _, err := r.dev.Alloc(1); err != nil {
			require.ErrorIs(r.t, err, device.ErrOutOfMemory)
			failed = append(failed, i)
		}
	}
	return failed
}

func TestFaultStrikesTheNthOrEveryCall(t *testing.T) {
	r := newRig(t, fake.Config{})
	r.alloc(1)
	r.Inject(fake.Fault{Call: fake.Malloc, Nth: 2})
	r.Inject(fake.Fault{Call: fake.Malloc, Nth: 4})
	s := r.stream()
	require.Equal(t, []int{2, 4}, r.failures(6))
	require.EqualValues(t, 5, r.Ledger().Bytes)

	remove := r.Inject(fake.Fault{Call: fake.Malloc})
	require.Equal(t, []int{1, 2}, r.failures(2))
	remove()
	require.Empty(t, r.failures(2))

	r.Inject(fake.Fault{Call: fake.AnyCall, Nth: 2})
	r.wait(s)
	require.Equal(t, 999, codeOf(t, r.dev.DestroyStream(s)))
	r.Inject(fake.Fault{Call: fake.StreamWait, Nth: 1, Code: 700})
	require.Equal(t, 700, codeOf(t, r.dev.WaitStream(s)))
	r.ok(r.dev.DestroyStream(s))
}

func TestChanceFollowsTheSeed(t *testing.T) {
	failures := func(seed uint64) []int {
		r := newRig(t, fake.Config{Seed: seed})
		r.Inject(fake.Fault{Call: fake.Malloc, Chance: 0.25})
		return r.failures(1000)
	}
	require.InDelta(t, 250, len(failures(1)), 50)
	require.Equal(t, failures(1), failures(1))
	require.NotEqual(t, failures(1), failures(2))
}

func TestFailedRecordLeavesTheEventDone(t *testing.T) {
	s := newScene(t, fake.Config{Manual: true})
	s.write(s.a, s.x, 8)
	e, err := s.dev.NewEvent()
	s.ok(err)
	s.Inject(fake.Fault{Call: fake.EventRecord})
	require.Error(t, s.dev.RecordEvent(e, s.a))
	require.True(t, s.done(e))
}

func TestStickyFaultKillsTheDevice(t *testing.T) {
	s, far := newScene(t, fake.Config{}), newScene(t, fake.Config{})
	resume := s.Pause()
	s.kernel(s.a, func([][]byte) { t.Error("dropped work ran") })
	waiter := background(func() error { return s.dev.WaitStream(s.a) })
	s.awaitCalls(fake.StreamWait, 1)

	remove := s.Inject(fake.Fault{Call: fake.Fill, Sticky: true})
	require.Equal(t, 700, codeOf(t, s.caps.Fill(s.b, s.x, 0, 8)))
	remove()
	resume()
	require.ErrorIs(t, <-waiter, device.ErrDeviceLost)
	require.ErrorIs(t, s.dev.Free(s.x, 4096), device.ErrDeviceLost)
	require.ErrorIs(t, s.launch(s.a, nil), device.ErrDeviceLost)
	far.ok(far.dev.Free(far.x, 4096))
	s.ok(s.dev.Close())
	require.Empty(t, s.owner.end(), "what could not be freed is no leak")
}

func TestStickyFaultUnderARunningKernel(t *testing.T) {
	s := newScene(t, fake.Config{})
	inside, leave := make(chan struct{}), make(chan struct{})
	s.kernel(s.a, func(mem [][]byte) { close(inside); <-leave; clear(mem[0]) }, fake.Write(s.x, 4096))
	s.fill(s.a, s.x, 1, 8)
	waiter := background(func() error { return s.dev.WaitStream(s.a) })
	<-inside
	s.Inject(fake.Fault{Call: fake.MemInfo, Sticky: true, Code: 719})
	_, _, err := s.caps.MemoryInfo()
	require.Equal(t, 719, codeOf(t, err))
	require.Equal(t, 719, codeOf(t, <-waiter))
	s.ok(s.dev.Close()) // the kernel's memory must outlive this
	close(leave)
	s.Drain()
	require.Zero(t, s.Ledger().Pending)
}

func TestDelaySlowsACallWithoutFailingIt(t *testing.T) {
	r := newRig(t, fake.Config{})
	r.Inject(fake.Fault{Call: fake.Malloc, Nth: 1, Delay: 20 * time.Millisecond})
	start := time.Now()
	r.alloc(1)
	require.GreaterOrEqual(t, time.Since(start), 20*time.Millisecond)

	remove := r.Inject(fake.Fault{Call: fake.Malloc, Delay: math.MaxInt64, Code: 2})
	slow := background(func() error { _, err := r.dev.Alloc(1); return err })
	r.awaitCalls(fake.Malloc, 2)
	r.stream()
	require.Empty(t, slow)
	remove()
	require.ErrorIs(t, <-slow, device.ErrOutOfMemory)
}

func TestStallHoldsOnlyItsKind(t *testing.T) {
	s := newScene(t, fake.Config{})
	entered, release := s.Stall(fake.Free)
	s.alloc(1)
	select {
	case <-entered:
		t.Fatal("no free has been made")
	default:
	}
	freed := background(func() error { return s.dev.Free(s.x, 4096) })
	<-entered
	s.alloc(1)
	require.EqualValues(t, 4098, s.Ledger().Bytes)
	release()
	release()
	s.ok(<-freed)
	require.EqualValues(t, 2, s.Ledger().Bytes)
}

func TestStallReportsEntryEvenAfterItsRelease(t *testing.T) {
	s := newScene(t, fake.Config{})
	for i := range int64(50) {
		entered, release := s.Stall(fake.StreamWait)
		waiter := background(func() error { return s.dev.WaitStream(s.a) })
		s.awaitCalls(fake.StreamWait, i+1)
		release()
		<-entered
		s.ok(<-waiter)
	}
}

func TestSecondTenant(t *testing.T) {
	r := newRig(t, fake.Config{Memory: 100 * mib})
	leave := r.Occupy(50 * mib)
	r.alloc(10 * mib)
	free, total, err := r.caps.MemoryInfo()
	r.ok(err)
	require.Equal(t, []int64{40 * mib, 100 * mib, 10 * mib}, []int64{free, total, r.Ledger().Bytes})
	_, err = r.dev.Alloc(40*mib + 1)
	require.ErrorIs(t, err, device.ErrOutOfMemory)
	_, err = r.vm.Create(42 * mib)
	require.ErrorIs(t, err, device.ErrOutOfMemory)
	leave()
	leave()
	r.alloc(90 * mib)
	require.Equal(t, []int{1}, r.failures(1))
}
