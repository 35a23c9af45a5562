package memory_test

import (
	"context"
	"fmt"
	"maps"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/internal/addressonly"
	"github.com/sluice/sluice/memory"
)

// accounts leaves out the causes that have not occurred.
func (r *rig) accounts() map[string]memory.Account {
	byName := make(map[string]memory.Account)
	for _, a := range r.Accounts() {
		maps.DeleteFunc(a.Failures, func(_ memory.Cause, n int64) bool { return n == 0 })
		byName[a.Scope] = a
	}
	return byName
}

func TestAccountsCountEachFailureOnce(t *testing.T) {
	r := roomyRig(t, memory.Config{Limit: 64 * mib, AllocTimeout: -1})
	s, model := r.stream(), r.scope(r, memory.ScopeConfig{Name: "llama", Limit: 16 * mib})
	request := r.admit(model, 10*mib)
	kv, err := request.AllocGrowable(s, mib, 10*mib)
	require.NoError(t, err)
	r.allocIn(request, s, 4*mib)
	hog := r.alloc(s, 40*mib)
	defer r.free(hog)

	for _, err := range []error{
		errorOf(request.Alloc(s, 8*mib)), errorOf(kv.Grow(9 * mib)), errorOf(model.TryAdmit(8 * mib)), errorOf(model.Alloc(s, 8*mib)),
		errorOf(model.Admit(r.ctx, 17*mib)), errorOf(model.Alloc(s, 17*mib)), request.Resize(17 * mib),
		errorOf(r.Alloc(s, 30*mib)), errorOf(r.Alloc(s, 65*mib)),
		errorOf(r.Alloc(s, -1)), errorOf(model.Alloc(nil, 1)), // which are not for lack of memory
	} {
		require.Error(t, err)
	}
	r.closeScopes(model)
	accounts := r.accounts()
	require.Len(t, accounts, 2)
	require.Equal(t, map[memory.Cause]int64{memory.CauseQuota: 4, memory.CauseTooLarge: 3}, accounts["llama"].Failures)
	require.Equal(t, map[memory.Cause]int64{memory.CauseFull: 1, memory.CauseTooLarge: 1}, accounts[""].Failures)
	require.Zero(t, accounts["llama"].Open)
}

func TestAccountsCountALackOfAddresses(t *testing.T) {
	dev := addressonly.New(1 << 30)
	caps := dev.Capabilities()
	vm := *caps.Virtual
	vm.Reserve = func(int64) (device.Addr, error) { return 0, device.ErrOutOfMemory }
	caps.Virtual = &vm
	pool, err := memory.New(masked{dev, caps}, memory.Config{})
	require.NoError(t, err)
	r := &rig{Pool: pool, t: t}
	defer func() { require.NoError(t, pool.Close()) }()

	var oom *memory.OOMError
	require.ErrorAs(t, errorOf(r.AllocGrowable(r.stream(), mib, 2<<30)), &oom)
	require.Error(t, oom.Refusal)
	require.Equal(t, map[memory.Cause]int64{memory.CauseFull: 1}, r.accounts()[""].Failures)
}

func TestAccountsSumTheScopesOfAName(t *testing.T) {
	r := roomyRig(t, memory.Config{})
	s := r.stream()
	a, b := r.scope(r, memory.ScopeConfig{Name: "m", Limit: 10 * mib}), r.scope(r, memory.ScopeConfig{Name: "m", Limit: 20 * mib})
	defer r.closeScopes(a, b)
	r.allocIn(r.scope(a, memory.ScopeConfig{}), s, 1)
	r.allocIn(r.scope(a, memory.ScopeConfig{Name: "kv"}), s, 20)
	r.allocIn(r.scope(r.admit(b, mib), memory.ScopeConfig{Name: "user 17"}), s, 300)

	accounts := r.accounts()
	require.Len(t, accounts, 3)
	require.EqualValues(t, 2, accounts["m"].Open)
	require.Equal(t, memory.ScopeStats{
		Limit: 30 * mib, Allocated: 321, PeakAllocated: 321, Charged: mib + 21, Requests: 1, Admitted: mib,
	}, accounts["m"].Stats)
	require.EqualValues(t, 20, accounts["m/kv"].Stats.Allocated)

	r.scope(r, memory.ScopeConfig{Name: "m"})
	require.Zero(t, r.accounts()["m"].Stats.Limit)
}

func TestAccountsAreBounded(t *testing.T) {
	r := roomyRig(t, memory.Config{})
	s, model := r.stream(), r.scope(r, memory.ScopeConfig{Name: "m"})
	for i := range 1000 {
		user := r.scope(model, memory.ScopeConfig{Name: fmt.Sprint(i), Limit: 1})
		require.Error(t, errorOf(user.Alloc(s, 2)))
		r.closeScopes(user)
	}
	accounts := r.accounts()
	require.Len(t, accounts, 1+256)
	require.EqualValues(t, 1000-255, accounts["m"].Failures[memory.CauseTooLarge])
}

func TestAccountsTimeTheQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := roomyRig(t, memory.Config{})
		model := r.scope(r, memory.ScopeConfig{Name: "m", Limit: 10 * mib})
		defer r.closeScopes(model)
		first, err := model.Admit(t.Context(), 8*mib)
		require.NoError(t, err)
		ctx, cancel := context.WithTimeout(r.ctx, 100*time.Millisecond)
		defer cancel()
		require.ErrorIs(t, errorOf(model.Admit(ctx, 8*mib)), context.DeadlineExceeded)
		time.AfterFunc(2*time.Minute, func() { _ = first.Close() })
		require.NoError(t, errorOf(model.Admit(t.Context(), 8*mib)))

		waits := r.accounts()["m"].Waits
		require.EqualValues(t, 3, waits.Count)
		require.Equal(t, 2*time.Minute+100*time.Millisecond, waits.Total)
		for bound, want := range map[time.Duration]int64{25 * time.Millisecond: 1, 100 * time.Millisecond: 2, time.Minute: 2} {
			require.Equal(t, want, waits.Within[bound], bound)
		}
	})
}
