//go:build fake

package memory_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/fake"
	"github.com/sluice/sluice/memory"
)

// newLargeRig has a limit so large that requests get pages of many granules.
func newLargeRig(t *testing.T, m mix) simRig {
	return newSimRigOn(t, fake.Config{Memory: 16 * gib}, m, memory.Config{AllocTimeout: -1})
}

// fillUp takes all the memory that is left, with few buffers.
func (r simRig) fillUp(s *memory.Stream) *memory.Scope {
	sc := r.scope(r, memory.ScopeConfig{})
	for size := int64(8 * gib); size >= 512; {
		if _, err := sc.Alloc(s, size); err != nil {
			require.ErrorIs(r.t, err, device.ErrOutOfMemory)
			size /= 2
		}
	}
	return sc
}

// memoryCalls counts the driver calls that take, map or return memory.
func (r simRig) memoryCalls() int64 {
	return r.releases() + r.calls(fake.Malloc) + r.calls(fake.Create) + r.calls(fake.Reserve) + r.calls(fake.Map)
}

// useAsAStack allocates, grows and frees in reverse order, within the charges that the request's bytes allow.
func (r simRig) useAsAStack(request *memory.Scope, s *memory.Stream, random *rand.Rand, growables bool) {
	type entry struct {
		memory.Buffer
		maximum, charge int64
	}
	var stack []entry
	bytes := request.Stats().Limit
	left := bytes
	for range 40 {
		size := 1 + random.Int64N([]int64{4 * kib, bytes / 8, bytes / 2, bytes}[random.IntN(4)])
		var e entry
		var err error
		switch choice := random.IntN(6); {
		case choice == 0 && len(stack) > 0:
			e, stack = stack[len(stack)-1], stack[:len(stack)-1]
			r.free(e.Buffer)
			left += e.charge
			continue
		case choice == 1 && len(stack) > 0:
			if e := &stack[random.IntN(len(stack))]; e.maximum > 0 {
				e.Buffer = r.grow(e.Buffer, e.Size()+random.Int64N(e.maximum-e.Size()+1))
			}
			continue
		case choice == 2 && growables && r.ChargeGrowable(size) <= left:
			e.maximum, e.charge = size, r.ChargeGrowable(size)
			e.Buffer, err = request.AllocGrowable(s, 1+random.Int64N(size), size)
		case r.Charge(size) <= left:
			e.charge = r.Charge(size)
			e.Buffer, err = request.Alloc(s, size)
		default:
			continue
		}
		require.NoError(r.t, err)
		stack, left = append(stack, e), left-e.charge
	}
	if last := left &^ 511; last > 0 {
		r.allocIn(request, s, last)
	}
	for _, e := range stack {
		if e.maximum > 0 {
			r.grow(e.Buffer, e.maximum)
		}
	}
	require.Zero(r.t, request.Stats().Overdraft)
}

func TestARequestWithinItsChargesNeverFailsOnAFullLargeCard(t *testing.T) {
	for name, granular := range map[string]bool{"large pages": false, "granules": true} {
		for _, m := range []mix{everything, noVirtual} {
			t.Run(name+"/"+m.name, func(t *testing.T) {
				r := newLargeRig(t, m)
				s, random := r.stream(), rand.New(rand.NewPCG(5, 6))
				model := r.scope(r, memory.ScopeConfig{Granular: granular})
				var requests []*memory.Scope
				for round := range 6 {
					for len(requests) < 12 {
						requests = append(requests, r.admit(model, 1+random.Int64N([]int64{4 * mib, 40 * mib, 400 * mib}[random.IntN(3)])))
					}
					// Some stay unused, so that the next ones are made of what lies between them.
					random.Shuffle(len(requests), func(i, j int) { requests[i], requests[j] = requests[j], requests[i] })
					rest := r.fillUp(s)
					for _, request := range requests[:8] {
						r.useAsAStack(request, s, random, round > 0)
					}
					r.closeScopes(append(slices.Clone(requests[:8]), rest)...)
					requests = requests[8:]
					require.NoError(t, s.Wait(r.ctx))
					require.NoError(t, r.Validate())
				}
				r.closeScopes(model)
			})
		}
	}
}

func TestAGrowableThatFitsItsRequestMakesNoMapping(t *testing.T) {
	r := newLargeRig(t, everything)
	s := r.stream()
	for _, bytes := range []int64{3 * mib, 100 * mib, gib} {
		request := r.admit(r, bytes)
		before := r.memoryCalls()
		b, err := request.AllocGrowable(s, kib, bytes-mib)
		require.NoError(t, err)
		r.touch(s, b)
		for size := int64(2 * kib); size < bytes-mib; size *= 2 {
			r.free(r.allocIn(request, s, mib))
			b = r.grow(b, size)
		}
		r.expectFilled(s, r.slice(r.grow(b, bytes-mib), 0, 16), 1)
		require.Equal(t, before, r.memoryCalls())
		r.closeScopes(request)
	}
}

func TestAGrowableFollowsItsRequestThroughResize(t *testing.T) {
	for _, first := range []int64{4 * kib, mib, 4 * mib, 100 * mib} {
		for name, maximum := range map[string]int64{"huge maximum": 8 * gib, "maximum of the last size": 600 * mib} {
			t.Run(name, func(t *testing.T) {
				r := newLargeRig(t, everything)
				s := r.stream()
				r.closeScopes(r.admit(r, 4*gib)) // The idle memory is then all large pages.
				request := r.admit(r, first)
				small := r.allocIn(request, s, kib)
				b, err := request.AllocGrowable(s, first/2, maximum)
				require.NoError(t, err)
				r.touch(s, b)
				r.free(small)
				for size := first; size <= 600*mib; size = size*3 + 5 {
					neighbour := r.admit(r, 30*mib)
					require.NoError(t, request.Resize(r.ChargeGrowable(size)+mib))
					r.free(r.allocIn(request, s, mib))
					b = r.grow(b, size)
					r.closeScopes(neighbour)
				}
				r.expectFilled(s, r.slice(b, 0, 16), 1)
				r.closeScopes(request)
			})
		}
	}
}

func TestAGrowableWithAHugeMaximumReachesItsRequestsBytesOnAFullCard(t *testing.T) {
	r := newLargeRig(t, everything)
	s, request := r.stream(), r.admit(r, 100*mib)
	rest := r.fillUp(s)
	b, err := request.AllocGrowable(s, mib, 8*gib)
	require.NoError(t, err)
	r.touch(s, b)
	r.allocIn(request, s, mib)
	r.expectFilled(s, r.slice(r.grow(b, 96*mib), 0, 16), 1)
	r.closeScopes(request, rest)
}

func TestLaterRequestsOfANameCanFollowResizeOnAFullCard(t *testing.T) {
	r := newLargeRig(t, everything)
	s, first := r.stream(), r.scope(r, memory.ScopeConfig{Name: "chat"})
	require.NoError(t, errorOf(r.admit(first, 100*mib).AllocGrowable(s, mib, 8*gib)))
	r.closeScopes(first)

	request := r.admit(r.scope(r, memory.ScopeConfig{Name: "chat"}), 200*mib)
	rest := r.fillUp(s)
	b, err := request.AllocGrowable(s, mib, 8*gib)
	require.NoError(t, err)
	r.closeScopes(rest)
	require.NoError(t, s.Wait(r.ctx))
	require.NoError(t, request.Resize(600*mib))
	r.grow(b, 590*mib)
	r.closeScopes(request)
}

func TestAnAdmitThatFindsRoomCallsNoDriver(t *testing.T) {
	for _, m := range []mix{everything, noVirtual} {
		t.Run(m.name, func(t *testing.T) {
			r := newLargeRig(t, m)
			r.closeScopes(r.admit(r, 4*gib), r.admit(r, kib))
			before := r.calls(fake.AnyCall)
			var requests []*memory.Scope
			for _, bytes := range []int64{kib, 3 * mib, 100*mib + 1, gib, 64 * mib} {
				request, err := r.Admit(r.ctx, bytes)
				require.NoError(t, err)
				requests = append(requests, request, r.admit(r, bytes))
			}
			r.closeScopes(requests...)
			require.Equal(t, before, r.calls(fake.AnyCall))
		})
	}
}

func TestAlternatingRequestsAndBuffersStopCallingTheDriver(t *testing.T) {
	for name, size := range map[string]int64{"with room": 100 * mib, "on a full card": 1800 * mib} {
		for _, m := range []mix{everything, noVirtual} {
			for _, maximum := range []int64{0, size / 2, 15 * gib} {
				if m.name == noVirtual.name && maximum > size { // It would take its maximum at once.
					continue
				}
				t.Run(name+"/"+m.name, func(t *testing.T) {
					r := newLargeRig(t, m)
					s := r.stream()
					round := func() {
						var requests []*memory.Scope
						var buffers []memory.Buffer
						for i := range int64(8) {
							request := r.admit(r, size-i*mib)
							r.allocIn(request, s, size/4)
							if maximum > 0 {
								require.NoError(t, errorOf(request.AllocGrowable(s, mib, maximum)))
							}
							requests = append(requests, request)
						}
						r.closeScopes(requests...)
						require.NoError(t, s.Wait(r.ctx))
						for i := range int64(8) {
							buffers = append(buffers, r.alloc(s, size-i*mib))
						}
						r.free(buffers...)
						require.NoError(t, s.Wait(r.ctx))
					}
					for range 8 {
						round()
					}
					before, calls := r.Stats(), r.memoryCalls()
					for range 4 {
						round()
					}
					after := r.Stats()
					require.Equal(t, []int64{before.DriverAllocs, before.DriverFrees}, []int64{after.DriverAllocs, after.DriverFrees})
					if maximum < size { // Any other growable buffer is mapped each time.
						require.Equal(t, calls, r.memoryCalls())
					}
				})
			}
		}
	}
}
