//go:build fake

package memory_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/memory"
)

func TestWhatCannotFitBesideResidentBuffersIsRefusedAtOnce(t *testing.T) {
	inBubble(t, memory.Config{}, func(t *testing.T, r simRig) {
		s := r.stream()
		model := r.scope(r, memory.ScopeConfig{Name: "model", Limit: 50 * mib, Resident: true})
		other := r.scope(r, memory.ScopeConfig{Guarantee: 10 * mib})
		weights := r.allocIn(model, s, 30*mib)
		running := r.admit(model, 10*mib)
		r.allocIn(running, s, 8*mib)

		_, err := model.Admit(r.ctx, 20*mib+1)
		require.ErrorIs(t, err, memory.ErrTooLarge)
		require.ErrorContains(t, err, `the most in scope "model" is 20971520`)
		_, err = r.TryAdmit(60*mib + 1)
		require.ErrorIs(t, err, memory.ErrTooLarge)
		_, err = other.TryAdmit(61 * mib) // its guarantee is its own to use
		require.NotErrorIs(t, err, memory.ErrTooLarge)

		// A request's buffers are not resident, and neither are freed weights.
		fits := r.queue(model, 20*mib)
		r.requireAdmitted([]*ticket{fits})
		r.closeScopes(running)
		r.requireAdmitted([]*ticket{fits}, 0)
		r.free(weights)
		r.closeScopes(fits.request, r.admit(model, 30*mib), model, other)
	})
}

func TestWhatOnlyPlacementRulesOutDoesNotHoldUpTheQueue(t *testing.T) {
	inBubble(t, memory.Config{}, func(t *testing.T, r simRig) {
		s := r.stream()
		model := r.scope(r, memory.ScopeConfig{Resident: true})
		for range 8 {
			r.filledIn(model, s, 1, 7) // each takes 512 bytes
		}
		passing, running := r.filled(s, 4*mib, 1), r.admit(model, 4*mib)
		r.filledIn(running, s, mib, 2)
		tickets := []*ticket{r.queue(model, 100*mib-1024), r.queue(model, 4*mib)}

		// While anything else may yet be freed, it has to wait.
		r.closeScopes(running)
		r.requireAdmitted(tickets, 1)
		r.closeScopes(tickets[1].request)
		r.requireAdmitted(tickets, 1)
		require.EqualValues(t, 1, r.Stats().Waiting)
		r.free(passing)
		r.requireAdmitted(tickets, 1)
		require.ErrorIs(t, tickets[0].err, memory.ErrTooLarge)
		require.ErrorContains(t, tickets[0].err, "beside the 8 of resident buffers")
		_, err := model.TryAdmit(100*mib - 1024)
		require.ErrorIs(t, err, memory.ErrTooLarge)
		r.closeScopes(model)
	})
}

func TestARequestBesideResidentsWaitsForPendingAndLentMemory(t *testing.T) {
	for _, lend := range []bool{false, true} {
		inBubble(t, memory.Config{}, func(t *testing.T, r simRig) {
			s := r.stream()
			model := r.scope(r, memory.ScopeConfig{Resident: true})
			r.allocIn(model, s, 2*mib)
			var buffers []memory.Buffer
			release := r.sim.Pause()
			for range 4 {
				buffers = append(buffers, r.filled(s, 20*mib, 1))
			}
			if lend {
				release()
				var err error
				release, err = s.Lend(buffers[1].Write())
				require.NoError(t, err)
			}
			r.free(buffers...)
			tk := r.queue(model, 90*mib)
			elapse(10 * time.Second)
			release()
			r.sim.Drain()
			r.requireAdmitted([]*ticket{tk}, 0)
			r.closeScopes(model)
		})
	}
}
