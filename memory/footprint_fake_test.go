//go:build fake

package memory_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/fake"
	"github.com/sluice/sluice/memory"
)

const gib = 1 << 30

// underEachLimit gives test a scope that is limited in some way, on a card of 1 GiB.
func underEachLimit(t *testing.T, limit int64, test func(*testing.T, simRig, *memory.Scope)) {
	for name, limited := range map[string]func(simRig) *memory.Scope{
		"scope":   func(r simRig) *memory.Scope { return r.scope(r, memory.ScopeConfig{Limit: limit}) },
		"request": func(r simRig) *memory.Scope { return r.admit(r, limit) },
		"child": func(r simRig) *memory.Scope {
			return r.scope(r.scope(r, memory.ScopeConfig{Limit: limit}), memory.ScopeConfig{})
		},
		"scope in a request": func(r simRig) *memory.Scope { return r.scope(r.admit(r, limit), memory.ScopeConfig{}) },
	} {
		for _, m := range []mix{everything, noVirtual} {
			t.Run(name+"/"+m.name, func(t *testing.T) {
				r := newSimRigOn(t, fake.Config{Memory: gib}, m, memory.Config{AllocTimeout: -1})
				sc := limited(r)
				test(t, r, sc)
				r.closeScopes(sc)
			})
		}
	}
}

// requireHoldsAtMost checks what the pool cannot give back.
func (r simRig) requireHoldsAtMost(most int64) {
	r.t.Helper()
	require.NoError(r.t, r.Trim(r.ctx))
	require.LessOrEqual(r.t, r.Stats().Reserved, most)
}

func TestSmallGrowablesCannotTakeMoreThanTheLimit(t *testing.T) {
	for _, maximum := range []int64{mib, 3 * mib, 64 * mib} {
		underEachLimit(t, 4*mib, func(t *testing.T, r simRig, sc *memory.Scope) {
			s := r.stream()
			var err error
			for range 512 {
				if _, failure := sc.AllocGrowable(s, 4*kib, maximum); failure != nil {
					err = failure
				}
			}
			if err != nil {
				require.ErrorIs(t, err, memory.ErrQuota)
			}
			// A request has headroom, and may overdraw as much again. It may share a page with idle memory.
			require.LessOrEqual(t, r.Stats().SetAside, int64(12*mib))
			r.requireHoldsAtMost(16 * mib)
		})
	}
}

func TestFreedButLentBuffersCountAgainstTheLimit(t *testing.T) {
	underEachLimit(t, 16*mib, func(t *testing.T, r simRig, sc *memory.Scope) {
		s, consumer := r.stream(), r.stream()
		b := r.allocIn(sc, s, 16*mib)
		release := r.lend(consumer, b.Read())
		r.free(b)
		for range 7 {
			require.ErrorIs(t, errorOf(sc.Alloc(s, 16*mib)), memory.ErrQuota)
		}
		require.Zero(t, sc.Stats().Allocated)
		r.requireHoldsAtMost(20 * mib)
		release()
		require.NoError(t, consumer.Wait(r.ctx))
		r.allocIn(sc, s, 16*mib)
	})
}

func TestLendsThatOutliveTheirScopeCountAgainstItsParent(t *testing.T) {
	for name, child := range map[string]func(*memory.Scope) (*memory.Scope, error){
		"request": func(parent *memory.Scope) (*memory.Scope, error) { return parent.TryAdmit(8 * mib) },
		"scope":   func(parent *memory.Scope) (*memory.Scope, error) { return parent.NewScope(memory.ScopeConfig{}) },
	} {
		for _, size := range []int64{8 * mib, 4 * kib} {
			t.Run(name, func(t *testing.T) {
				r := newSimRigOn(t, fake.Config{Memory: gib}, everything, memory.Config{AllocTimeout: -1})
				s, consumer, model := r.stream(), r.stream(), r.scope(r, memory.ScopeConfig{Limit: 16 * mib})
				for range 64 {
					sc, err := child(model)
					if err != nil {
						require.ErrorIs(t, err, memory.ErrQuota)
						break
					}
					b, err := sc.Alloc(s, size)
					if err == nil {
						r.lend(consumer, b.Read())
					}
					r.closeScopes(sc)
				}
				require.LessOrEqual(t, r.Stats().SetAside, int64(20*mib))
				r.requireHoldsAtMost(40 * mib) // The other half of each page is idle.
			})
		}
	}
}

// cutUp has a request keep a little of all the memory that it gets, and ask for more than its holes can hold.
func (r simRig) cutUp(request *memory.Scope, s *memory.Stream) {
	for size := int64(64 * kib); size <= 8*mib; size *= 2 {
		var teeth []memory.Buffer
		for {
			b, err := request.Alloc(s, size)
			if err != nil {
				require.ErrorIs(r.t, err, memory.ErrQuota)
				break
			}
			teeth = append(teeth, b)
		}
		for i, b := range teeth {
			if i%8 > 0 {
				r.free(b)
			}
		}
	}
}

func TestAnOverdraftIsAtMostTheRequestAgain(t *testing.T) {
	onBothPolicies(t, memory.Config{AllocTimeout: -1}, func(t *testing.T, r simRig) {
		request := r.admit(r, 16*mib)
		admitted := request.Stats().SetAside
		r.cutUp(request, r.stream())
		st := request.Stats()
		require.Positive(t, st.Overdraft)
		require.LessOrEqual(t, st.SetAside, 2*admitted)
		r.closeScopes(request)
	})
}

func TestAnOverdraftCountsAgainstTheEnclosingLimit(t *testing.T) {
	onBothPolicies(t, memory.Config{AllocTimeout: -1}, func(t *testing.T, r simRig) {
		model := r.scope(r, memory.ScopeConfig{Limit: 16 * mib})
		request := r.admit(model, 16*mib)
		r.cutUp(request, r.stream())
		require.LessOrEqual(t, request.Stats().Overdraft, int64(2*mib+16*mib/64))
		require.LessOrEqual(t, model.Stats().Charged, int64(16*mib))
		r.closeScopes(model)
	})
}

func TestTinyRequestsCannotTakeMuchMoreThanTheLimit(t *testing.T) {
	r := newSimRigOn(t, fake.Config{Memory: gib}, everything, memory.Config{AllocTimeout: -1})
	s, model := r.stream(), r.scope(r, memory.ScopeConfig{Limit: 4 * mib})
	for range 512 {
		request, err := model.TryAdmit(4 * kib)
		if err == nil {
			_, err = request.AllocGrowable(s, 4*kib, 64*mib)
		}
		if err != nil {
			require.ErrorIs(t, err, memory.ErrQuota)
		}
	}
	r.requireHoldsAtMost(12 * mib)
	r.closeScopes(model)
}
