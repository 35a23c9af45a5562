package memory_test

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/memory"
)

const (
	secret = 0xa1
	// junk is what the simulator's fresh memory holds.
	junk = 0xdb
)

// withPadding returns the bytes of b, and those past its end that the device's kernels may read.
func (r *rig) withPadding(s *memory.Stream, b memory.Buffer) []byte {
	r.t.Helper()
	got := make([]byte, b.Size())
	require.NoError(r.t, s.Download(r.ctx, got, b))
	if padding := r.dev.Info().Padding; padding > 0 && b.Kind() != memory.KindHost {
		past := make([]byte, padding)
		require.NoError(r.t, r.dev.Download(past, b.Addr()+device.Addr(b.Size())))
		got = append(got, past...)
	}
	return got
}

// requirePrivate checks that b holds only what nobody wrote, or the scope's own marks.
func (r *rig) requirePrivate(s *memory.Stream, b memory.Buffer, own ...byte) {
	r.t.Helper()
	got, allowed := r.withPadding(s, b), append([]byte{0, junk}, own...)
	count := 0
	for _, value := range allowed {
		count += bytes.Count(got, []byte{value})
	}
	if count < len(got) {
		i := slices.IndexFunc(got, func(value byte) bool { return !slices.Contains(allowed, value) })
		r.t.Fatalf("byte %d of a new buffer of %d is another's: %#x", i, b.Size(), got[i])
	}
}

// way is one of the ways to get a buffer.
type way struct {
	name string
	get  func(in allocator, s *memory.Stream) (memory.Buffer, error)
}

func plainWay(name string, size int64) way {
	return way{name, func(in allocator, s *memory.Stream) (memory.Buffer, error) { return in.Alloc(s, size) }}
}

func grownWay(name string, size, to, maximum int64) way {
	return way{name, func(in allocator, s *memory.Stream) (memory.Buffer, error) {
		b, err := in.AllocGrowable(s, size, maximum)
		if err != nil {
			return b, err
		}
		return b.Grow(to)
	}}
}

var ways = []way{
	plainWay("small", 1000), plainWay("large", 2*mib+77),
	{"pinned", func(in allocator, s *memory.Stream) (memory.Buffer, error) { return in.AllocHost(s, 70*kib) }},
	{"L3", func(in allocator, s *memory.Stream) (memory.Buffer, error) { return in.AllocPreferL3(s, 70*kib) }},
	grownWay("small growable", 100, 300*kib, 300*kib), grownWay("large growable", 100, 2*mib+77, 3*mib),
}

// owners makes each kind of owner, with the function that ends it.
var owners = map[string]func(r *rig) (allocator, func()){
	"pool": func(r *rig) (allocator, func()) { return r, func() {} },
	"scope": func(r *rig) (allocator, func()) {
		sc := r.scope(r, memory.ScopeConfig{})
		return sc, func() { r.closeScopes(sc) }
	},
	"request": func(r *rig) (allocator, func()) {
		request := r.admit(r, 4*mib)
		return request, func() { r.closeScopes(request) }
	},
}

// passOn has each way's buffer written by alice, freed, and then taken by bob.
func (r *rig) passOn(s *memory.Stream, alice, bob func(*rig) (allocator, func())) {
	r.t.Helper()
	for _, w := range ways {
		first, end := alice(r)
		b, err := w.get(first, s)
		require.NoError(r.t, err, w.name)
		require.NoError(r.t, s.Fill(b, secret))
		r.free(b)
		end()
		require.NoError(r.t, s.Wait(r.ctx))

		second, end := bob(r)
		b, err = w.get(second, s)
		require.NoError(r.t, err, w.name)
		r.requirePrivate(s, b)
		r.free(b)
		end()
	}
}

func TestNoOwnerSeesTheBytesOfTheOneBefore(t *testing.T) {
	for _, pair := range [][2]string{
		{"pool", "scope"}, {"pool", "request"}, {"scope", "scope"}, {"scope", "request"},
		{"scope", "pool"}, {"request", "request"}, {"request", "scope"}, {"request", "pool"},
	} {
		t.Run(pair[0]+" to "+pair[1], func(t *testing.T) {
			onEachDevice(t, memory.Config{Limit: 8 * mib}, func(_ *testing.T, r *rig) {
				r.passOn(r.stream(), owners[pair[0]], owners[pair[1]])
			})
		})
	}
}

func TestScopesInOneRequestAreKeptApart(t *testing.T) {
	onEachDevice(t, memory.Config{}, func(_ *testing.T, r *rig) {
		request := r.admit(r, 4*mib)
		itself := func(*rig) (allocator, func()) { return request, func() {} }
		nested := func(r *rig) (allocator, func()) {
			sc := r.scope(request, memory.ScopeConfig{})
			return sc, func() { r.closeScopes(sc) }
		}
		s := r.stream()
		r.passOn(s, nested, nested)
		r.passOn(s, nested, itself)
		r.passOn(s, itself, nested)
		r.closeScopes(request)
	})
}

func TestPaddingHoldsNoOtherScopesBytes(t *testing.T) {
	onEachDevice(t, memory.Config{}, func(t *testing.T, r *rig) {
		if r.dev.Info().Padding == 0 {
			t.Skip("the device has no padding")
		}
		s, alice, bob := r.stream(), r.scope(r, memory.ScopeConfig{}), r.scope(r, memory.ScopeConfig{})
		first := r.filledIn(alice, s, 64*kib, secret)
		r.free(first)
		second := r.allocIn(bob, s, 4*kib)
		require.Equal(t, first.Addr(), second.Addr())
		r.requirePrivate(s, second)
		r.closeScopes(alice, bob)
	})
}

func TestAViewHoldsNoOtherScopesBytes(t *testing.T) {
	onEachDevice(t, memory.Config{Limit: 12 * mib}, func(t *testing.T, r *rig) {
		r.needVirtualMemory(t)
		s, alice, bob := r.stream(), r.scope(r, memory.ScopeConfig{}), r.scope(r, memory.ScopeConfig{})
		var teeth []memory.Buffer
		for range 6 {
			teeth = append(teeth, r.filledIn(alice, s, 2*mib, secret))
		}
		r.free(teeth[0], teeth[2], teeth[4])
		for range 3 { // The view is built once, and is a hit after that.
			view := r.allocIn(bob, s, 6*mib)
			r.requirePrivate(s, view, 2)
			require.NoError(t, s.Fill(view, 2))
			r.free(view)
			home := r.allocIn(alice, s, 2*mib)
			r.requirePrivate(s, home, secret)
			require.NoError(t, s.Fill(home, secret))
			r.free(home)
		}
		r.expectFilled(s, teeth[1], secret)
		r.closeScopes(alice, bob)
	})
}

// soil leaves size bytes of the secret in the pool's idle memory.
func (r *rig) soil(s *memory.Stream, size int64) {
	r.t.Helper()
	alice := r.scope(r, memory.ScopeConfig{})
	r.filledIn(alice, s, size, secret)
	r.closeScopes(alice)
	require.NoError(r.t, s.Wait(r.ctx))
}

func TestWhatARequestGainsHoldsNoOtherScopesBytes(t *testing.T) {
	for name, gain := range map[string]func(r *rig, s *memory.Stream, request *memory.Scope) memory.Buffer{
		"resize": func(r *rig, s *memory.Stream, request *memory.Scope) memory.Buffer {
			r.filledIn(request, s, 2*mib, 2)
			require.NoError(r.t, request.Resize(8*mib))
			return r.allocIn(request, s, 3*mib)
		},
		"overdraft": func(r *rig, s *memory.Stream, request *memory.Scope) memory.Buffer {
			var teeth []memory.Buffer
			require.NoError(r.t, request.Resize(8*mib))
			for range 40 {
				teeth = append(teeth, r.filledIn(request, s, 200*kib, 2))
			}
			for i := 0; i < len(teeth); i += 2 {
				r.free(teeth[i])
			}
			b := r.allocIn(request, s, 3*mib+230*kib)
			require.Positive(r.t, request.Stats().Overdraft)
			return b
		},
		"growth past its first bytes": func(r *rig, s *memory.Stream, request *memory.Scope) memory.Buffer {
			r.needVirtualMemory(r.t.(*testing.T))
			b, err := request.AllocGrowable(s, mib, 1<<30)
			require.NoError(r.t, err)
			require.NoError(r.t, request.Resize(10*mib))
			return r.grow(b, 9*mib)
		},
	} {
		t.Run(name, func(t *testing.T) {
			onEachDevice(t, memory.Config{Limit: 16 * mib}, func(_ *testing.T, r *rig) {
				s := r.stream()
				if r.Granule() > 0 { // The memory is then in granules, which any request can use as they are.
					r.closeScopes(r.admit(r, 14*mib))
				}
				r.soil(s, 15*mib)
				request := r.admit(r, 4*mib)
				r.requirePrivate(s, gain(r, s, request), 2)
				r.closeScopes(request)
			})
		})
	}
}

func TestGrowthClearsOnlyWhatIsNew(t *testing.T) {
	for name, owner := range owners {
		t.Run(name, func(t *testing.T) {
			onEachDevice(t, memory.Config{Limit: 8 * mib}, func(t *testing.T, r *rig) {
				s := r.stream()
				r.soil(s, 7*mib)
				bob, end := owner(r)
				b, err := bob.AllocGrowable(s, 1, 3*mib)
				require.NoError(t, err)
				for _, size := range []int64{2, 700, 2*mib - 1, 2*mib + 1, 3 * mib} {
					require.NoError(t, s.Fill(b, 2))
					old := b
					b = r.grow(b, size)
					r.requirePrivate(s, b, 2)
					r.expectFilled(s, old, 2)
				}
				r.free(b)
				end()
			})
		})
	}
}

// tenant is an owner in a random program, who writes only its mark.
type tenant struct {
	allocator
	mark byte
	live []memory.Buffer
}

func TestNoMixOfOwnersAndBuffersShowsAnothersBytes(t *testing.T) {
	steps := 250
	if testing.Short() {
		steps = 80
	}
	onEachMix(t, memory.Config{Limit: 24 * mib, HostLimit: 2 * mib, L3Limit: 2 * mib}, func(t *testing.T, r *rig) {
		streams, random := []*memory.Stream{r.stream(), r.stream()}, rand.New(rand.NewPCG(3, 4))
		model := r.scope(r, memory.ScopeConfig{})
		tenants := []*tenant{{allocator: r, mark: 1}, {allocator: model, mark: 2}}
		var request *memory.Scope
		for step := range steps {
			if step%25 == 0 {
				if request != nil {
					r.closeScopes(request)
				}
				r.free(slices.Concat(tenants[0].live, tenants[1].live)...)
				tenants[0].live, tenants[1].live = nil, nil
				request = r.admit(model, 6*mib)
				mark := byte(3 + 2*step/25)
				tenants = append(tenants[:2], &tenant{allocator: request, mark: mark}, &tenant{allocator: r.scope(request, memory.ScopeConfig{}), mark: mark + 1})
			}
			who, s := tenants[random.IntN(len(tenants))], streams[random.IntN(2)]
			size := 1 + random.Int64N([]int64{2 * kib, 300 * kib, 3 * mib}[random.IntN(3)])
			var b memory.Buffer
			var err error
			switch random.IntN(8) {
			case 0:
				b, err = who.AllocHost(s, size/16+1)
			case 1:
				b, err = who.AllocPreferL3(s, size)
			case 2:
				if b, err = who.AllocGrowable(s, size, []int64{size + 9, 4 * mib, 20 * mib}[random.IntN(3)]); err == nil {
					b, _ = b.Grow(size + []int64{9, mib}[random.IntN(2)]) // A refusal leaves it as it was.
				}
			case 3:
				if err = request.Resize(2*mib + random.Int64N(6*mib)); err == nil {
					continue
				}
			default:
				b, err = who.Alloc(s, size)
			}
			if !errors.Is(err, device.ErrOutOfMemory) {
				require.NoError(t, err)
				r.requirePrivate(streams[step%2], b, who.mark)
				require.NoError(t, s.Fill(b, who.mark))
				who.live = append(who.live, b)
			}
			for len(who.live) > random.IntN(4) {
				r.expectFilled(s, who.live[0], who.mark)
				require.NoError(t, s.Fill(who.live[0], who.mark))
				r.free(who.live[0])
				who.live = who.live[1:]
			}
		}
		r.free(tenants[0].live...)
		r.closeScopes(model)
	})
}

func TestClearBetweenScopesZerosMemoryFreshFromTheDriver(t *testing.T) {
	for name, owner := range owners {
		t.Run(name, func(t *testing.T) {
			onEachDevice(t, memory.Config{ClearBetweenScopes: true}, func(t *testing.T, r *rig) {
				s := r.stream()
				for _, w := range ways {
					in, end := owner(r)
					b, err := w.get(in, s)
					require.NoError(t, err)
					got := r.withPadding(s, b)
					requireBytes(t, make([]byte, len(got)), got)
					require.NoError(t, s.Fill(b, secret))
					r.free(b)
					end()
					require.NoError(t, r.Trim(r.ctx))
				}
			})
		})
	}
}
