//go:build fake && cgo

package fake_test

import (
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/fake"
)

// order has three streams race to write their names into eight bytes, and
// returns who came last at each.
func order(t *testing.T, seed uint64) string {
	r := newRig(t, fake.Config{Seed: seed, Manual: true})
	h := r.pinned(16)
	marks := r.alloc(3)
	r.ok(r.dev.Upload(marks, []byte("abc")))
	for i := range int64(3) {
		s := r.stream()
		for j := range 8 {
			r.ok(r.caps.Async.Download(s, h[j:j+1], at(marks, i)))
		}
	}
	r.Drain()
	require.NotEmpty(t, r.Violations())
	return string(h[:8])
}

func TestSeedDecidesTheOrder(t *testing.T) {
	winners := map[string]bool{}
	for seed := range uint64(40) {
		got := order(t, seed)
		require.Equal(t, got, order(t, seed))
		winners[got] = true
	}
	require.Greater(t, len(winners), 6)
}

func TestWaitsAreHostile(t *testing.T) {
	var leftBehind, overtook, inOrder int
	for seed := range uint64(40) {
		s := newScene(t, fake.Config{Seed: seed})
		s.fill(s.a, s.x, 1, 1)
		s.fill(s.b, s.x, 2, 1)
		s.wait(s.a)
		if s.Ledger().Pending > 0 {
			leftBehind++
		}
		s.wait(s.b)
		require.Equal(t, []fake.Kind{fake.Race}, s.kinds())
		if s.download(s.x, 1)[0] == 1 {
			overtook++
		} else {
			inOrder++
		}
	}
	require.Positive(t, leftBehind, "a wait need not run another stream's work")
	require.Positive(t, overtook, "later work can run first")
	require.Positive(t, inOrder)
}

func TestOrderedWorkRunsInOrder(t *testing.T) {
	for seed := range uint64(20) {
		r := newRig(t, fake.Config{Seed: seed})
		streams := []device.Stream{r.stream(), r.stream(), r.stream()}
		var got, want []int
		for i := range 30 {
			r.follow(streams[i%3], streams[(i+2)%3])
			r.kernel(streams[i%3], func([][]byte) { got = append(got, i) })
			want = append(want, i)
		}
		r.wait(streams[2])
		require.Equal(t, want, got)
	}
}

func TestPollingGetsThereButNotAlwaysAtOnce(t *testing.T) {
	s := newScene(t, fake.Config{})
	misses := 0
	for range 100 {
		s.fill(s.a, s.x, 1, 8)
		for e := s.record(s.a); !s.done(e); {
			misses++
		}
	}
	require.Greater(t, misses, 20)
	require.Less(t, misses, 400)
}

func TestWorkThatNoOneWaitsForRunsInTheEnd(t *testing.T) {
	s := newScene(t, fake.Config{})
	ran := make(chan int)
	s.kernel(s.a, func([][]byte) { ran <- 1 })
	s.follow(s.b, s.a)
	s.kernel(s.b, func([][]byte) { ran <- 2 })
	require.Equal(t, []int{1, 2}, []int{<-ran, <-ran})
}

func TestBlockedKernelHoldsOnlyItsStream(t *testing.T) {
	for seed := range uint64(8) {
		s := newScene(t, fake.Config{Seed: seed})
		inside, leave := make(chan struct{}), make(chan struct{})
		s.kernel(s.a, func([][]byte) { close(inside); <-leave })
		e := s.record(s.a)
		waiter := background(func() error { return s.dev.WaitEvent(e) })
		<-inside
		for range 20 {
			require.False(t, s.done(e))
		}
		require.False(t, s.Step(s.a))
		s.fill(s.b, s.x, 7, 8)
		s.wait(s.b)
		require.Equal(t, repeat(7, 8), s.download(s.x, 8))
		s.ok(s.dev.DestroyStream(s.a))
		require.Empty(t, waiter)
		close(leave)
		s.ok(<-waiter)
	}
}

func TestKernelsOnTwoStreamsCanMeet(t *testing.T) {
	s := newScene(t, fake.Config{})
	meet, got := make(chan int), 0
	s.kernel(s.a, func([][]byte) { got = <-meet })
	s.kernel(s.b, func([][]byte) { meet <- 7 })
	s.wait(s.a)
	require.Equal(t, 7, got)
}

func TestKernelThatExitsItsGoroutineEnds(t *testing.T) {
	s := newScene(t, fake.Config{})
	s.kernel(s.a, func([][]byte) { runtime.Goexit() })
	s.wait(s.a)
	require.Zero(t, s.Ledger().Pending)
}

func TestPause(t *testing.T) {
	s := newScene(t, fake.Config{})
	outer, inner := s.Pause(), s.Pause()
	e := s.record(s.a)
	waiter := background(func() error { return s.dev.WaitEvent(e) })
	s.awaitCalls(fake.EventWait, 1)
	inner()
	inner()
	s.Drain()
	require.False(t, s.done(e))

	s.ok(s.dev.Upload(s.x, []byte("go on")))
	require.Equal(t, "go on", string(s.download(s.x, 5)))
	require.Empty(t, waiter)
	outer()
	s.ok(<-waiter)
}

func TestPauseStreamStaysWithTheStream(t *testing.T) {
	s := newScene(t, fake.Config{})
	resume := s.PauseStream(s.a)
	old := s.record(s.a)
	s.follow(s.b, s.a)
	behind := s.record(s.b)
	s.ok(s.dev.DestroyStream(s.a))
	require.Equal(t, s.a, s.stream())
	recycled := s.record(s.a)
	s.Drain()
	require.Equal(t, []bool{false, false, true}, []bool{s.done(old), s.done(behind), s.done(recycled)})
	resume()
	s.ok(s.dev.WaitEvent(behind))
	require.True(t, s.done(old))
}

func TestManualWorkRunsOnlyWhenStepped(t *testing.T) {
	s := newScene(t, fake.Config{Manual: true})
	var ran string
	mark := func(name string) func([][]byte) { return func([][]byte) { ran += name } }
	s.kernel(s.a, mark("a"))
	e := s.record(s.a)
	s.kernel(s.a, mark("A"))
	s.ok(s.caps.StreamWaitEvent(s.b, e))
	s.kernel(s.b, mark("b"))
	waiter := background(func() error { return s.dev.WaitStream(s.a) })
	s.awaitCalls(fake.StreamWait, 1)

	require.False(t, s.Step(s.b), "it waits for a")
	require.False(t, s.done(e))
	s.PauseStream(s.a)
	require.True(t, s.Step(s.a))
	require.True(t, s.done(e))
	s.ok(s.dev.DestroyStream(s.b))
	require.True(t, s.Step(s.b))
	require.Equal(t, "ab", ran)
	require.Empty(t, waiter)
	require.True(t, s.Step(s.a))
	s.ok(<-waiter)
	require.Equal(t, "abA", ran)
	require.False(t, s.Step(s.a))
}

func TestBlockingFreeWaitsForTheDevice(t *testing.T) {
	s := newScene(t, fake.Config{BlockingFree: true})
	resume := s.PauseStream(s.a)
	s.write(s.a, s.x, 8)
	s.ok(s.dev.DestroyStream(s.a))
	freed := background(func() error { return s.dev.Free(s.x, 4096) })
	s.awaitCalls(fake.Free, 1)
	require.EqualValues(t, 4096, s.Ledger().Bytes)
	resume()
	s.ok(<-freed)
	require.Zero(t, s.Ledger().Bytes)
}
