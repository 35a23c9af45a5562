package memory_test

import (
	"bytes"
	"slices"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/sluice/sluice/memory"
)

// modelLend is a buffer that was freed while a consumer has it.
type modelLend struct {
	modelBuffer
	consumer *memory.Stream
	release  func()
}

// lend has a consumer write a buffer and release it at once, or else keep one that is freed.
func (m *model) lend(t *rapid.T) {
	i := m.pick(t, func(b modelBuffer) bool { return !b.host && !b.l3 })
	b, r := m.live[i], m.rigs[m.live[i].pool]
	kept, s := rapid.Bool().Draw(t, "kept"), m.stream(t, b.pool)
	if kept {
		s = r.stream() // which housekeeping leaves open
	}
	release, err := s.Lend(b.Write())
	require.NoError(t, err)
	if kept {
		m.live, m.lends = slices.Delete(m.live, i, i+1), append(m.lends, modelLend{b, s, release})
		r.free(b.Buffer)
		m.allocLike(t, b.pool, false, b.Size())
		return
	}
	defer release()
	value := rapid.Byte().Draw(t, "value")
	require.NoError(t, s.Launch(r.rawFill(b.Buffer, value)))
	copy(b.want, bytes.Repeat([]byte{value}, len(b.want)))
}

func (m *model) release(t *rapid.T) {
	if len(m.lends) == 0 {
		t.Skip("nothing is lent")
	}
	l, r := m.lends[0], m.rigs[m.lends[0].pool]
	seen, err := l.consumer.Borrow(l.Addr(), l.Size(), nil)
	require.NoError(t, err)
	r.expect(l.consumer, seen, l.want)
	r.free(seen)
	require.NoError(t, l.consumer.Launch(r.rawFill(l.Buffer, 0xdd))) // still queued at the reuse
	l.release()
	m.lends = m.lends[1:]
	require.NoError(t, l.consumer.Close())
}

// makeRoom releases what an allocation might otherwise wait for in vain.
func (m *model) makeRoom(t *rapid.T, pool int, size int64) {
	st := m.rigs[pool].Stats()
	size += 2 * mib // for padding, and whole handles
	for st.LargestFree < size && st.Reserved+size > m.limit && len(m.lends) > 0 {
		m.release(t)
	}
}
