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

// inEachKindOfScope gives test a pool that has room for only one buffer of 20 MiB,
// and a way to make scopes that can hold it.
func inEachKindOfScope(t *testing.T, test func(t *testing.T, r simRig, newScope func() *memory.Scope)) {
	for name, newScope := range map[string]func(simRig) *memory.Scope{
		"model":   func(r simRig) *memory.Scope { return r.scope(r, memory.ScopeConfig{}) },
		"request": func(r simRig) *memory.Scope { return r.admit(r, 20*mib) },
	} {
		t.Run(name, func(t *testing.T) {
			onBothPolicies(t, memory.Config{Limit: 30 * mib}, func(t *testing.T, r simRig) {
				test(t, r, func() *memory.Scope { return newScope(r) })
			})
		})
	}
}

func TestCloseDuringALaunchKeepsItsUnlistedMemory(t *testing.T) {
	for name, ownStream := range map[string]bool{"scratch": true, "weights": false} {
		t.Run(name, func(t *testing.T) {
			inEachKindOfScope(t, func(t *testing.T, r simRig, newScope func() *memory.Scope) {
				s, other := r.stream(), r.stream()
				first := newScope()
				x, user := r.allocIn(first, s, 20*mib), other
				if ownStream {
					user = s
				}
				finish := openLaunch(t, user, r.rawFill(x, 1))
				require.NoError(t, first.Close())
				require.ErrorIs(t, x.Free(), memory.ErrFreed)
				require.NoError(t, user.Wait(r.ctx)) // an event that lands before the work
				require.ErrorIs(t, errorOf(r.Alloc(s, 20*mib)), device.ErrOutOfMemory)

				finish()
				next, third := newScope(), r.stream()
				r.expectFilled(third, r.filledIn(next, third, 20*mib, 2), 2)
				r.closeScopes(next)
			})
		})
	}
}

func TestCloseCoversAQueuedKernelThatReadsUnlistedWeights(t *testing.T) {
	inEachKindOfScope(t, func(t *testing.T, r simRig, newScope func() *memory.Scope) {
		s, other := r.stream(), r.stream()
		first := newScope()
		weights, out := r.filledIn(first, s, 20*mib, 1), r.alloc(other, kib)
		require.NoError(t, s.Wait(r.ctx))
		require.NoError(t, other.Launch(r.rawCopy(out, r.slice(weights, 0, kib)), out.Write()))
		require.NoError(t, errors.Join(other.Close(), first.Close()))

		next := newScope()
		r.expectFilled(s, r.filledIn(next, s, 20*mib, 2), 2) // the simulator judges the order
		r.expectFilled(s, out, 1)
		r.free(out)
		r.closeScopes(next)
	})
}

func TestALongLaunchElsewhereHoldsNoLaterRequest(t *testing.T) {
	r := newSimRig(t, everything, memory.Config{Limit: 30 * mib})
	s, engine := r.stream(), r.stream()
	require.NoError(t, engine.Launch(noWork))
	defer r.pauseStream(engine)()
	defer openLaunch(t, engine, noWork)()
	for i := range byte(3) {
		request, err := r.TryAdmit(20 * mib)
		require.NoError(t, err)
		r.expectFilled(s, r.filledIn(request, s, 20*mib, i), i)
		require.NoError(t, request.Close())
	}
}

func TestMemoryHeldOutsideOutlivesItsScope(t *testing.T) {
	inEachKindOfScope(t, func(t *testing.T, r simRig, newScope func() *memory.Scope) {
		s, parent := r.stream(), newScope()
		x := r.filledIn(r.scope(parent, memory.ScopeConfig{HeldOutside: true}), s, 20*mib, 1)
		require.NoError(t, errors.Join(parent.Close(), r.Trim(r.ctx)))
		require.ErrorIs(t, s.Fill(x, 2), memory.ErrFreed)
		st := r.Stats()
		require.Zero(t, st.Allocated)
		require.EqualValues(t, 20*mib, st.Pending)

		require.NoError(t, r.rawFill(x, 3)(s.Handle())) // still queued at the reuse
		require.NoError(t, x.Free())
		require.ErrorIs(t, x.Free(), memory.ErrFreed)
		other := r.stream()
		r.free(r.filled(other, 20*mib, 4))
	})
}

func TestPoolCloseWaitsForMemoryHeldOutside(t *testing.T) {
	r := newSimRig(t, everything, memory.Config{CloseTimeout: 10 * time.Millisecond})
	e := r.engine(kib)
	x := r.allocIn(r.scope(r, memory.ScopeConfig{HeldOutside: true}), e.Stream, 20*mib)
	for !errors.As(r.Close(), new(*memory.LeakError)) {
		require.NoError(t, r.ctx.Err())
	}
	require.NoError(t, r.rawFill(x, 1)(e.Handle())) // the engine has not heard of the Close
	require.NoError(t, x.Free())
	for r.Close() != nil {
		require.NoError(t, r.ctx.Err())
	}
	require.Zero(t, r.Stats().Reserved)
}

func TestCloseDuringALaunchAlsoCoversMemoryHeldOutside(t *testing.T) {
	r := newSimRig(t, everything, memory.Config{Limit: 30 * mib})
	s, library := r.stream(), r.scope(r, memory.ScopeConfig{HeldOutside: true})
	x := r.allocIn(library, s, 20*mib)
	finish := openLaunch(t, s, r.rawFill(x, 1))
	require.NoError(t, errors.Join(library.Close(), x.Free()))
	require.ErrorIs(t, errorOf(r.Alloc(s, 20*mib)), device.ErrOutOfMemory)
	finish()
	r.free(r.alloc(s, 20*mib))
}

func TestAnotherRequestsLaunchOnAStoppedStreamStrandsNoRequest(t *testing.T) {
	r := newSimRig(t, everything, memory.Config{Limit: 30 * mib})
	s, stopped := r.stream(), r.stream()
	unlucky := r.admit(r, kib)
	theirs := r.allocIn(unlucky, stopped, kib)
	resume := r.pauseStream(stopped)
	for i := range byte(3) {
		request := r.admit(r, 20*mib)
		r.expectFilled(s, r.filledIn(request, s, 20*mib, i), i)
		require.NoError(t, stopped.Launch(r.rawFill(theirs, i), theirs.Write()))
		require.NoError(t, request.Close())
	}
	resume()
	r.closeScopes(unlucky)
}

func TestARequestsOwnLaunchCoversItsUnlistedBuffers(t *testing.T) {
	r := newSimRig(t, everything, memory.Config{Limit: 30 * mib})
	s, other := r.stream(), r.stream()
	request := r.admit(r, 24*mib)
	inner := r.scope(request, memory.ScopeConfig{})
	prompt, out := r.filledIn(inner, s, 20*mib, 1), r.allocIn(request, s, kib)
	require.NoError(t, s.Wait(r.ctx))
	require.NoError(t, other.Launch(r.rawCopy(out, r.slice(prompt, 0, kib)), out.Write()))
	r.closeScopes(inner)
	r.filledIn(request, s, 20*mib, 2)
	r.expectFilled(s, out, 1)
	r.closeScopes(request)
}

func TestARequestKeepsItsMemoryUntilItsCloseHasFreedEverything(t *testing.T) {
	r := newSimRig(t, everything, memory.Config{Limit: 30 * mib})
	s, e := r.stream(), r.engine(kib)
	request := r.admit(r, 20*mib)
	r.allocIn(r.scope(request, memory.ScopeConfig{}), s, kib)
	r.free(r.allocIn(request, e.Stream, 4*mib))
	finish := openLaunch(t, s, noWork)
	asking, answer := r.sim.Stall(fake.Capture) // which holds Close between the child and the request
	closed := inBackground(request.Close)
	<-asking
	finish()
	setAside := r.Stats().SetAside
	answer()
	require.NoError(t, <-closed)
	require.Positive(t, setAside, "a hit in the request could still have taken from it")
}

func TestAnotherRequestsOpenLaunchStrandsNoRequest(t *testing.T) {
	r := newSimRig(t, everything, memory.Config{Limit: 30 * mib})
	s, other := r.stream(), r.stream()
	slow, request := r.admit(r, kib), r.admit(r, 20*mib)
	theirs := r.allocIn(slow, other, kib)
	r.expectFilled(s, r.filledIn(request, s, 20*mib, 1), 1)
	defer r.closeScopes(slow)
	defer openLaunch(t, other, r.rawFill(theirs, 1), theirs.Write())()
	require.NoError(t, request.Close())
	r.closeScopes(r.admit(r, 20*mib))
}

func TestAnOpenLaunchThatMayUseARequestsMemoryKeepsIt(t *testing.T) {
	for name, ownStream := range map[string]bool{"on its stream": true, "that lists it too": false} {
		t.Run(name, func(t *testing.T) {
			r := newSimRig(t, everything, memory.Config{Limit: 30 * mib})
			s, user := r.stream(), r.stream()
			neighbour, request := r.admit(r, kib), r.admit(r, 21*mib)
			unlisted := r.allocIn(request, s, 20*mib)
			require.NoError(t, s.Wait(r.ctx))
			listed := []memory.Access{r.allocIn(neighbour, s, kib).Write()}
			if ownStream {
				user = s
			} else {
				listed = append(listed, r.allocIn(request, s, kib).Write())
			}
			finish := openLaunch(t, user, r.rawFill(unlisted, 1), listed...)
			require.NoError(t, request.Close())
			require.ErrorIs(t, errorOf(r.TryAdmit(20*mib)), device.ErrOutOfMemory)

			finish()
			next, third := r.admit(r, 20*mib), r.stream()
			r.expectFilled(third, r.filledIn(next, third, 20*mib, 2), 2)
			r.closeScopes(next, neighbour)
		})
	}
}
