package quota

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func recount(entries []*entry) sums {
	s := empty
	for i, e := range entries {
		if e.ticket == nil {
			s.running += e.size
			continue
		}
		if !e.parked {
			s.smallest, s.smallestSize = min(s.smallest, e.least), min(s.smallestSize, e.size*min(1, e.least))
		}
		if x := e.ticket.exemption; x.at != nil {
			if x.at == e {
				s.nextExempt = min(s.nextExempt, x.below)
			}
			continue
		}
		needs := e.eventual + e.size - e.least
		for _, later := range entries[i:] {
			if later.ticket == nil {
				needs += later.size
			}
		}
		s.worst, s.largest = max(s.worst, needs), max(s.largest, e.eventual)
	}
	return s
}

func TestALineAgreesWithARecount(t *testing.T) {
	r := rand.New(rand.NewPCG(3, 3))
	randomize := func(e *entry) {
		e.least = r.Int64N(50)
		e.size, e.eventual, e.parked, e.ticket = e.least+r.Int64N(5), r.Int64N(e.least+1), r.IntN(4) == 0, nil
		if r.IntN(3) > 0 {
			e.ticket = &Ticket{exemption: exemption{[]*entry{nil, nil, e, {}}[r.IntN(4)], 1 + r.Int64N(99)}}
		}
	}
	var l line
	var entries []*entry
	find := func(key int64) (int, bool) {
		return slices.BinarySearchFunc(entries, key, func(e *entry, key int64) int { return cmp.Compare(e.key, key) })
	}
	for range 5000 {
		key := r.Int64N(60) - 30
		switch i, found := find(key); {
		case !found:
			e := &entry{key: key}
			randomize(e)
			l.insert(e)
			entries = slices.Insert(entries, i, e)
		case r.IntN(2) == 0:
			randomize(entries[i])
			l.update(entries[i])
		default:
			l.remove(entries[i])
			entries = slices.Delete(entries, i, i+1)
		}

		key, most := r.Int64N(60)-30, r.Int64N(50)
		i, _ := find(key)
		before, rest := l.around(key)
		require.Equal(t, []sums{recount(entries[:i]), recount(entries[i:]), recount(entries)}, []sums{before, rest, l.root.total()})
		var want *entry
		if at := slices.IndexFunc(entries, func(e *entry) bool { return e.key > key && e.ticket != nil && !e.parked && e.least <= most }); at >= 0 {
			want = entries[at]
		}
		require.Same(t, want, l.root.first(key, func(s sums) bool { return s.smallest <= most }))
	}
}

func (e *entry) depth() int {
	if e == nil {
		return 0
	}
	return 1 + max(e.left.depth(), e.right.depth())
}

func TestALineStaysShallow(t *testing.T) {
	for _, stride := range []int64{1, 2, 3, 1024} {
		var l line
		for i := range int64(1 << 14) {
			l.insert(&entry{key: i * stride})
		}
		assert.Less(t, l.root.depth(), 3*14)
	}
}
