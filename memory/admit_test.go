//go:build fake

package memory_test

import (
	"context"
	"errors"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/fake"
	"github.com/sluice/sluice/memory"
)

// inBubble runs test on a fake clock, on a card of 100 MiB with each policy.
func inBubble(t *testing.T, config memory.Config, test func(*testing.T, simRig)) {
	for _, m := range []mix{everything, noVirtual} {
		t.Run(m.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { test(t, newSimRig(t, m, config)) })
		})
	}
}

// ticket is an Admit call in a bubble.
type ticket struct {
	cancel  context.CancelFunc
	done    chan struct{}
	request *memory.Scope
	err     error
}

func (r simRig) queue(in interface {
	Admit(context.Context, int64) (*memory.Scope, error)
}, bytes int64,
) *ticket {
	ctx, cancel := context.WithCancel(r.ctx)
	tk := &ticket{cancel: cancel, done: make(chan struct{})}
	go func() {
		defer close(tk.done)
		tk.request, tk.err = in.Admit(ctx, bytes)
	}()
	synctest.Wait()
	return tk
}

// requireAdmitted checks which of the tickets have been, once all is quiet.
func (r simRig) requireAdmitted(tickets []*ticket, want ...int) {
	r.t.Helper()
	time.Sleep(time.Second)
	synctest.Wait()
	var got []int
	for i, tk := range tickets {
		select {
		case <-tk.done:
			if tk.err == nil {
				got = append(got, i)
			}
		default:
		}
	}
	require.Equal(r.t, want, got)
}

func TestScopesShareIdleMemory(t *testing.T) {
	onBothPolicies(t, memory.Config{}, func(t *testing.T, r simRig) {
		s := r.stream()
		a, b := r.scope(r, memory.ScopeConfig{Name: "a", Guarantee: 20 * mib}), r.scope(r, memory.ScopeConfig{Name: "b"})
		for _, in := range [][2]*memory.Scope{{a, a}, {a, b}, {b, a}} {
			r.free(r.filledIn(in[0], s, 60*mib, 1))
			r.free(r.allocIn(in[1], r.stream(), 70*mib))
			require.NoError(t, r.Trim(r.ctx))
		}

		r.free(r.filledIn(b, s, 60*mib, 1))
		request, err := a.Admit(r.ctx, 70*mib)
		require.NoError(t, err)
		r.free(r.allocIn(request, s, 60*mib))
		r.allocIn(request, s, 70*mib)
		r.closeScopes(request)
		r.free(r.allocIn(b, s, 80*mib))
	})
}

func TestFailedLoadsLeaveNothing(t *testing.T) {
	onBothPolicies(t, memory.Config{}, func(t *testing.T, r simRig) {
		baseline := r.sim.Ledger()
		for round := range 100 {
			model, s := r.scope(r, memory.ScopeConfig{Name: "model", Guarantee: 60 * mib}), r.stream()
			var weights memory.Buffer
			var request *memory.Scope
			steps := []func(){
				func() { weights = r.allocIn(model, s, 50*mib) },
				func() { require.NoError(t, s.Upload(r.ctx, r.slice(weights, 0, kib), make([]byte, kib))) },
				func() { require.NoError(t, errorOf(model.AllocHost(s, mib))) },
				func() { request = r.admit(model, 8*mib) },
				func() { require.NoError(t, errorOf(request.AllocGrowable(s, 3*mib, 6*mib))) },
				func() { require.NoError(t, s.Copy(r.allocIn(request, s, kib), r.slice(weights, 0, kib))) },
			}
			for _, step := range steps[:round%(len(steps)+1)] {
				step()
			}
			require.NoError(t, errors.Join(s.Close(), model.Close()))
			require.Zero(t, r.Stats().Allocated)
		}
		require.NoError(t, errors.Join(r.Trim(r.ctx), r.Trim(r.ctx)))
		r.sim.Drain()
		require.NoError(t, r.Trim(r.ctx))
		now := r.sim.Ledger()
		require.Equal(t, []int64{baseline.Bytes, baseline.PinnedBytes}, []int64{now.Bytes, now.PinnedBytes})
		require.Equal(t, []int{baseline.Streams, baseline.Events}, []int{now.Streams, now.Events})
	})
}

func TestRequestsWaitInOrder(t *testing.T) {
	inBubble(t, memory.Config{}, func(t *testing.T, r simRig) {
		s := r.stream()
		var tickets []*ticket
		for range 10 {
			tickets = append(tickets, r.queue(r, 30*mib))
		}
		r.requireAdmitted(tickets, 0, 1, 2)
		st := r.Stats()
		require.Equal(t, []int64{3, 90 * mib, 7, 210 * mib}, []int64{st.Requests, st.Admitted, st.Waiting, st.WaitingBytes})
		require.ErrorIs(t, errorOf(r.Admit(r.ctx, 101*mib)), memory.ErrTooLarge)
		r.closeScopes(r.admit(r, kib)) // which leaves the waiters room

		tickets[3].cancel()
		tickets[5].cancel()
		want := []int{0, 1, 2}
		for i, next := range []int{4, 6, 7, 8, 9} {
			request := tickets[want[i]].request
			require.NoError(t, s.Fill(r.slice(r.allocIn(request, s, 30*mib), 0, 1), 1))
			r.closeScopes(request)
			want = append(want, next)
			r.requireAdmitted(tickets, want...)
		}
		require.ErrorIs(t, tickets[3].err, context.Canceled)
		r.closeScopes(tickets[7].request, tickets[8].request, tickets[9].request)

		// Each gets both of its blocks, since it holds nothing while it waits.
		pair := []*ticket{r.queue(r, 80*mib), r.queue(r, 80*mib)}
		for i, tk := range pair {
			r.requireAdmitted(pair, []int{0, 1}[:i+1]...)
			r.allocIn(tk.request, s, 40*mib)
			r.allocIn(tk.request, s, 40*mib)
			r.closeScopes(tk.request)
		}
		st = r.Stats()
		require.Zero(t, st.Requests+st.Admitted+st.SetAside+st.Waiting+st.WaitingBytes+st.Allocated)
	})
}

func TestLargeRequestIsNotStarved(t *testing.T) {
	inBubble(t, memory.Config{}, func(_ *testing.T, r simRig) {
		a, b := r.scope(r, memory.ScopeConfig{}), r.scope(r, memory.ScopeConfig{})
		tickets := []*ticket{r.queue(a, 30*mib), r.queue(a, 80*mib), r.queue(a, 6*mib), r.queue(b, 6*mib), r.queue(r, 6*mib)}
		r.requireAdmitted(tickets, 0, 2, 3)
		r.requireOOM(errorOf(r.TryAdmit(6*mib)), memory.CauseQueue)
		r.closeScopes(tickets[0].request)
		r.requireAdmitted(tickets, 0, 1, 2, 3)
	})
}

func TestQueuePassesOnlyWhatItDoesNotHarm(t *testing.T) {
	inBubble(t, memory.Config{}, func(t *testing.T, r simRig) {
		capped := r.scope(r, memory.ScopeConfig{Limit: 20 * mib})
		greedy := r.scope(r, memory.ScopeConfig{})
		assured := r.scope(r, memory.ScopeConfig{Guarantee: 30 * mib})
		tickets := []*ticket{
			r.queue(capped, 20*mib), r.queue(capped, 10*mib), // waits for its own scope alone
			r.queue(greedy, 46*mib), r.queue(greedy, 10*mib), // waits for the pool
			r.queue(assured, 10*mib), r.queue(assured, 20*mib), r.queue(assured, mib),
		}
		r.requireAdmitted(tickets, 0, 2, 4, 5)
		require.ErrorIs(t, errorOf(greedy.Admit(r.ctx, 71*mib)), memory.ErrTooLarge)

		r.closeScopes(tickets[5].request)
		r.requireAdmitted(tickets, 0, 2, 4, 5, 6)
		r.closeScopes(capped)
		r.requireAdmitted(tickets, 0, 2, 3, 4, 5, 6)
		require.ErrorIs(t, tickets[1].err, memory.ErrClosed)
	})
}

func TestWaiterSeesEveryKindOfRoom(t *testing.T) {
	inBubble(t, memory.Config{}, func(t *testing.T, r simRig) {
		s, running := r.stream(), r.admit(r, kib)
		model := r.scope(r, memory.ScopeConfig{Limit: 60 * mib})
		free := func(b memory.Buffer) func() { return func() { r.free(b) } }
		for i, occupy := range []func() (leave func()){
			func() func() { return free(r.alloc(s, 60*mib)) },
			func() func() { return free(r.allocIn(model, s, 20*mib)) },
			func() func() { return r.sim.Occupy(60 * mib) },
			func() func() {
				require.NoError(t, running.Resize(60*mib))
				return func() { require.NoError(t, running.Resize(kib)) }
			},
		} {
			t.Log("case", i)
			require.NoError(t, r.Trim(r.ctx))
			leave := occupy()
			tickets := []*ticket{r.queue(model, 50*mib)}
			r.requireAdmitted(tickets)
			leave()
			r.requireAdmitted(tickets, 0)
			r.closeScopes(tickets[0].request)
		}
	})
}

func TestWaiterSeesWorkComplete(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newSimRig(t, noWait, memory.Config{}) // so that a request cannot take the work over
		s, resume := r.stream(), r.pause()
		x := r.alloc(s, 64*mib)
		require.NoError(t, errors.Join(s.Fill(r.slice(x, 0, 1), 1), x.Free()))
		r.requireOOM(errorOf(r.TryAdmit(50*mib)), memory.CausePending)
		tickets := []*ticket{r.queue(r, 50*mib)}
		r.requireAdmitted(tickets)
		resume()
		r.sim.Drain()
		r.requireAdmitted(tickets, 0)
	})
}

func TestAdmitLeavesAStalledDriver(t *testing.T) {
	r := newSimRig(t, everything, memory.Config{})
	entered, release := r.sim.Stall(fake.Create)
	ctx, cancel := context.WithCancel(r.ctx)
	result := inBackground(func() error { return errorOf(r.Admit(ctx, 90*mib)) })
	<-entered
	cancel()
	require.ErrorIs(t, <-result, context.Canceled)
	release()
	request, err := r.Admit(r.ctx, 90*mib)
	require.NoError(t, err)
	r.closeScopes(request)
}

func TestNextRequestFollowsTheLastOnesWork(t *testing.T) {
	onBothPolicies(t, memory.Config{Limit: 12 * mib}, func(t *testing.T, r simRig) {
		a, b, c := r.stream(), r.stream(), r.stream()
		out := r.alloc(a, kib)
		resume := r.pause()
		request := r.admit(r, 8*mib)
		x := r.filledIn(request, a, 8*mib, 1)
		require.NoError(t, b.Copy(out, r.slice(x, 0, kib)))
		r.closeScopes(request)

		request = r.admit(r, 8*mib)
		y := r.filledIn(request, c, 8*mib, 2)
		require.Zero(t, r.calls(fake.EventWait))
		resume()
		r.expectFilled(c, y, 2)
		r.expectFilled(c, out, 1)
		r.closeScopes(request)
		r.free(out)
	})
}

func TestLimitAndGuaranteeHold(t *testing.T) {
	onBothPolicies(t, memory.Config{Limit: 96 * mib}, func(t *testing.T, r simRig) {
		s := r.stream()
		early := r.alloc(s, 4*mib)
		a := r.scope(r, memory.ScopeConfig{Name: "A", Limit: 60 * mib})
		b := r.scope(r, memory.ScopeConfig{Name: "B", Guarantee: 30 * mib})
		r.requireOOM(errorOf(r.NewScope(memory.ScopeConfig{Guarantee: 64 * mib})), memory.CauseGuarantee)
		r.allocIn(a, s, 58*mib)
		err := errorOf(a.Alloc(s, 3*mib))
		require.Equal(t, "A", r.requireOOM(err, memory.CauseQuota).Scope)
		require.ErrorIs(t, err, memory.ErrQuota)
		require.NotErrorIs(t, err, memory.ErrTooLarge)
		require.ErrorContains(t, err, `scope "A"`)

		r.free(early)
		for range 2 { // the second time, what B has freed lies in the stream's cache
			hog := r.hog(s)
			require.EqualValues(t, 8*mib, hog.Stats().Allocated)
			r.requireOOM(errorOf(r.Alloc(s, mib)), memory.CauseGuarantee)
			r.free(r.allocIn(b, s, 30*mib))
			r.closeScopes(hog)
		}
		r.closeScopes(b)
		r.free(r.alloc(s, 30*mib))
		require.LessOrEqual(t, r.sim.Ledger().PeakBytes, int64(96*mib))
		r.closeScopes(a)
	})
}

func TestAnotherTenantAndAFailedQuery(t *testing.T) {
	onBothPolicies(t, memory.Config{}, func(t *testing.T, r simRig) {
		s, request := r.stream(), r.admit(r, 20*mib)
		require.NoError(t, r.Ping(r.ctx))
		require.EqualValues(t, 78*mib, r.Stats().DeviceFree)
		leave := r.sim.Occupy(50 * mib)
		require.EqualValues(t, 50*mib, r.requireOOM(errorOf(r.Alloc(s, 60*mib)), memory.CauseTenant).Foreign)

		r.sim.Inject(fake.Fault{Call: fake.MemInfo, Code: unknownError})
		r.requireOOM(errorOf(r.TryAdmit(60*mib)), memory.CauseTenant)
		require.NoError(t, r.Ping(r.ctx))
		st := r.Stats()
		require.False(t, st.DeviceKnown)
		require.Equal(t, []int64{0, 0, 0, 20 * mib, r.sim.Ledger().Bytes}, []int64{st.DeviceFree, st.Foreign, st.Allocated, st.Admitted, st.Reserved})

		rest := r.sim.Occupy(50 * mib)
		r.allocIn(request, s, 20*mib) // what was admitted is really there
		r.closeScopes(request)
		r.requireOOM(errorOf(r.Admit(r.ctx, 60*mib)), memory.CauseTenant)
		leave()
		rest()
		r.closeScopes(r.admit(r, 60*mib))
	})
}

func TestOutOfMemoryNamesItsCause(t *testing.T) {
	r := newSimRig(t, noWait, memory.Config{AllocTimeout: -1, NoViews: true})
	s, other := r.stream(), r.stream()
	a, b := r.scope(r, memory.ScopeConfig{Name: "a", Limit: 50 * mib}), r.scope(r, memory.ScopeConfig{Name: "b\n"})
	r.admit(b, 6*mib)
	r.free(r.alloc(s, 80*mib))
	var teeth []memory.Buffer
	for _, in := range []allocator{a, r, b, r, a, r, a, r} {
		teeth = append(teeth, r.allocIn(in, s, 10*mib))
	}
	r.allocIn(b, s, 12*mib)
	r.free(teeth[1], teeth[3], teeth[5])
	check := func(err error, cause memory.Cause, largest int64) memory.OOMError {
		t.Helper()
		oom := r.requireOOM(err, cause)
		require.Equal(t, largest, oom.LargestFree)
		require.Equal(t, []memory.Owner{
			{Scope: "a", Allocated: 30 * mib}, {Scope: "b\n", Allocated: 22 * mib, Requests: 1, Admitted: 6 * mib}, {Allocated: 10 * mib},
		}, oom.Owners)
		require.ErrorContains(t, err, `top owners: "a" 31457280, "b\n" 23068672`)
		require.Equal(t, cause == memory.CauseQuota, errors.Is(err, memory.ErrQuota))
		return oom
	}
	check(errorOf(a.Alloc(s, 25*mib)), memory.CauseQuota, 10*mib)
	check(errorOf(r.Alloc(s, 25*mib)), memory.CauseFragmentation, 10*mib)
	check(errorOf(r.Alloc(s, 35*mib)), memory.CauseFull, 10*mib)

	resume := r.pause()
	r.free(r.filled(s, 10*mib, 1), r.filled(s, 10*mib, 1), r.filled(s, 10*mib, 1))
	require.EqualValues(t, 30*mib, check(errorOf(r.Alloc(other, 10*mib)), memory.CausePending, 10*mib).Pending)
	resume()

	r.free(teeth[7])
	r.closeScopes(a, b)
	require.NoError(t, r.Trim(r.ctx))
	r.sim.Occupy(70 * mib)
	err := errorOf(r.Alloc(s, 40*mib))
	r.requireOOM(err, memory.CauseTenant)
	require.ErrorContains(t, err, "73400320 held outside the pool")
}

func TestStatsShowMemoryThatIsNotThePools(t *testing.T) {
	r := newSimRig(t, everything, memory.Config{})
	x := r.alloc(r.stream(), 10*mib)
	addr, err := r.dev.Alloc(24 * mib)
	require.NoError(t, err)
	require.NoError(t, r.Ping(r.ctx))
	st := r.Stats()
	require.True(t, st.DeviceKnown)
	require.Equal(t, []int64{10 * mib, 24 * mib, 66 * mib}, []int64{st.Reserved, st.Foreign, st.DeviceFree})
	require.NoError(t, errors.Join(r.dev.Free(addr, 24*mib), x.Free()))
}

func TestScopesThatArriveTogetherAreAdmittedInOrder(t *testing.T) {
	r := newSimRig(t, everything, memory.Config{})
	entered, release := r.sim.Stall(fake.Create)
	admitted := make(chan *memory.Scope, 3)
	for i, bytes := range []int64{10 * mib, 60 * mib, 61 * mib} {
		scope := r.scope(r, memory.ScopeConfig{})
		go func() {
			request, _ := scope.Admit(r.ctx, bytes)
			admitted <- request
		}()
		<-entered // the later ones are not looked at until both wait
		for r.Stats().Waiting <= int64(i) {
			runtime.Gosched()
		}
	}
	release()
	first, second := <-admitted, <-admitted
	require.EqualValues(t, 70*mib, first.Stats().Limit+second.Stats().Limit)
	r.closeScopes(first, second)
	r.closeScopes(<-admitted)
}
