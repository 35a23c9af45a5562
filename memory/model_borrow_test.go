package memory_test

import (
	"slices"
	"sync"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// borrowTwice works on the same bytes through two borrows, and through the pool's own
// buffer if they are the pool's. All of them share the model's bytes.
func (m *model) borrowTwice(t *rapid.T) {
	if rapid.Bool().Draw(t, "the pool's") {
		m.useAliases(t, m.live[m.pick(t, modelBuffer.inMainMemory)], nil)
		return
	}
	const size = 8 * kib
	pool := m.pool(t)
	r := m.rigs[pool]
	addr, err := r.dev.Alloc(size)
	require.NoError(t, err)
	var borrows sync.WaitGroup
	borrows.Add(1)
	whole, err := m.stream(t, pool).Borrow(addr, size, borrows.Done)
	require.NoError(t, err)
	b := modelBuffer{Buffer: whole, want: make([]byte, size), pool: pool}
	m.overwrite(t, b)
	m.useAliases(t, b, &borrows)
	borrows.Wait()
	require.NoError(t, r.dev.Free(addr, size))
}

// useAliases borrows two parts of b, uses all three, and frees the borrows. If b is
// one itself, released counts them.
func (m *model) useAliases(t *rapid.T, b modelBuffer, released *sync.WaitGroup) {
	r, aliases, own := m.rigs[b.pool], []modelBuffer{b}, 0
	if released == nil {
		own = 1
	}
	for range 2 {
		var release func()
		if released != nil {
			released.Add(1)
			release = released.Done
		}
		part := m.part(t, b, drawLength(t))
		var err error
		part.Buffer, err = m.stream(t, b.pool).Borrow(part.Addr(), part.Size(), release)
		require.NoError(t, err)
		aliases = append(aliases, part)
	}
	for range rapid.IntRange(2, 5).Draw(t, "uses") {
		i := rapid.IntRange(0, len(aliases)-1).Draw(t, "alias")
		switch use := rapid.SampledFrom([]string{"write", "read", "write", "free"}).Draw(t, "use"); {
		case use == "write":
			m.overwrite(t, aliases[i])
		case use == "free" && i >= own && len(aliases) > 1:
			r.free(aliases[i].Buffer)
			aliases = slices.Delete(aliases, i, i+1)
		default:
			r.expect(m.stream(t, b.pool), aliases[i].Buffer, aliases[i].want)
		}
	}
	for _, borrowed := range aliases[own:] {
		r.free(borrowed.Buffer)
	}
}
