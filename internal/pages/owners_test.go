package pages

import (
	"math"
	"math/rand/v2"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// runsOf returns the stretches of s whose owners in model are wanted.
func runsOf(model []Owner, base uint64, s Span, wanted func(Owner) bool) (runs []Span) {
	for addr := s.Addr; addr < s.End(); addr++ {
		switch n := len(runs); {
		case !wanted(model[addr-base]):
		case n > 0 && runs[n-1].End() == addr:
			runs[n-1].Size++
		default:
			runs = append(runs, Span{Addr: addr, Size: 1})
		}
	}
	return runs
}

func TestOwnersAgreeWithAnOwnerForEachByte(t *testing.T) {
	const size = 100
	owners := []Owner{0, 1, 2, 3, Clean}
	for _, base := range []uint64{0, 1 << 40, 1<<63 - size/2, 0xffff_8000_0000_0000, math.MaxUint64 - size} {
		random := rand.New(rand.NewPCG(base, 0))
		anySpan := func(least int64) Span {
			from := random.Int64N(size)
			return Span{Addr: base + uint64(from), Size: least + random.Int64N(min(size-from, 1+random.Int64N(size))+1-least)}
		}
		var o Owners
		model := make([]Owner, size)
		for step := range 3000 {
			s, owner := anySpan(0), owners[random.IntN(len(owners))]
			if step%200 == 199 {
				s = Span{Addr: base, Size: size}
				o.SetAll(owner)
			} else {
				o.Set(s, owner)
			}
			for addr := s.Addr; addr < s.End(); addr++ {
				model[addr-base] = owner
			}
			require.NoError(t, o.Validate())

			s, owner = anySpan(1), owners[1+random.IntN(len(owners)-1)]
			require.Equal(t, runsOf(model, base, s, func(had Owner) bool { return had != owner }) == nil, o.Has(s, owner))
			require.Equal(t, runsOf(model, base, s, func(had Owner) bool { return had != owner && had != Clean }), o.Dirty(s, owner))
			require.Equal(t, runsOf(model, base, s, func(had Owner) bool { return had == 0 || had == Clean }), o.Unclaimed(s))
		}
	}
}

func TestOwnersStayShallow(t *testing.T) {
	var depth func(*claim) int
	depth = func(c *claim) int {
		if c == nil {
			return 0
		}
		return 1 + max(depth(c.left), depth(c.right))
	}
	var o Owners
	for i := range 1 << 13 {
		o.Set(Span{Addr: uint64(i) << 21, Size: 1 << 21}, Owner(1+i%2))
	}
	assert.Less(t, depth(o.root.Load()), 50)
}

func TestWritersOfOtherAddressesNeverHideAnOwner(t *testing.T) {
	var o Owners
	var writers sync.WaitGroup
	for i := range 4 {
		writers.Go(func() {
			mine := Span{Addr: uint64(i) * 64, Size: 64}
			for round := range 2000 {
				owner := Owner(1 + (round+i)%3)
				o.Set(mine, owner)
				if !assert.True(t, o.Has(mine, owner)) {
					return
				}
			}
		})
	}
	writers.Wait()
	assert.NoError(t, o.Validate())
}

func TestOwnersValidateNoticesDamage(t *testing.T) {
	for name, root := range map[string]*claim{
		"empty":       {from: 4, to: 4, owner: 1},
		"no owner":    {from: 4, to: 8},
		"overlapping": {from: 4, to: 8, owner: 1, right: &claim{from: 7, to: 9, owner: 2}},
		"not joined":  {from: 4, to: 8, owner: 1, right: &claim{from: 8, to: 9, owner: 1}},
	} {
		var o Owners
		o.root.Store(root)
		assert.Error(t, o.Validate(), name)
	}
}
