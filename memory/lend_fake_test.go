//go:build fake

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

// The simulator fails these tests for any two accesses that are not ordered.
func TestLendOrdersTheConsumer(t *testing.T) {
	onBothPolicies(t, memory.Config{}, func(t *testing.T, r simRig) {
		s, reader, e := r.stream(), r.stream(), r.engine(kib)
		x, y := r.filled(s, kib, 1), r.alloc(reader, kib)
		consumerReads := func() {
			require.NoError(t, e.Launch(func(h device.Stream) error { return fake.Kernel(h, nil, fake.Read(x.Addr(), kib)) }))
		}

		release := r.lend(e.Stream, x.Read())
		consumerReads()
		release()
		resume := r.pauseStream(e.Stream)
		r.expectFilled(reader, x, 1) // readers need no order
		resume()
		require.NoError(t, s.Fill(x, 2))

		require.NoError(t, reader.Copy(y, x))
		release = r.lend(e.Stream, x.Write())
		require.NoError(t, r.rawFill(x, 3)(e.Handle()))
		calls := len(r.sim.Log())
		release()
		require.Len(t, r.sim.Log(), calls, "release calls no driver")
		r.expectFilled(reader, x, 3)

		release = r.lend(e.Stream, x.Read())
		r.free(x)
		consumerReads()
		release()
		r.free(r.filled(s, kib, 4), y)
		require.NoError(t, r.Trim(r.ctx))
	})
}

func TestFailedLendHoldsNothing(t *testing.T) {
	r := newSimRig(t, everything, memory.Config{})
	x, consumer := r.filled(r.stream(), mib, 1), r.stream()
	r.sim.Inject(fake.Fault{Call: fake.EventRecord, Nth: 1, Code: unknownError})
	_, err := consumer.Lend(x.Write())
	require.ErrorContains(t, err, "cuEventRecord")
	r.free(x)
	require.NoError(t, r.Trim(r.ctx))
	require.Zero(t, r.Stats().Reserved)
}

func TestAllocWaitsOnlyForALendThatWouldHelp(t *testing.T) {
	inBubble(t, memory.Config{AllocTimeout: time.Second, IdleTimeout: time.Second}, func(t *testing.T, r simRig) {
		s := r.stream()
		refused := func(size int64, cause memory.Cause, after time.Duration) memory.OOMError {
			t.Helper()
			start := time.Now()
			oom := r.requireOOM(errorOf(r.Alloc(s, size)), cause)
			require.Equal(t, after, time.Since(start).Truncate(time.Second))
			return oom
		}
		live, x := r.alloc(s, 40*mib), r.alloc(s, 30*mib)
		release := r.lend(s, x.Write())
		r.free(x)
		elapse(time.Minute)
		require.EqualValues(t, 30*mib, r.Stats().Pending)
		require.EqualValues(t, 70*mib, r.Stats().Reserved)

		refused(80*mib, memory.CauseFull, 0)
		require.EqualValues(t, 30*mib, refused(50*mib, memory.CausePending, time.Second).Pending)
		vacate := r.sim.Occupy(2 * mib) // as the driver itself does
		refused(50*mib, memory.CausePending, time.Second)
		vacate()
		time.AfterFunc(time.Second/2, release)
		r.free(r.alloc(s, 50*mib), live)
		require.NoError(t, r.Trim(r.ctx))

		x = r.alloc(s, 1000)
		r.lend(s, x.Write())
		r.free(x)
		refused(100*mib, memory.CausePending, time.Second)
	})
}

func TestLendKeepsOnlyItsPartOfARequest(t *testing.T) {
	inBubble(t, memory.Config{}, func(t *testing.T, r simRig) {
		s, request := r.stream(), r.admit(r, 80*mib)
		x, y := r.filledIn(request, s, 10*mib, 1), r.filledIn(request, s, 10*mib, 2)
		releaseX, releaseY := r.lend(s, x.Write()), r.lend(s, y.Write())
		r.closeScopes(request)
		st := r.Stats()
		require.Equal(t, []int64{0, 0, 20 * mib}, []int64{st.Allocated, st.Requests, st.SetAside})
		require.GreaterOrEqual(t, st.Pending, int64(20*mib))
		next := r.admit(r, 50*mib)
		r.filledIn(next, s, 50*mib, 3)
		r.closeScopes(next)
		require.NoError(t, s.Wait(r.ctx))

		r.requireOOM(errorOf(r.TryAdmit(90*mib)), memory.CausePending)
		waiting := []*ticket{r.queue(r, 95*mib)}
		releaseY()
		require.EqualValues(t, 10*mib, r.Stats().SetAside)
		elapse(time.Minute)
		r.requireAdmitted(waiting)
		releaseX()
		<-waiting[0].done
		require.NoError(t, waiting[0].err)
		r.closeScopes(waiting[0].request)
	})
}

func TestRequestOverdrawsRatherThanWaitForALend(t *testing.T) {
	inBubble(t, memory.Config{}, func(t *testing.T, r simRig) {
		s, request := r.stream(), r.admit(r, 20*mib)
		below, x := r.allocIn(request, s, 9*mib), r.allocIn(request, s, 3*mib)
		r.lend(s, x.Write())
		r.free(below, x)
		start := time.Now()
		r.allocIn(request, s, 17*mib)
		require.Less(t, time.Since(start), time.Second)
		r.closeScopes(request)
	})
}

func TestCloseWaitsForLends(t *testing.T) {
	for _, kind := range []string{"device", "pinned", "request", "borrowed"} {
		t.Run(kind, func(t *testing.T) {
			inBubble(t, memory.Config{}, func(t *testing.T, r simRig) {
				s, e := r.stream(), r.engine(kib)
				x := map[string]func() memory.Buffer{
					"device":   func() memory.Buffer { return r.alloc(s, kib) },
					"pinned":   func() memory.Buffer { return r.allocHost(s, kib) },
					"request":  func() memory.Buffer { return r.allocIn(r.admit(r, 8*mib), s, kib) },
					"borrowed": func() memory.Buffer { return r.borrow(e, kib) },
				}[kind]()
				release := r.lend(e.Stream, x.Write())
				r.free(x)
				err := r.Close()
				require.ErrorIs(t, err, context.DeadlineExceeded)
				require.ErrorContains(t, err, "1 lent buffer")
				if kind == "pinned" {
					require.NotZero(t, r.sim.Ledger().PinnedBytes)
				} else {
					require.NoError(t, r.dev.Upload(x.Addr(), []byte{1}))
				}
				require.Zero(t, e.releases.Load())

				release()
				require.NoError(t, r.Close())
				requireEmpty(t, r.Stats())
				require.Equal(t, kind == "borrowed", e.releases.Load() == 1)
			})
		})
	}
}
