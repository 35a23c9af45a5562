//go:build fake

package memory_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/fake"
	"github.com/sluice/sluice/memory"
)

func TestAWaiterThatCannotFitBesideWeightsHoldsUpNobody(t *testing.T) {
	for name, holder := range map[string]func(simRig) allocator{
		"in the pool": func(r simRig) allocator { return r },
		"in a scope":  func(r simRig) allocator { return r.scope(r, memory.ScopeConfig{}) },
		"held outside, below a resident scope": func(r simRig) allocator {
			return r.scope(r.scope(r, memory.ScopeConfig{Resident: true}), memory.ScopeConfig{HeldOutside: true})
		},
	} {
		t.Run(name, func(t *testing.T) {
			onAGibibyte(t, func(t *testing.T, r simRig) {
				s := r.stream()
				weights := r.allocIn(holder(r), s, 600*mib)
				tickets := []*ticket{r.queue(r, 500*mib), r.queue(r, kib), r.queue(r, 400*mib)}
				r.requireAdmitted(tickets, 1, 2)
				r.closeScopes(r.admit(r, kib), tickets[1].request, tickets[2].request)
				r.free(weights)
				require.NoError(t, s.Wait(r.ctx))
				r.requireAdmitted(tickets, 0, 1, 2)
			})
		})
	}
}

func TestASmallRequestPassesAWaiterThatWillStillFit(t *testing.T) {
	inBubble(t, memory.Config{}, func(_ *testing.T, r simRig) {
		first, second := r.scope(r, memory.ScopeConfig{}), r.scope(r, memory.ScopeConfig{})
		running := r.admit(first, 40*mib)
		tickets := []*ticket{r.queue(first, 70*mib), r.queue(second, 4*mib)}
		r.requireAdmitted(tickets, 1)
		r.closeScopes(r.admit(second, 4*mib))
		r.requireOOM(errorOf(second.TryAdmit(30*mib)), memory.CauseQueue)
		r.closeScopes(running)
		r.requireAdmitted(tickets, 0, 1)
	})
}

func TestRequestsThatWaitForEachOtherGoOnAfterAllocTimeout(t *testing.T) {
	inBubble(t, memory.Config{}, func(_ *testing.T, r simRig) {
		running := r.admit(r, 40*mib)
		tickets := []*ticket{r.queue(r, 70*mib), r.queue(r, 40*mib)}
		r.requireAdmitted(tickets)
		time.Sleep(5 * time.Second)
		r.requireAdmitted(tickets, 1)
		r.closeScopes(running, tickets[1].request)
		r.requireAdmitted(tickets, 0, 1)
	})
}

func TestAWaiterAtItsOwnLimitGetsItsRoomWhileAnotherScopeIsBusy(t *testing.T) {
	for name, occupy := range map[string]func(simRig, *memory.Scope) func() error{
		"from a request": func(r simRig, sc *memory.Scope) func() error { return r.admit(sc, 16*mib).Close },
		"from a buffer":  func(r simRig, sc *memory.Scope) func() error { return r.allocIn(sc, r.stream(), 16*mib).Free },
	} {
		t.Run(name, func(t *testing.T) {
			onAGibibyte(t, func(t *testing.T, r simRig) {
				quiet, busy := r.scope(r, memory.ScopeConfig{Limit: 16 * mib}), r.scope(r, memory.ScopeConfig{Limit: 200 * mib})
				vacate := occupy(r, quiet)
				tk := r.queue(quiet, 16*mib)
				ctx, stop := context.WithCancel(r.ctx)
				defer stop()
				for client := range int64(100) {
					go func() {
						for {
							request, err := busy.Admit(ctx, (2+client%7)*mib)
							if err != nil {
								return
							}
							time.Sleep(time.Duration(5+client%5) * time.Millisecond)
							if request.Close() != nil || ctx.Err() != nil {
								return
							}
						}
					}()
				}
				time.Sleep(50 * time.Millisecond)
				require.Positive(t, busy.Stats().Waiting)
				require.NoError(t, vacate())
				start := time.Now()
				<-tk.done
				require.NoError(t, tk.err)
				require.Less(t, time.Since(start), 20*time.Millisecond)
				stop()
				time.Sleep(time.Second)
			})
		})
	}
}

// Work that grew with a crowd would show in what a request allocates, or in its driver calls.
func TestARequestCostsTheSameInACrowd(t *testing.T) {
	for name, join := range map[string]func(simRig){
		"of scopes that wait at their own limits": func(r simRig) {
			sc := r.scope(r, memory.ScopeConfig{Limit: kib})
			r.admit(sc, kib)
			r.queue(sc, kib)
		},
		"of running requests": func(r simRig) { r.admit(r, kib) },
		"of streams":          func(r simRig) { r.free(r.alloc(r.stream(), kib)) },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newSimRigOn(t, fake.Config{}, everything, memory.Config{NoClearing: true})
				s := r.stream()
				cost := func(joiners int) (allocs float64, calls int64) {
					for range joiners {
						join(r)
					}
					serve := func() {
						request, err := r.Admit(r.ctx, 8*mib)
						require.NoError(t, err)
						r.allocIn(request, s, mib)
						r.closeScopes(request)
						require.NoError(t, s.Wait(r.ctx))
					}
					serve()
					before := r.calls(fake.AnyCall)
					return testing.AllocsPerRun(20, serve), r.calls(fake.AnyCall) - before
				}
				fewAllocs, fewCalls := cost(10)
				allocs, calls := cost(1000)
				require.LessOrEqual(t, allocs, 1.5*fewAllocs)
				require.LessOrEqual(t, calls, 2*fewCalls)
			})
		})
	}
}
