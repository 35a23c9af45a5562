package pages

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/internal/backing"
)

// tableOf lays pages side by side from address zero.
func tableOf(sizes ...int64) *Table {
	t := new(Table)
	var addr uint64
	for _, size := range sizes {
		t.Add(&Page{Span: Span{Addr: addr, Size: size}, Handle: &backing.Handle{Size: size}})
		addr += uint64(size)
	}
	return t
}

func between(from, to uint64) Span { return backing.Between(from, to) }

func addrsOf(pages []*Page) (addrs []uint64) {
	for _, p := range pages {
		addrs = append(addrs, p.Addr)
	}
	return addrs
}

func TestTableFindsPagesByAddress(t *testing.T) {
	table := tableOf(10, 10, 10, 10)
	assert.Equal(t, []uint64{0, 10, 20}, addrsOf(table.Meeting(between(9, 21))))
	assert.Equal(t, []uint64{10}, addrsOf(table.Meeting(between(10, 20))))
	assert.Equal(t, []uint64{10}, addrsOf(table.Within(between(9, 21))))
	assert.Empty(t, table.Within(between(11, 19)))
	table.Remove(between(19, 21))
	assert.Equal(t, []uint64{0, 30}, addrsOf(table.All()))
	assert.Empty(t, table.Meeting(between(10, 30)))
}

func TestScatteredUsesTheEndsOfPagesThatArePartlyInUse(t *testing.T) {
	l := tableOf(10, 10, 10, 10, 10).Scattered([]Span{between(6, 10), between(20, 30), between(40, 47)}, 19)
	assert.Equal(t, []uint64{0, 20, 40}, addrsOf(l.Pages))
	assert.Equal(t, []Part{{between(6, 10), 0}, {between(20, 30), 1}, {between(40, 45), 2}}, l.Parts)
	assert.EqualValues(t, 6, l.Offset)
	assert.Zero(t, l.Missing)
}

func TestFinishAddsThePageThatCouldNotCompleteTheLayout(t *testing.T) {
	l := tableOf(10, 10, 10).Scattered([]Span{between(0, 10), between(20, 27)}, 25)
	require.EqualValues(t, 15, l.Missing)
	require.EqualValues(t, 7, l.Spare())
	l.Finish(5)
	assert.Equal(t, []Part{{between(0, 10), 0}, {between(20, 25), 1}}, l.Parts)
	assert.EqualValues(t, 10, l.Missing)
}

func TestWholeLayoutsChooseTheirPages(t *testing.T) {
	table, idle := tableOf(10, 10, 10, 10, 10, 20), []Span{between(0, 10), between(20, 70)}
	assert.Equal(t, []uint64{0, 20}, addrsOf(table.Whole(idle, 20).Pages), "the shortest spans go first")
	assert.Equal(t, []uint64{40, 50}, addrsOf(table.WholeFromTop(idle, 30).Pages))
	assert.Equal(t, []Part{{between(20, 50), 1}}, table.Granules(idle, 30, 10).Parts, "neighbours need no range")
	assert.EqualValues(t, 20, table.Granules(idle, 60, 10).Missing)
}

func TestLayoutsUseOnlyIdleMemoryAndLeaveNoGap(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 2000 {
		sizes := make([]int64, 1+random.IntN(8))
		for i := range sizes {
			sizes[i] = 4 << random.IntN(3)
		}
		table := tableOf(sizes...)
		end := uint64(TotalSize(table.All()))
		var idle []Span
		for addr := random.Uint64N(3); addr < end; addr = idle[len(idle)-1].End() + 1 + random.Uint64N(6) {
			idle = append(idle, between(addr, min(end, addr+1+random.Uint64N(30))))
		}
		size := 4 * (1 + random.Int64N(12))

		scattered := table.Scattered(idle, size)
		for i, l := range []Layout{scattered, table.Whole(idle, size), table.WholeFromTop(idle, size), table.Granules(idle, size, 4)} {
			// Byte by byte, a range of the pages must show the parts in their order.
			var parts, mapped []uint64
			for _, part := range l.Parts {
				require.True(t, idle[part.Idle].Contains(part.Span))
				parts = appendAddrs(parts, part.Span)
			}
			for _, p := range l.Pages {
				mapped = appendAddrs(mapped, p.Span)
			}
			require.GreaterOrEqual(t, l.Missing, int64(0))
			require.Len(t, parts, int(size-l.Missing))
			require.True(t, slices.Equal(parts, mapped[l.Offset:][:len(parts)]))
			require.Len(t, slices.Compact(slices.Sorted(slices.Values(mapped))), len(mapped), "a page is used twice")
			if i > 0 || l.Missing > 0 {
				require.Len(t, mapped[l.Offset:], len(parts), "more pages could not follow")
			}
		}
	}
}

func appendAddrs(addrs []uint64, s Span) []uint64 {
	for addr := s.Addr; addr < s.End(); addr++ {
		addrs = append(addrs, addr)
	}
	return addrs
}
