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

// onAGibibyte runs test on a card of that size, in a bubble, where time passes only while all wait.
func onAGibibyte(t *testing.T, test func(*testing.T, simRig)) {
	for _, m := range []mix{everything, noVirtual} {
		t.Run(m.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { test(t, newSimRigOn(t, fake.Config{Memory: gib}, m, memory.Config{})) })
		})
	}
}

func TestAHopelessCallFailsAtOnceAndSeizesNothing(t *testing.T) {
	for name, call := range map[string]func(simRig) error{
		"Alloc":         func(r simRig) error { return errorOf(r.Alloc(r.stream(), 800*mib)) },
		"AllocGrowable": func(r simRig) error { return errorOf(r.AllocGrowable(r.stream(), 800*mib, 900*mib)) },
		"TryAdmit":      func(r simRig) error { return errorOf(r.TryAdmit(800 * mib)) },
		"Admit":         func(r simRig) error { return errorOf(r.Admit(r.ctx, 800*mib)) },
		"Resize":        func(r simRig) error { return r.admit(r, 4*mib).Resize(800 * mib) },
	} {
		for state, idle := range map[string]int64{"empty": 0, "with idle memory": 100 * mib} {
			t.Run(name+"/"+state, func(t *testing.T) {
				onAGibibyte(t, func(t *testing.T, r simRig) {
					r.sim.Occupy(500 * mib)
					if idle > 0 {
						s := r.stream()
						r.free(r.alloc(s, idle))
						require.NoError(t, s.Wait(r.ctx))
					}
					start := time.Now()
					r.requireOOM(call(r), memory.CauseTenant)
					require.Less(t, time.Since(start), 100*time.Millisecond)
					require.LessOrEqual(t, r.sim.Ledger().PeakBytes, idle+8*mib)
				})
			})
		}
	}
}

func TestAHopelessWaiterSeizesNothingAndHoldsUpNobody(t *testing.T) {
	onAGibibyte(t, func(t *testing.T, r simRig) {
		leave := r.sim.Occupy(500 * mib)
		running := r.admit(r, 20*mib)
		peak := r.sim.Ledger().PeakBytes
		tickets := []*ticket{r.queue(r, 800*mib)}
		time.Sleep(20 * time.Second)
		r.requireAdmitted(tickets)
		require.Equal(t, peak, r.sim.Ledger().PeakBytes)

		tickets = append(tickets, r.queue(r, 400*mib))
		r.requireAdmitted(tickets, 1)
		r.closeScopes(tickets[1].request)
		leave()
		time.Sleep(time.Second)
		r.requireAdmitted(tickets, 0, 1)
		r.closeScopes(running)
	})
}

func TestAGuaranteeHoldsBesideAnotherProcess(t *testing.T) {
	for name, crowd := range map[string]func(simRig){
		"a scope": func(r simRig) { r.hog(r.stream()) },
		"the pool": func(r simRig) {
			for s, err := r.stream(), error(nil); err == nil; {
				_, err = r.Alloc(s, 4*mib)
			}
		},
		"requests": func(r simRig) {
			for err := error(nil); err == nil; {
				_, err = r.TryAdmit(14 * mib)
			}
		},
	} {
		for _, when := range []string{"before", "after"} {
			for use, take := range map[string]func(simRig, *memory.Scope) error{
				"buffers": func(r simRig, sc *memory.Scope) (err error) {
					for s, n := r.stream(), 0; n < 8 && err == nil; n++ {
						_, err = sc.Alloc(s, 16*mib)
					}
					return err
				},
				"a request": func(r simRig, sc *memory.Scope) error {
					ctx, cancel := context.WithTimeout(r.ctx, time.Second)
					defer cancel()
					return errorOf(sc.Admit(ctx, 128*mib))
				},
			} {
				t.Run(name+"/it came "+when+"/"+use, func(t *testing.T) {
					onAGibibyte(t, func(t *testing.T, r simRig) {
						if when == "before" {
							r.sim.Occupy(100 * mib)
						}
						sc := r.scope(r, memory.ScopeConfig{Guarantee: 128 * mib})
						if when == "after" {
							r.sim.Occupy(100 * mib)
						}
						crowd(r)
						require.Greater(t, r.Stats().Reserved, int64(750*mib))
						require.NoError(t, take(r, sc))
						_ = r.Close() // It reports the buffers that are left.
					})
				})
			}
		}
	}
}

func TestAGuaranteeThatTheCardCannotGiveIsRefused(t *testing.T) {
	onAGibibyte(t, func(_ *testing.T, r simRig) {
		leave := r.sim.Occupy(500 * mib)
		r.requireOOM(errorOf(r.NewScope(memory.ScopeConfig{Guarantee: 800 * mib})), memory.CauseTenant)
		leave()
		r.closeScopes(r.scope(r, memory.ScopeConfig{Guarantee: 800 * mib}))
	})
}
