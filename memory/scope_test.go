package memory_test

import (
	"bytes"
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/memory"
)

func (r *rig) scope(in allocator, config memory.ScopeConfig) *memory.Scope {
	r.t.Helper()
	sc, err := in.NewScope(config)
	require.NoError(r.t, err)
	return sc
}

func (r *rig) admit(in allocator, bytes int64) *memory.Scope {
	r.t.Helper()
	request, err := in.TryAdmit(bytes)
	require.NoError(r.t, err)
	return request
}

func (r *rig) allocIn(in allocator, s *memory.Stream, size int64) memory.Buffer {
	r.t.Helper()
	b, err := in.Alloc(s, size)
	require.NoError(r.t, err)
	return b
}

func (r *rig) filledIn(in allocator, s *memory.Stream, size int64, value byte) memory.Buffer {
	r.t.Helper()
	b := r.allocIn(in, s, size)
	require.NoError(r.t, s.Fill(b, value))
	return b
}

func (r *rig) closeScopes(scopes ...*memory.Scope) {
	r.t.Helper()
	for _, sc := range scopes {
		require.NoError(r.t, sc.Close())
	}
}

// hog takes all the memory that it can get, down to the last small block.
func (r *rig) hog(s *memory.Stream) *memory.Scope {
	r.t.Helper()
	sc := r.scope(r, memory.ScopeConfig{Name: "hog"})
	for size := int64(16 * mib); size >= 256; {
		if _, err := sc.Alloc(s, size); err != nil {
			require.ErrorIs(r.t, err, device.ErrOutOfMemory)
			size /= 2
		}
	}
	return sc
}

func (r *rig) requireOOM(err error, cause memory.Cause) memory.OOMError {
	r.t.Helper()
	var oom *memory.OOMError
	require.ErrorAs(r.t, err, &oom)
	require.Equal(r.t, cause, oom.Cause, oom.Error())
	require.ErrorContains(r.t, err, string(cause))
	return *oom
}

func TestScopesAddUpAndCloseTogether(t *testing.T) {
	onEachDevice(t, memory.Config{}, func(t *testing.T, r *rig) {
		s, other := r.stream(), r.stream()
		model := r.scope(r, memory.ScopeConfig{Name: "llama", Limit: 20 * mib})
		cache := r.scope(model, memory.ScopeConfig{Name: "cache", Guarantee: 3 * mib})
		request := r.admit(model, 5*mib)
		require.Equal(t, "llama/cache", cache.Name())
		require.Regexp(t, `^llama/#\d+$`, request.Name())

		r.free(r.allocIn(request, s, 4*mib))
		pinned, err := request.AllocHost(s, 70)
		require.NoError(t, err)
		buffers := []memory.Buffer{pinned, r.filledIn(model, s, 1000, 1), r.filledIn(cache, s, mib, 2), r.filledIn(request, other, 300, 3)}
		require.NoError(t, other.Close())
		require.Equal(t, memory.ScopeStats{
			Limit: 20 * mib, Allocated: mib + 1300, PeakAllocated: 4 * mib, Charged: 8*mib + 1000,
			HostAllocated: 70, Requests: 1, Admitted: 5 * mib,
		}, model.Stats())
		st := r.Stats()
		require.Equal(t, []int64{mib + 1300, 3, 1, 5 * mib}, []int64{st.Allocated, st.Buffers, st.Requests, st.Admitted})
		r.ResetPeaks()
		require.EqualValues(t, mib+1300, model.Stats().PeakAllocated)

		r.closeScopes(model, model, request)
		for _, b := range buffers {
			require.ErrorIs(t, b.Free(), memory.ErrFreed)
		}
		for _, sc := range []*memory.Scope{model, cache, request} {
			require.Zero(t, sc.Stats().Charged)
			require.ErrorIs(t, errorOf(sc.Alloc(s, 1)), memory.ErrClosed)
			require.ErrorIs(t, errorOf(sc.Admit(r.ctx, 1)), memory.ErrClosed)
			require.ErrorIs(t, errorOf(sc.NewScope(memory.ScopeConfig{})), memory.ErrClosed)
		}
		require.NoError(t, r.Trim(r.ctx))
		require.Zero(t, r.Stats().Reserved)
	})
}

func TestBadScopeInputIsRefused(t *testing.T) {
	r := newRig(t, card{spec: "host"}, everything, memory.Config{Limit: 64 * mib})
	s, model := r.stream(), r.scope(r, memory.ScopeConfig{Limit: 10 * mib})
	request := r.admit(model, mib)
	var none *memory.Scope
	for i, err := range []error{
		errorOf(r.NewScope(memory.ScopeConfig{Limit: -1})),
		errorOf(r.NewScope(memory.ScopeConfig{Guarantee: -1})),
		errorOf(r.NewScope(memory.ScopeConfig{Limit: 1, Guarantee: 2})),
		errorOf(r.Admit(r.ctx, 0)), errorOf(r.TryAdmit(-1)),
		errorOf(r.Admit(nil, 1)), //nolint:staticcheck // the point of the test
		errorOf(model.Alloc(nil, 1)), errorOf(model.Alloc(s, 0)), errorOf(model.AllocGrowable(s, 2, 1)),
		model.Resize(mib), request.Resize(0),
		errorOf(none.Alloc(s, 1)), errorOf(none.AllocHost(s, 1)), errorOf(none.AllocL3(s, 1)), errorOf(none.AllocPreferL3(s, 1)),
		errorOf(none.AllocGrowable(s, 1, 1)), errorOf(none.Admit(r.ctx, 1)), errorOf(none.NewScope(memory.ScopeConfig{})),
		none.Resize(1), none.Close(), new(memory.Scope).Close(),
	} {
		require.ErrorIs(t, err, memory.ErrInvalid, i)
	}
	for i, err := range []error{
		errorOf(r.NewScope(memory.ScopeConfig{Guarantee: math.MaxInt64})),
		errorOf(model.NewScope(memory.ScopeConfig{Guarantee: 11 * mib})),
		errorOf(r.Admit(r.ctx, math.MaxInt64)), errorOf(model.Admit(r.ctx, 11*mib)), errorOf(request.Admit(r.ctx, 2*mib)),
		errorOf(model.Alloc(s, 11*mib)), request.Resize(math.MaxInt64), request.Resize(11 * mib),
	} {
		require.ErrorIs(t, err, memory.ErrTooLarge, i)
	}
	require.EqualValues(t, mib, model.Stats().Charged)
	require.Equal(t, memory.ScopeStats{}, none.Stats())
}

func TestRequestIsCappedAndSharesOutItsBytes(t *testing.T) {
	onEachDevice(t, memory.Config{Limit: 32 * mib}, func(t *testing.T, r *rig) {
		s, request := r.stream(), r.admit(r, 10*mib)
		hog := r.hog(s)
		first, err := request.Admit(r.ctx, 5*mib)
		require.NoError(t, err)
		second := r.admit(request, 5*mib)
		require.ErrorIs(t, errorOf(request.Admit(r.ctx, 1)), memory.ErrQuota, "it must not wait")
		require.ErrorIs(t, errorOf(request.Alloc(s, 1)), memory.ErrQuota)

		r.allocIn(first, s, 5*mib-1)
		r.allocIn(first, s, 1)
		require.Equal(t, first.Name(), r.requireOOM(errorOf(first.Alloc(s, 1)), memory.CauseQuota).Scope)
		r.closeScopes(second)
		r.allocIn(request, s, 5*mib)
		require.EqualValues(t, 1, r.Stats().Requests)
		r.closeScopes(hog, request)
	})
}

func TestWholeLimitCanBeAdmitted(t *testing.T) {
	for _, limit := range []int64{kib, 3 * mib, 20 * mib} {
		onEachDevice(t, memory.Config{Limit: limit}, func(t *testing.T, r *rig) {
			r.needExactSizes(t)
			s := r.stream()
			r.free(r.filled(s, 1, 1))
			request, err := r.Admit(r.ctx, limit)
			require.NoError(t, err)
			r.expectFilled(s, r.filledIn(request, s, limit, 2), 2)
			r.closeScopes(request)
		})
	}
}

func TestResizeMovesMemoryAtOnce(t *testing.T) {
	onEachDevice(t, memory.Config{Limit: 64 * mib}, func(t *testing.T, r *rig) {
		s, request := r.stream(), r.admit(r, 50*mib)
		small, large := r.filledIn(request, s, kib, 1), r.filledIn(request, s, 5*mib, 2)
		r.free(r.filledIn(request, s, 40*mib, 3))
		r.requireOOM(errorOf(r.TryAdmit(30*mib)), memory.CauseFull)

		r.requireOOM(request.Resize(5*mib), memory.CauseQuota)
		require.NoError(t, request.Resize(8*mib))
		require.LessOrEqual(t, request.Stats().SetAside, int64(10*mib))
		require.ErrorIs(t, errorOf(request.Alloc(s, 3*mib)), memory.ErrQuota)
		next := r.admit(r, 30*mib)
		theirs := r.filledIn(next, r.stream(), 30*mib, 4)

		before := request.Stats()
		require.ErrorIs(t, request.Resize(40*mib), device.ErrOutOfMemory)
		require.Equal(t, before, request.Stats())
		require.NoError(t, request.Resize(14*mib))
		more := r.filledIn(request, s, 6*mib, 5)
		require.NoError(t, r.Trim(r.ctx))
		for value, b := range map[byte]memory.Buffer{1: small, 2: large, 4: theirs, 5: more} {
			r.expectFilled(s, b, value)
		}
		require.EqualValues(t, 44*mib, r.Stats().Admitted)
		r.closeScopes(request, next)
	})
}

func TestGrowableThatTakesItsMaximumPaysForIt(t *testing.T) {
	onEachDevice(t, memory.Config{}, func(t *testing.T, r *rig) {
		s, model := r.stream(), r.scope(r, memory.ScopeConfig{Limit: 10 * mib})
		kv, err := model.AllocGrowable(s, mib, 20*mib)
		if r.Granule() == 0 {
			require.ErrorIs(t, err, memory.ErrQuota)
			kv, err = model.AllocGrowable(s, mib, 10*mib)
			require.EqualValues(t, 10*mib, model.Stats().Charged)
		} else {
			require.ErrorIs(t, errorOf(kv.Grow(11*mib)), memory.ErrQuota)
		}
		require.NoError(t, err)
		kv, err = kv.Grow(10 * mib)
		require.NoError(t, err)
		require.Equal(t, []int64{10 * mib, 10 * mib}, []int64{model.Stats().Allocated, model.Stats().Charged})
		r.free(kv)
		require.Zero(t, model.Stats().Charged)
	})
}

func TestScopeClosesUnderAnOpenLaunch(t *testing.T) {
	onEachDevice(t, memory.Config{Limit: 12 * mib}, func(t *testing.T, r *rig) {
		s, other := r.stream(), r.stream()
		request := r.admit(r, 8*mib)
		x := r.allocIn(request, s, 8*mib)
		finish := openLaunch(t, s, r.rawFill(x, 1), x.Write())
		r.closeScopes(request)
		require.ErrorIs(t, errorOf(r.TryAdmit(8*mib)), device.ErrOutOfMemory)
		finish()

		next, err := r.Admit(r.ctx, 8*mib)
		require.NoError(t, err)
		y := r.filledIn(next, other, 8*mib, 2)
		require.NoError(t, s.Wait(r.ctx))
		r.expectFilled(other, y, 2)
		r.closeScopes(next)
	})
}

func TestPoolCloseNamesTheScopeOfALeak(t *testing.T) {
	r := newRig(t, card{spec: "host"}, everything, memory.Config{Limit: 12 * mib})
	model := r.scope(r, memory.ScopeConfig{Name: "llama"})
	request := r.admit(model, 8*mib)
	x := r.allocIn(request, r.stream(), 100)
	waiter := inBackground(func() error { return errorOf(model.Admit(r.ctx, 8*mib)) })

	var leak *memory.LeakError
	require.ErrorAs(t, r.Close(), &leak)
	require.Equal(t, []memory.Leak{{Addr: x.Addr(), Size: 100, Kind: memory.KindDevice, Scope: request.Name()}}, withoutSites(leak))
	require.ErrorIs(t, <-waiter, memory.ErrClosed)
	require.Zero(t, r.Stats().Reserved)
}

func TestClearingShowsNoScopeAnothersBytes(t *testing.T) {
	onEachDevice(t, memory.Config{Limit: 16 * mib, HostLimit: 2 * mib, ClearBetweenScopes: true}, func(t *testing.T, r *rig) {
		type tenant struct {
			allocator
			mark byte
			live []memory.Buffer
		}
		tenants := []*tenant{
			{allocator: r, mark: 1}, {allocator: r.scope(r, memory.ScopeConfig{}), mark: 2},
			{allocator: r.scope(r, memory.ScopeConfig{}), mark: 3}, {allocator: r.admit(r, 5*mib), mark: 4},
		}
		streams, random := []*memory.Stream{r.stream(), r.stream()}, rand.New(rand.NewPCG(1, 2))
		kept := 0
		for step := range 150 {
			who, s := tenants[random.IntN(len(tenants))], streams[random.IntN(2)]
			size := 1 + random.Int64N([]int64{2 * kib, 100 * kib, 2 * mib}[random.IntN(3)])
			var b memory.Buffer
			var err error
			switch random.IntN(6) {
			case 0:
				b, err = who.AllocHost(s, size/8+1)
			case 1:
				if b, err = who.AllocGrowable(s, size, 3*mib); err == nil {
					b, _ = b.Grow(2*mib + size/2)
				}
			case 2:
				b, err = who.AllocPreferL3(s, size)
			default:
				b, err = who.Alloc(s, size)
			}
			if !errors.Is(err, device.ErrOutOfMemory) {
				require.NoError(t, err)
				got := make([]byte, b.Size())
				require.NoError(t, streams[step%2].Download(r.ctx, got, b))
				own := bytes.Count(got, []byte{who.mark})
				require.Equal(t, len(got), own+bytes.Count(got, []byte{0}), "step %d", step)
				kept += own
				require.NoError(t, s.Fill(b, who.mark))
				who.live = append(who.live, b)
			}
			for len(who.live) > random.IntN(3) {
				r.free(who.live[0])
				who.live = who.live[1:]
			}
			if last := tenants[3]; step%20 == 19 {
				r.closeScopes(last.allocator.(*memory.Scope))
				r.free(append(append(tenants[0].live, tenants[1].live...), tenants[2].live...)...)
				tenants[0].live, tenants[1].live, tenants[2].live = nil, nil, nil
				*last = tenant{allocator: r.admit(r, 5*mib), mark: last.mark + 1}
			}
		}
		require.Positive(t, kept, "a scope's own memory needs no clearing")
		for _, who := range tenants {
			r.free(who.live...)
		}
	})
}

// Everything that a server does with scopes, at once and on too little memory.
func TestScopesFromManyGoroutines(t *testing.T) {
	onEachDevice(t, memory.Config{Limit: 40 * mib}, func(t *testing.T, r *rig) {
		streams := []*memory.Stream{r.stream(), r.stream(), r.stream()}
		models := []*memory.Scope{r.scope(r, memory.ScopeConfig{Limit: 20 * mib}), r.scope(r, memory.ScopeConfig{Guarantee: 8 * mib})}
		var done sync.WaitGroup
		for g := range 12 {
			done.Go(func() {
				random := rand.New(rand.NewPCG(uint64(g), 0))
				for range 15 {
					ctx, cancel := context.WithCancel(r.ctx)
					if random.IntN(4) == 0 {
						go cancel()
					}
					size := 1 + random.Int64N(7*mib)
					request, err := models[g%2].Admit(ctx, size+kib)
					cancel()
					if errors.Is(err, context.Canceled) {
						continue
					} else if !assert.NoError(t, err) {
						return
					}
					if random.IntN(3) == 0 {
						done.Go(func() { assert.NoError(t, request.Close()) })
					}
					err = useRequest(r.ctx, request, streams[g%3], streams[random.IntN(3)], size, byte(g))
					if !errors.Is(err, memory.ErrClosed) && !errors.Is(err, memory.ErrFreed) {
						assert.NoError(t, err)
					}
					assert.NoError(t, request.Close())
				}
			})
		}
		done.Wait()
		for _, model := range models {
			require.LessOrEqual(t, model.Stats().PeakAllocated, int64(40*mib))
		}
		r.closeScopes(models...)
		request, err := r.Admit(r.ctx, 38*mib)
		require.NoError(t, err, "nothing is left set aside")
		r.closeScopes(request)
		require.Zero(t, r.Stats().Allocated)
	})
}

func useRequest(ctx context.Context, request *memory.Scope, s, other *memory.Stream, size int64, value byte) error {
	x, err := request.Alloc(s, size)
	if err != nil {
		return err
	}
	y, err := request.Alloc(other, 1)
	if err != nil {
		return err
	}
	end, err := x.Slice(size-1, 1)
	if err != nil {
		return err
	}
	got := make([]byte, 1)
	if err := errors.Join(s.Fill(end, value), other.Copy(y, end), x.Free(), request.Resize(kib), s.Download(ctx, got, y)); err != nil {
		return err
	}
	if got[0] != value {
		return errors.New("a wrong byte")
	}
	return other.Fill(y, 0xff)
}

func TestWarmPairInAScopeAllocatesNothing(t *testing.T) {
	r := newRig(t, card{spec: "host"}, everything, memory.Config{})
	s, model := r.stream(), r.scope(r, memory.ScopeConfig{Limit: 64 * mib, Guarantee: 16 * mib})
	for _, in := range []allocator{r, model, r.admit(model, 8*mib)} {
		r.free(r.allocIn(in, s, mib))
		before := r.Stats().DriverAllocs
		require.Zero(t, testing.AllocsPerRun(100, func() {
			b, _ := in.Alloc(s, mib)
			_ = b.Free()
		}))
		require.Equal(t, before, r.Stats().DriverAllocs)
	}
}
