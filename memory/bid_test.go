//go:build fake

package memory_test

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/fake"
	"github.com/sluice/sluice/memory"
)

func TestAdmissionInTheDriverChargesNobody(t *testing.T) {
	r := newSimRig(t, everything, memory.Config{})
	s, model := r.stream(), r.scope(r, memory.ScopeConfig{Limit: 60 * mib})
	r.free(r.allocIn(model, s, 10*mib))
	entered, release := r.sim.Stall(fake.Create)
	result := inBackground(func() error { return errorOf(model.Admit(r.ctx, 55*mib)) })
	<-entered
	r.free(r.allocIn(model, s, 10*mib))

	// Nor does it leave a trace if its scope closes, and guarantees begin, meanwhile.
	r.closeScopes(model)
	first := r.scope(r, memory.ScopeConfig{Guarantee: 50 * mib})
	release()
	require.ErrorIs(t, <-result, memory.ErrClosed)
	last, err := r.Admit(r.ctx, 50*mib)
	require.NoError(t, err)
	r.requireOOM(errorOf(r.NewScope(memory.ScopeConfig{Guarantee: 1})), memory.CauseGuarantee)
	r.closeScopes(first, last)
}

func TestRoundingAndOverdraftSpendTheScopesOwnGuarantee(t *testing.T) {
	r := newSimRig(t, everything, memory.Config{})
	r.closeScopes(r.admit(r, 100*mib))
	s := r.stream()
	a, b := r.scope(r, memory.ScopeConfig{Guarantee: 50 * mib}), r.scope(r, memory.ScopeConfig{Guarantee: 50 * mib})
	request := r.admit(a, 10*mib)
	r.allocIn(request, s, kib)
	require.NoError(t, errorOf(request.AllocGrowable(s, 9*mib, 20*mib)))
	for err := error(nil); err == nil; {
		_, err = a.TryAdmit(2*mib + 1)
	}
	require.InDelta(t, 49*mib, r.Stats().SetAside, mib)
	r.admit(b, 50*mib)
	r.closeScopes(a)
	r.closeScopes(r.admit(r, 46*mib), b)
}

func TestLoneRequestMakesDoWithoutWholeHandles(t *testing.T) {
	r := newSimRig(t, everything, memory.Config{Limit: 96 * mib})
	s, pins := r.stream(), r.scope(r, memory.ScopeConfig{})
	r.free(r.alloc(s, 96*mib))
	var gaps []memory.Buffer
	for range 3 {
		r.allocIn(pins, s, mib)
		gaps = append(gaps, r.alloc(s, 31*mib))
	}
	r.free(gaps...)
	request := r.admit(r, 4*mib)
	require.NoError(t, errorOf(request.AllocGrowable(s, mib, 4*mib)))
	r.closeScopes(request, pins)

	a, b := r.scope(r, memory.ScopeConfig{Guarantee: 49 * mib}), r.scope(r, memory.ScopeConfig{Guarantee: 47 * mib})
	require.NoError(t, r.Trim(r.ctx))
	r.allocIn(r.admit(a, 49*mib), s, 49*mib)
	r.closeScopes(a, b)
}

func TestPaddingCanMakeARequestImpossible(t *testing.T) {
	r := newSimRigOn(t, fake.Config{Face: fake.Plugin, Memory: 100 * mib}, everything, memory.Config{})
	r.scope(r, memory.ScopeConfig{Guarantee: 49 * mib})
	require.ErrorIs(t, errorOf(r.TryAdmit(51*mib)), memory.ErrTooLarge)
}

func TestRequestInheritsOnlyWorkThatItsStreamsCanFollow(t *testing.T) {
	r := newSimRig(t, noWait, memory.Config{Limit: 12 * mib, AllocTimeout: -1})
	resume := r.pause()
	request := r.admit(r, 8*mib)
	r.filledIn(request, r.stream(), 8*mib, 1)
	r.closeScopes(request)
	r.requireOOM(errorOf(r.TryAdmit(8*mib)), memory.CausePending)
	resume()
	r.sim.Drain()
	request = r.admit(r, 8*mib)
	r.allocIn(request, r.stream(), 8*mib)
	r.closeScopes(request)
}

func TestWaiterDoesNotHammerADriverThatRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newSimRig(t, everything, memory.Config{})
		s, running := r.stream(), r.admit(r, 20*mib)
		r.sim.Occupy(30 * mib)
		tickets := []*ticket{r.queue(r, 60*mib)}
		before := r.calls(fake.Create)
		r.load(s, kib, time.Millisecond, 1500*time.Millisecond)
		require.LessOrEqual(t, r.calls(fake.Create)-before, int64(100), "each try takes 25")
		r.closeScopes(running)
		r.requireAdmitted(tickets, 0)
	})
}

func TestEmptyRequestStaysInOnePieceAsItGrows(t *testing.T) {
	onBothPolicies(t, memory.Config{}, func(t *testing.T, r simRig) {
		s, request := r.stream(), r.admit(r, 100*kib)
		for size := int64(200 * kib); size <= 1500*kib; size += 100 * kib {
			require.NoError(t, request.Resize(size))
		}
		hog := r.hog(s)
		r.allocIn(request, s, 1500*kib)
		r.closeScopes(hog, request)
	})
}

func TestGuaranteedScopeClosesDuringAllocations(t *testing.T) {
	r := newSimRig(t, everything, memory.Config{})
	s := r.stream()
	for range 100 {
		model := r.scope(r, memory.ScopeConfig{Guarantee: 50 * mib})
		var done sync.WaitGroup
		done.Go(func() {
			for err := error(nil); !errors.Is(err, memory.ErrClosed); runtime.Gosched() {
				_, err = model.AllocGrowable(s, kib, kib)
			}
		})
		runtime.Gosched()
		assert.NoError(t, model.Close())
		done.Wait()
	}
	require.NoError(t, errorOf(r.Admit(r.ctx, 100*mib)))
}

func TestEmptyRequestIsInOnePieceAfterItShrinksAndGrows(t *testing.T) {
	onBothPolicies(t, memory.Config{NoViews: true}, func(t *testing.T, r simRig) {
		s, request := r.stream(), r.admit(r, 40*mib)
		require.NoError(t, request.Resize(10*mib))
		require.NoError(t, request.Resize(20*mib))
		hog := r.hog(s)
		r.allocIn(request, s, 20*mib)
		r.closeScopes(hog, request)
	})
}

func TestAdmitBesideAnotherProcessWaitsForARequestThatIsStillClosing(t *testing.T) {
	onBothPolicies(t, memory.Config{}, func(t *testing.T, r simRig) {
		outside, err := r.dev.Alloc(50 * mib)
		require.NoError(t, err)
		defer func() { require.NoError(t, r.dev.Free(outside, 50*mib)) }()
		s, first := r.stream(), r.admit(r, 30*mib)
		b := r.allocIn(first, s, 30*mib)
		finish := openLaunch(t, s, r.rawFill(b, 1), b.Write())
		r.closeScopes(first)

		ctx, cancel := context.WithTimeout(r.ctx, 100*time.Millisecond)
		defer cancel()
		_, err = r.Admit(ctx, 30*mib)
		finish()
		require.ErrorIs(t, err, context.DeadlineExceeded)
		second, err := r.Admit(r.ctx, 30*mib)
		require.NoError(t, err)
		r.closeScopes(second)
	})
}
