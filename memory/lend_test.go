package memory_test

import (
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/memory"
)

func (r *rig) lend(to *memory.Stream, a memory.Access) (release func()) {
	r.t.Helper()
	release, err := to.Lend(a)
	require.NoError(r.t, err)
	r.t.Cleanup(release)
	return release
}

func TestLendRefuses(t *testing.T) {
	onEachDevice(t, memory.Config{}, func(t *testing.T, r *rig) {
		s, closed, e := r.stream(), r.stream(), r.engine(kib)
		other := newRig(t, card{spec: "host"}, everything, memory.Config{})
		x, freed, foreign := r.alloc(s, kib), r.alloc(s, kib), other.alloc(other.stream(), kib)
		fixed, err := e.BorrowReadOnly(e.addr, kib, nil)
		require.NoError(t, err)
		r.free(freed)
		require.NoError(t, closed.Close())
		refuses := func(s *memory.Stream, b memory.Buffer, want error) {
			t.Helper()
			release, err := s.Lend(b.Write())
			require.ErrorIs(t, err, want)
			require.Nil(t, release)
		}
		refuses(nil, x, memory.ErrInvalid)
		refuses(closed, x, memory.ErrClosed)
		refuses(s, memory.Buffer{}, memory.ErrInvalid)
		refuses(s, freed, memory.ErrFreed)
		refuses(s, foreign, memory.ErrInvalid)
		refuses(s, fixed, memory.ErrReadOnly)
		r.lend(s, fixed.Read())()
		finish := openLaunch(t, s, noWork, x.Read())
		refuses(e.Stream, x, memory.ErrConflict)
		finish()

		r.free(x, fixed, foreign)
		require.NoError(t, r.Trim(r.ctx))
		require.Zero(t, r.Stats().Reserved, "a refusal holds nothing")
	})
}

func TestLentMemoryStaysUntilTheLastRelease(t *testing.T) {
	const size = 3 * mib
	kinds := map[string]func(allocator, *memory.Stream, int64) (memory.Buffer, error){
		"device": allocator.Alloc, "pinned": allocator.AllocHost, "L3": allocator.AllocPreferL3,
		"growable": func(in allocator, s *memory.Stream, size int64) (memory.Buffer, error) {
			return in.AllocGrowable(s, size, 2*size)
		},
	}
	onEachDevice(t, memory.Config{}, func(t *testing.T, r *rig) {
		for name, alloc := range kinds {
			for _, scope := range []*memory.Scope{r.scope(r, memory.ScopeConfig{}), r.admit(r, 16*mib)} {
				s, consumer, later := r.stream(), r.stream(), r.stream()
				x, err := alloc(scope, s, size)
				require.NoError(t, err)
				require.NoError(t, s.Fill(x, 7))
				part := r.slice(x, size-kib, kib)
				var pinned []byte
				if x.Kind() == memory.KindHost {
					pinned = r.bytes(part)
				}
				first, last := r.lend(consumer, x.Write()), r.lend(consumer, part.Read())
				require.NoError(t, consumer.Wait(r.ctx))
				r.closeScopes(scope)
				require.NoError(t, s.Close())
				require.NoError(t, consumer.Close())
				first()
				first()
				require.NoError(t, r.Trim(r.ctx))

				next, err := alloc(r, later, size)
				require.NoError(t, err)
				require.NoError(t, later.Fill(next, 9))
				require.NoError(t, later.Wait(r.ctx))
				got := pinned
				if got == nil {
					got = make([]byte, kib)
					require.NoError(t, r.dev.Download(got, part.Addr()), name)
				}
				require.Equal(t, []byte{7, 7}, []byte{got[0], got[kib-1]}, name)
				r.free(next)
				last()
				require.NoError(t, later.Close())
			}
		}
		require.NoError(t, r.Close())
		requireEmpty(t, r.Stats())
	})
}

func TestOperationsOnALentBufferAreOrderedWithItsConsumer(t *testing.T) {
	onEachMix(t, memory.Config{}, func(t *testing.T, r *rig) {
		s, consumer := r.stream(), r.stream()
		x, before, after := r.filled(s, kib, 1), r.alloc(consumer, kib), r.alloc(consumer, kib)
		release := r.lend(consumer, x.Read())
		require.NoError(t, consumer.Launch(r.rawCopy(before, x)))
		require.NoError(t, s.Fill(x, 2))
		require.NoError(t, consumer.Launch(r.rawCopy(after, x)))
		r.expectFilled(consumer, before, 1)
		r.expectFilled(consumer, after, 2)
		release()

		release = r.lend(consumer, x.Write())
		require.NoError(t, consumer.Launch(r.rawFill(x, 3)))
		r.expectFilled(s, x, 3)
		release()
		r.free(x, before, after)
	})
}

func TestLendIsInNoOperationsWay(t *testing.T) {
	onEachDevice(t, memory.Config{}, func(t *testing.T, r *rig) {
		s, consumer := r.stream(), r.stream()
		x := r.growable(s, kib, 8*mib)
		release := r.lend(consumer, x.Write())
		x = r.grow(x, 3*mib)
		require.NoError(t, s.Launch(r.rawFill(x, 4), x.Write()))
		r.expectFilled(r.stream(), x, 4)
		r.free(x)
		require.NoError(t, r.Trim(r.ctx))
		require.EqualValues(t, 3*mib, r.Stats().Pending)

		var all sync.WaitGroup
		for range 4 {
			all.Go(release)
		}
		all.Wait()
		require.NoError(t, r.Trim(r.ctx))
		require.Zero(t, r.Stats().Pending)
		require.Zero(t, r.Stats().Reserved)
	})
}

func TestBufferDescribesItself(t *testing.T) {
	onEachDevice(t, memory.Config{}, func(t *testing.T, r *rig) {
		s, e := r.stream(), r.engine(kib)
		x, h := r.alloc(s, kib), r.allocHost(s, kib)
		fixed, err := e.BorrowReadOnly(e.addr, kib, nil)
		require.NoError(t, err)
		assert.False(t, x.Pinned())
		assert.Equal(t, r.dev.Capabilities().Pinned != nil, h.Pinned())
		type trait struct {
			kind     memory.Kind
			readOnly bool
		}
		traits := func(b memory.Buffer) trait { return trait{b.Kind(), b.ReadOnly()} }
		for b, want := range map[memory.Buffer]trait{x: {memory.KindDevice, false}, h: {memory.KindHost, false}, fixed: {memory.KindBorrowed, true}} {
			assert.Equal(t, want, traits(b))
			assert.Equal(t, want, traits(r.slice(b, 1, 1)))
			r.free(b)
			assert.Zero(t, traits(b))
			assert.Same(t, r.Pool, b.Pool())
		}
		assert.Zero(t, traits(memory.Buffer{}))
		assert.Nil(t, memory.Buffer{}.Pool())
	})
}
