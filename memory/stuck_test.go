//go:build fake

// These tests are of one stream that stops, and of the others that must go on.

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

// impatient shortens the waits on the host, which these tests sit out.
var impatient = memory.Config{AllocTimeout: 20 * time.Millisecond}

// followAtOnce is for tests of the order behind a paused stream. A pool at its limit
// follows one that shows no progress only if it must not wait.
func followAtOnce(limit int64) memory.Config { return memory.Config{Limit: limit, AllocTimeout: -1} }

// slowDown queues a kernel that takes far longer than the host needs to queue it.
func (r simRig) slowDown(s *memory.Stream) {
	r.t.Helper()
	require.NoError(r.t, s.Launch(func(h device.Stream) error {
		return fake.Kernel(h, func([][]byte) { time.Sleep(2 * time.Millisecond) })
	}))
}

// stopped returns a stream that has worked until a moment ago, and now runs nothing.
func (r simRig) stopped() (s *memory.Stream, resume func()) {
	s = r.stream()
	for range 3 {
		require.NoError(r.t, s.Launch(noWork))
		require.NoError(r.t, s.Wait(r.ctx))
	}
	return s, r.pauseStream(s)
}

// touch queues a write of the first bytes of b.
func (r simRig) touch(s *memory.Stream, b memory.Buffer) memory.Buffer {
	r.t.Helper()
	require.NoError(r.t, s.Fill(r.slice(b, 0, 16), 1))
	return b
}

// requireRuns checks that s is not behind a stream that has stopped.
func (r simRig) requireRuns(s *memory.Stream, b memory.Buffer) {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(r.ctx, 5*time.Second) // only turns a hang into a failure
	defer cancel()
	r.touch(s, b)
	require.NoError(r.t, s.Wait(ctx), "the stream hangs")
}

func TestNobodyIsPutBehindAStoppedStreamWhileThereIsRoom(t *testing.T) {
	const size = 64 * mib
	ways := map[string]func(r simRig, s *memory.Stream) memory.Buffer{
		"buffer":   func(r simRig, s *memory.Stream) memory.Buffer { return r.alloc(s, size) },
		"view":     func(r simRig, s *memory.Stream) memory.Buffer { return r.alloc(s, 2*size) },
		"growable": func(r simRig, s *memory.Stream) memory.Buffer { return r.growable(s, size, size) },
		"request": func(r simRig, s *memory.Stream) memory.Buffer {
			return r.allocIn(r.admit(r, size/2), s, size/2)
		},
		"small request": func(r simRig, s *memory.Stream) memory.Buffer {
			request, err := r.Admit(r.ctx, mib)
			require.NoError(r.t, err)
			return r.allocIn(request, s, mib)
		},
	}
	for name, take := range ways {
		for _, m := range []mix{everything, noVirtual} {
			t.Run(name+"/"+m.name, func(t *testing.T) {
				for _, config := range []memory.Config{impatient, {AllocTimeout: -1}} {
					r := newSimRigOn(t, fake.Config{}, m, config)
					stopped, resume := r.stopped()
					producer, healthy := r.stream(), r.stream()
					for range 8 {
						r.free(r.touch(stopped, r.alloc(producer, size)))
					}
					for _, s := range []*memory.Stream{healthy, producer} {
						b := take(r, s)
						r.requireRuns(s, b)
						r.free(b)
					}
					resume()
				}
			})
		}
	}
}

func TestBystanderDoesNotWaitOnTheHostEither(t *testing.T) {
	for name, alloc := range map[string]func(*rig, *memory.Stream, int64) memory.Buffer{
		"device": (*rig).alloc, "pinned": (*rig).allocHost,
	} {
		t.Run(name, func(t *testing.T) {
			r := newSimRigOn(t, fake.Config{}, everything, memory.Config{})
			stopped, _ := r.stopped()
			producer, bystander, x := r.stream(), r.stream(), r.alloc(stopped, 16)
			for range 3 { // the last takes the backlog past its bound
				b := alloc(r.rig, producer, 100*mib)
				require.NoError(t, stopped.Copy(x, r.slice(b, 0, 16)))
				r.free(b)
			}
			before := r.calls(fake.EventWait)
			r.free(alloc(r.rig, bystander, 100*mib), x)
			require.Equal(t, before, r.calls(fake.EventWait))
		})
	}
}

func TestRequestsRunAheadInBoundedMemory(t *testing.T) {
	r := newSimRigOn(t, fake.Config{}, noVirtual, memory.Config{})
	s := r.stream()
	resume := r.pauseStream(s)
	for i := range 50 {
		request := r.admit(r, 10*mib)
		r.touch(s, r.allocIn(request, s, 10*mib))
		r.closeScopes(request)
		if i%10 == 9 {
			require.True(t, r.sim.Step(s.Handle()))
		}
	}
	require.Less(t, r.Stats().Reserved, int64(400*mib))
	resume()
}

func TestFullPoolFailsRatherThanFollowAStoppedStream(t *testing.T) {
	onBothPolicies(t, impatient, func(t *testing.T, r simRig) {
		stopped, resume := r.stopped()
		healthy := r.stream()
		r.free(r.touch(stopped, r.alloc(stopped, 60*mib)))
		r.requireOOM(errorOf(r.Alloc(healthy, 60*mib)), memory.CausePending)
		small := r.alloc(healthy, kib)
		r.requireRuns(healthy, small)
		r.free(small)

		resume()
		require.NoError(t, stopped.Wait(r.ctx))
		r.free(r.alloc(healthy, 60*mib))
	})
}

func TestAdmitWaitsRatherThanInheritFromAStoppedStream(t *testing.T) {
	inBubble(t, memory.Config{}, func(_ *testing.T, r simRig) {
		stopped, request := r.stream(), r.admit(r, 60*mib)
		resume := r.pauseStream(stopped)
		r.touch(stopped, r.allocIn(request, stopped, 60*mib))
		r.closeScopes(request)
		tickets := []*ticket{r.queue(r, 60*mib)}
		r.requireAdmitted(tickets)
		r.closeScopes(r.admit(r, mib)) // Nor does it hold up those who need other memory.

		resume()
		r.sim.Drain()
		r.requireAdmitted(tickets, 0)
	})
}

func TestCallThatCannotWaitFollowsOnlyUntilTheStreamIsSeenToStall(t *testing.T) {
	inBubble(t, memory.Config{AllocTimeout: -1}, func(_ *testing.T, r simRig) {
		stopped := r.stream()
		r.pauseStream(stopped)
		r.free(r.touch(stopped, r.alloc(stopped, 40*mib)), r.touch(stopped, r.alloc(stopped, 40*mib)))
		first := r.alloc(r.stream(), 40*mib)
		elapse(2 * time.Second)
		r.requireOOM(errorOf(r.Alloc(r.stream(), 40*mib)), memory.CausePending)
		r.free(first)
	})
}

func TestFullPoolFollowsAStreamThatMoves(t *testing.T) {
	for _, m := range []mix{everything, noVirtual} {
		t.Run(m.name, func(t *testing.T) {
			r := newSimRig(t, m, memory.Config{AllocTimeout: time.Minute})
			busy, other := r.stream(), r.stream()
			resume := r.pauseStream(busy)
			x, out := r.alloc(busy, 60*mib), r.allocHost(busy, 16)
			const steps = 60
			for range steps { // each has an event behind it
				require.NoError(t, busy.Copy(out, r.slice(x, 0, 16)))
			}
			r.free(x)
			result := r.allocInBackground(other, 60*mib)
			r.untilWaiting(0)
			require.True(t, r.sim.Step(busy.Handle()))
			require.NoError(t, <-result) // with all the other steps still to run
			require.Positive(t, r.calls(fake.StreamWaitEvent))
			resume()
			r.free(out)
		})
	}
}

func TestRequestOverdrawsRatherThanFollowAStoppedStream(t *testing.T) {
	onBothPolicies(t, impatient, func(t *testing.T, r simRig) {
		stopped, _ := r.stopped()
		healthy, request := r.stream(), r.admit(r, 20*mib)
		r.free(r.touch(stopped, r.allocIn(request, stopped, 20*mib)))
		r.requireRuns(healthy, r.allocIn(request, healthy, 20*mib))
		require.Positive(t, request.Stats().Overdraft)
		r.closeScopes(request)
	})
}

func TestOverdraftForAStoppedStreamIsBounded(t *testing.T) {
	onBothPolicies(t, memory.Config{AllocTimeout: -1}, func(t *testing.T, r simRig) {
		stopped, _ := r.stopped()
		s, request := r.stream(), r.admit(r, 8*mib)
		for range 20 {
			r.free(r.touch(stopped, r.allocIn(request, s, 8*mib)))
		}
		require.LessOrEqual(t, request.Stats().Overdraft, int64(20*mib))
		r.closeScopes(request)
	})
}

func TestStuckStreamRefusesWorkUntilItMoves(t *testing.T) {
	inBubble(t, memory.Config{StuckTimeout: 10 * time.Second}, func(t *testing.T, r simRig) {
		s, other := r.stream(), r.stream()
		request := r.admit(r, 4*mib)
		x, y, kv := r.alloc(s, kib), r.alloc(other, kib), r.growable(s, kib, 8*mib)
		r.free(r.alloc(s, kib), r.allocIn(request, s, kib)) // so that the next ones would be hits
		release, err := s.Lend(y.Read())
		require.NoError(t, err)
		resume := r.pauseStream(s)
		r.touch(s, x)
		elapse(15 * time.Second)
		require.ErrorIs(t, r.Ping(r.ctx), memory.ErrStuck)

		before := r.calls(fake.EventRecord)
		_, lendErr := s.Lend(x.Read())
		for i, err := range []error{
			errorOf(r.Alloc(s, kib)), errorOf(request.Alloc(s, kib)), errorOf(r.AllocHost(s, kib)),
			errorOf(r.AllocGrowable(s, kib, 8*mib)), errorOf(kv.Grow(4 * mib)),
			s.Fill(x, 1), s.Copy(x, y), s.Launch(noWork), s.Upload(r.ctx, x, make([]byte, kib)),
			s.Download(r.ctx, make([]byte, kib), x), lendErr, errorOf(s.Borrow(x.Addr(), kib, nil)),
			other.Copy(y, x), // which would put it behind the stuck one
		} {
			require.ErrorIs(t, err, memory.ErrStuck, "call %d", i)
		}
		require.Equal(t, before, r.calls(fake.EventRecord))
		release()
		r.free(kv, y)
		r.closeScopes(request)
		waited := inBackground(func() error { return s.Wait(r.ctx) })

		resume()
		require.NoError(t, <-waited)
		r.free(r.touch(s, x), r.alloc(s, kib))
	})
}

func TestStuckStreamTakesWorkAgainWithoutAPing(t *testing.T) {
	inBubble(t, memory.Config{StuckTimeout: 10 * time.Second}, func(t *testing.T, r simRig) {
		s, other := r.stream(), r.stream()
		for _, user := range []*memory.Stream{s, other} {
			resume := r.pauseStream(s)
			x := r.filled(s, kib, 1)
			elapse(15 * time.Second)
			require.ErrorIs(t, user.Fill(x, 2), memory.ErrStuck)
			resume()
			r.sim.Drain()
			r.free(r.touch(user, x))
		}
	})
}

func TestClosedRequestsStrandOnlyWhatTheyTouched(t *testing.T) {
	for _, m := range []mix{everything, noVirtual} {
		for _, ending := range []string{"close", "free first", "shrink first"} {
			t.Run(m.name+"/"+ending, func(t *testing.T) {
				r := newSimRigOn(t, fake.Config{Memory: 1024 * mib}, m, impatient)
				stopped, _ := r.stopped()
				var requests []*memory.Scope
				for range 15 {
					requests = append(requests, r.admit(r, 64*mib))
				}
				for _, request := range requests {
					b := r.touch(stopped, r.allocIn(request, stopped, 16))
					if ending != "close" {
						r.free(b)
					}
					if ending == "shrink first" {
						require.NoError(t, request.Resize(mib))
					}
					r.closeScopes(request)
				}
				require.LessOrEqual(t, r.Stats().Pending, int64(15*2*mib))

				healthy := r.stream()
				var all []memory.Buffer
				for range 15 {
					b := r.alloc(healthy, 60*mib)
					r.requireRuns(healthy, b)
					all = append(all, b)
				}
				r.free(all...)
			})
		}
	}
}

func TestClosedRequestKeepsItsStampsOnEveryPartThatItUsed(t *testing.T) {
	for name, use := range map[string]func(simRig, *memory.Scope, *memory.Stream) memory.Buffer{
		"grown": func(r simRig, request *memory.Scope, s *memory.Stream) memory.Buffer {
			b, err := request.AllocGrowable(s, 2*mib, 20*mib)
			require.NoError(r.t, err)
			b, err = b.Grow(16 * mib)
			require.NoError(r.t, err)
			return b
		},
		"view": func(r simRig, request *memory.Scope, s *memory.Stream) memory.Buffer {
			hole := r.allocIn(request, s, 4*mib)
			r.allocIn(request, s, 2*mib)
			r.free(hole)
			return r.allocIn(request, s, 18*mib) // which only the hole and the rest together can hold
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newSimRig(t, everything, memory.Config{})
			stopped, _ := r.stopped()
			request := r.admit(r, 20*mib)
			b := use(r, request, stopped)
			require.NoError(t, stopped.Fill(b, 1))
			require.Zero(t, request.Stats().Overdraft)
			r.closeScopes(request)
			require.GreaterOrEqual(t, r.Stats().Pending, b.Size())
		})
	}
}
