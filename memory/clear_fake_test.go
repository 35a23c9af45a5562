//go:build fake

package memory_test

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/fake"
	"github.com/sluice/sluice/memory"
)

var (
	// clearInOrder are the cards that can queue a fill, or the copies that stand for one.
	clearInOrder = map[string]fake.Config{
		"cuda": {}, "xre 5": {Face: fake.XPU5}, "plugin": {Face: fake.Plugin},
	}
	clearOnHost = map[string]fake.Config{
		"xre 4":                     {Face: fake.XPU4},
		"plugin without async copy": {Face: fake.Plugin, NoAsyncCopy: true},
		"minimal plugin":            {Face: fake.Plugin, Minimal: true},
	}
)

func onCards(t *testing.T, cards map[string]fake.Config, config memory.Config, test func(*testing.T, simRig)) {
	for name, card := range cards {
		t.Run(name, func(t *testing.T) { test(t, newSimRigOn(t, card, everything, config)) })
	}
}

// writes counts the driver calls that can have cleared memory.
func (r simRig) writes() int64 { return r.calls(fake.Fill) + r.calls(fake.Copy) + r.calls(fake.Launch) }

// cycle allocates and frees a buffer in each way.
func (r simRig) cycle(in allocator, s *memory.Stream) {
	r.t.Helper()
	for _, w := range ways {
		b, err := w.get(in, s)
		require.NoError(r.t, err, w.name)
		r.free(b)
		require.NoError(r.t, s.Wait(r.ctx))
	}
}

func TestAProgramWithNoScopesClearsNothing(t *testing.T) {
	onCards(t, clearInOrder, memory.Config{}, func(t *testing.T, r simRig) {
		for range 3 {
			r.cycle(r, r.stream())
			require.NoError(t, r.Trim(r.ctx))
		}
		require.Zero(t, r.writes())
	})
}

func TestAScopesFreshAndOwnMemoryIsNotCleared(t *testing.T) {
	for _, name := range []string{"scope", "request"} {
		t.Run(name, func(t *testing.T) {
			onCards(t, clearInOrder, memory.Config{}, func(t *testing.T, r simRig) {
				in, end := owners[name](r.rig)
				for range 3 {
					r.cycle(in, r.stream())
				}
				end()
				require.Zero(t, r.writes())
			})
		})
	}
}

func TestNoClearingClearsNothing(t *testing.T) {
	onCards(t, clearInOrder, memory.Config{NoClearing: true}, func(t *testing.T, r simRig) {
		s := r.stream()
		for range 2 {
			for _, name := range []string{"scope", "request", "pool", "request", "scope"} {
				in, end := owners[name](r.rig)
				r.cycle(in, s)
				end()
			}
			require.NoError(t, r.Trim(r.ctx))
		}
		require.Zero(t, r.writes())
	})
}

func TestMemoryIsClearedOnceWhenItChangesOwner(t *testing.T) {
	for name, owner := range owners {
		t.Run(name, func(t *testing.T) {
			onCards(t, clearInOrder, memory.Config{Limit: 8 * mib}, func(t *testing.T, r simRig) {
				s := r.stream()
				r.soil(s, 7*mib)
				bob, end := owner(r.rig)
				before := r.writes()
				r.free(r.allocIn(bob, s, 4*mib))
				cleared := r.writes()
				require.Greater(t, cleared, before)
				if r.caps.Fill != nil {
					require.Equal(t, before+1, cleared)
				}
				for _, size := range []int64{4 * mib, 4*mib - 1000, 4 * mib} {
					r.free(r.allocIn(bob, s, size))
				}
				require.Equal(t, cleared, r.writes())
				end()
			})
		})
	}
}

func TestClearingDoesNotBlockBehindAPausedStream(t *testing.T) {
	onCards(t, clearInOrder, memory.Config{}, func(t *testing.T, r simRig) {
		s, bob := r.stream(), r.scope(r, memory.ScopeConfig{})
		resume := r.pauseStream(s)
		var last memory.Buffer
		for range 50 {
			alice := r.scope(r, memory.ScopeConfig{})
			first := r.allocIn(alice, s, 200*kib)
			require.NoError(t, s.Launch(r.rawFill(first, secret), first.Write()))
			r.closeScopes(alice)
			last = r.allocIn(bob, s, 200*kib)
			require.Equal(t, first.Addr(), last.Addr())
		}
		resume()
		r.requirePrivate(r.stream(), last)
		r.closeScopes(bob)
	})
}

func TestAShortAllocTimeoutFailsNoClearingThatNeedsNoWait(t *testing.T) {
	for _, cards := range []map[string]fake.Config{clearInOrder, clearOnHost} {
		onCards(t, cards, memory.Config{AllocTimeout: time.Nanosecond}, func(_ *testing.T, r simRig) {
			r.passOn(r.stream(), owners["scope"], owners["scope"])
		})
	}
}

// leaveBehindAPause leaves idle memory that a paused stream has yet to write the secret to.
func (r simRig) leaveBehindAPause(s *memory.Stream, size int64) (resume func()) {
	alice := r.scope(r, memory.ScopeConfig{})
	b := r.allocIn(alice, s, size)
	resume = r.pause()
	require.NoError(r.t, s.Launch(r.rawFill(b, secret), b.Write()))
	r.closeScopes(alice)
	return resume
}

func TestClearingThatWouldWaitTakesOtherMemoryWhileThereIsRoom(t *testing.T) {
	onCards(t, clearOnHost, memory.Config{AllocTimeout: time.Hour}, func(t *testing.T, r simRig) {
		s, bob := r.stream(), r.scope(r, memory.ScopeConfig{})
		resume := r.leaveBehindAPause(s, 1500*kib)
		var b memory.Buffer
		require.NoError(t, r.outcome(inBackground(func() (err error) {
			b, err = bob.Alloc(s, 1500*kib)
			return err
		})))
		resume()
		r.requirePrivate(s, b)
		r.closeScopes(bob)
	})
}

func TestClearingThatMustWaitHonoursAllocTimeout(t *testing.T) {
	for _, timeout := range []time.Duration{20 * time.Millisecond, -1} {
		onCards(t, clearOnHost, memory.Config{Limit: 2 * mib, AllocTimeout: timeout}, func(t *testing.T, r simRig) {
			s, bob := r.stream(), r.scope(r, memory.ScopeConfig{})
			resume := r.leaveBehindAPause(s, 1500*kib)
			r.requireOOM(errorOf(bob.Alloc(s, 1500*kib)), memory.CausePending)
			require.Zero(t, r.Stats().Allocated)
			require.Zero(t, bob.Stats().Charged)
			resume()
			require.NoError(t, s.Wait(r.ctx))
			r.requirePrivate(s, r.allocIn(bob, s, 1500*kib))
			r.closeScopes(bob)
		})
	}
}

func TestClearingThatMustWaitEndsWithItsScope(t *testing.T) {
	onCards(t, clearOnHost, memory.Config{Limit: 2 * mib, AllocTimeout: time.Hour}, func(t *testing.T, r simRig) {
		s, bob := r.stream(), r.scope(r, memory.ScopeConfig{})
		r.leaveBehindAPause(s, 1500*kib)
		waits := r.calls(fake.EventWait)
		result := inBackground(func() error { return errorOf(bob.Alloc(s, 1500*kib)) })
		r.untilWaiting(waits)
		r.closeScopes(bob)
		require.ErrorIs(t, r.outcome(result), memory.ErrClosed)
	})
}

func TestAFailedClearingShowsNothing(t *testing.T) {
	r := newSimRig(t, everything, memory.Config{Limit: 8 * mib})
	s, bob := r.stream(), r.scope(r, memory.ScopeConfig{})
	r.closeScopes(r.admit(r, 6*mib)) // The memory is then in granules, by which a buffer can grow.
	r.soil(s, 8*mib)
	r.sim.Inject(fake.Fault{Call: fake.Fill, Nth: 1, Code: unknownError})
	require.Error(t, errorOf(bob.Alloc(s, 4*mib)))
	require.Zero(t, bob.Stats().Charged)
	r.requirePrivate(s, r.allocIn(bob, s, 4*mib))

	b, err := bob.AllocGrowable(s, mib, 4*mib)
	require.NoError(t, err)
	r.sim.Inject(fake.Fault{Call: fake.Fill, Nth: 1, Code: unknownError})
	require.Error(t, errorOf(b.Grow(4*mib)))
	r.requirePrivate(s, r.grow(b, 4*mib))
	r.closeScopes(bob)
}

func TestClearingDuringACaptureStaysOutOfTheGraph(t *testing.T) {
	for _, face := range []fake.Face{fake.CUDA, fake.XPU5} {
		for name, owner := range owners {
			for state, settle := range map[string]func(simRig, *memory.Stream) error{
				"idle":    func(r simRig, e *memory.Stream) error { return e.Wait(r.ctx) },
				"pending": func(simRig, *memory.Stream) error { return nil },
			} {
				t.Run(face.String()+"/"+name+"/"+state, func(t *testing.T) {
					r := newSimRigOn(t, fake.Config{Face: face}, everything, memory.Config{})
					e, alice := r.engine(kib), r.scope(r, memory.ScopeConfig{})
					for _, size := range []int64{kib, 3 * mib} {
						b := r.allocIn(alice, e.Stream, size)
						require.NoError(t, e.Launch(r.rawFill(b, secret), b.Write()))
					}
					require.NoError(t, errors.Join(alice.Close(), settle(r, e.Stream)))
					bob, end := owner(r.rig)

					endCapture, logged := r.sim.Capture(e.Handle()), len(r.sim.Log())
					buffers := []memory.Buffer{r.allocIn(bob, e.Stream, kib), r.allocIn(bob, e.Stream, 3*mib)}
					requireNoWorkOn(t, e.Handle(), r.sim.Log()[logged:])
					require.True(t, endCapture())
					for _, b := range buffers {
						r.requirePrivate(e.Stream, b)
					}
					r.free(buffers...)
					end()
				})
			}
		}
	}
}

func TestScopesInARequestAreKeptApartDuringACapture(t *testing.T) {
	r := newSimRig(t, everything, memory.Config{})
	e, request := r.engine(kib), r.admit(r, 4*mib)
	r.free(r.filledIn(request, e.Stream, 4*mib, secret))
	bob := r.scope(request, memory.ScopeConfig{})
	endCapture, logged := r.sim.Capture(e.Handle()), len(r.sim.Log())
	b := r.allocIn(bob, e.Stream, 4*mib)
	requireNoWorkOn(t, e.Handle(), r.sim.Log()[logged:])
	require.True(t, endCapture())
	r.requirePrivate(e.Stream, b)
	r.closeScopes(request)
}

func requireNoWorkOn(t *testing.T, h device.Stream, log []fake.Record) {
	t.Helper()
	for _, call := range log {
		queues := call.Call == fake.Fill || call.Call == fake.Copy || call.Call == fake.Launch
		require.False(t, queues && call.Stream == h, "%s went into the graph", call.Name)
	}
}
