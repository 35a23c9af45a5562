package backing_test

import (
	"errors"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/internal/backing"
	"github.com/sluice/sluice/internal/backing/cardtest"
)

const (
	mib     = 1 << 20
	granule = cardtest.Granule
)

var errRefused = errors.New("the driver refused")

// rig lives in a synctest bubble, so that time is exact and a wait that never ends fails the test.
type rig struct {
	*backing.Supply
	t    *testing.T
	card *cardtest.Card
}

func run(t *testing.T, config cardtest.Config, limit int64, test func(*testing.T, *rig)) {
	synctest.Test(t, func(t *testing.T) {
		card := cardtest.New(config)
		defer func() { assert.NoError(t, card.Close()) }()
		test(t, &rig{card.Supply(limit), t, card})
		assert.Empty(t, card.Reports())
	})
}

func runOnPlainCard(t *testing.T, test func(*testing.T, *rig)) {
	run(t, cardtest.Config{Memory: 16 * mib, Virtual: true}, 0, test)
}

func (r *rig) take(size int64) backing.Allocation {
	r.t.Helper()
	a, err := r.Take(size)
	require.NoError(r.t, err)
	return a
}

func (r *rig) assertReserved(size int64) {
	r.t.Helper()
	assert.Equal(r.t, size, r.Reserved.Now())
	assert.Equal(r.t, size, r.card.Held())
	assert.NoError(r.t, r.Validate())
}

func TestSupplyCountsWhatTheDriverHolds(t *testing.T) {
	runOnPlainCard(t, func(t *testing.T, r *rig) {
		a := r.take(mib)
		r.take(2 * mib)
		r.assertReserved(3 * mib)
		assert.True(t, r.Meets(backing.Span{Addr: a.End() - 1, Size: 2}))
		assert.False(t, r.Meets(backing.Span{Addr: a.End(), Size: 2}))
		assert.False(t, r.Meets(backing.Span{Addr: a.Addr - 2, Size: 2}))

		require.NoError(t, r.Releases.Try(r.Free(a)))
		r.assertReserved(2 * mib)
		assert.False(t, r.Meets(a.Span))
		allocs, frees := r.Calls()
		assert.Equal(t, [2]int64{2, 1}, [2]int64{allocs, frees})

		r.card.Refuse(device.ErrOutOfMemory, cardtest.Alloc)
		_, err := r.Take(mib)
		require.ErrorIs(t, err, device.ErrOutOfMemory)
		r.assertReserved(2 * mib)
	})
}

func TestLimitRefusesWithoutAskingTheDriver(t *testing.T) {
	run(t, cardtest.Config{Memory: 16 * mib}, 4*mib+100, func(t *testing.T, r *rig) {
		assert.EqualValues(t, 4*mib, r.Limit)
		r.take(3 * mib)
		_, err := r.Take(mib + r.Unit)
		require.ErrorIs(t, err, backing.ErrNoRoom)
		assert.Equal(t, 1, r.card.Count(cardtest.Alloc))
		r.take(r.Room())
		r.assertReserved(4 * mib)
	})
}

func TestMisalignedDriverCostsOneCallAndSomeSlack(t *testing.T) {
	run(t, cardtest.Config{Memory: 16 * mib, Skew: 64}, 4*mib, func(t *testing.T, r *rig) {
		for _, size := range []int64{mib, 3*mib - 2*cardtest.Alignment} {
			a := r.take(size)
			assert.Zero(t, a.Addr%cardtest.Alignment)
			assert.True(t, a.Size == size && a.Taken.Contains(a.Span))
		}
		assert.Equal(t, 3, r.card.Count(cardtest.Alloc))
		r.assertReserved(4 * mib)
	})
}

// repeating is a driver that gives every caller the same address.
type repeating struct{ *cardtest.Card }

func (repeating) Alloc(int64) (device.Addr, error) { return mib, nil }

func TestMemoryThatOverlapsWhatIsHeldIsRefusedAndNotFreed(t *testing.T) {
	runOnPlainCard(t, func(t *testing.T, r *rig) {
		s := backing.NewCard(repeating{r.card}, backing.Owner{}).Main(0)
		_, err := s.Take(mib)
		require.NoError(t, err)
		_, err = s.Take(mib)
		require.ErrorContains(t, err, "overlap")
		assert.EqualValues(t, mib, s.Reserved.Now())
		assert.Zero(t, r.card.Count(cardtest.Free))
	})
}

func TestSpansFarApartShareNothing(t *testing.T) {
	low, high := backing.Span{Addr: mib, Size: mib}, backing.Span{Addr: 0xffff_8000_0000_0000, Size: mib}
	assert.Zero(t, low.Intersect(high).Size)
	assert.Equal(t, backing.Between(mib+1, 2*mib), low.Intersect(backing.Span{Addr: mib + 1, Size: mib}))
}

func TestHostMemoryIsOrdinaryPagesOnACardThatCannotPin(t *testing.T) {
	runOnPlainCard(t, func(t *testing.T, r *rig) {
		s := r.Card.Pinned(mib)
		a, err := s.Take(mib)
		require.NoError(t, err)
		assert.Len(t, a.Bytes, mib)
		assert.True(t, s.OnHost && !s.KeepIdle)
		require.NoError(t, s.Releases.Try(s.Free(a)))
		assert.Zero(t, s.Reserved.Now())
	})
}

func TestSampleTellsOthersMemoryFromOwn(t *testing.T) {
	run(t, cardtest.Config{Memory: 16 * mib}, 12*mib, func(t *testing.T, r *rig) {
		assert.Equal(t, backing.Sample{Capacity: 12 * mib}, r.LastSample())
		r.take(2 * mib)
		_, err := r.card.Alloc(6 * mib)
		require.NoError(t, err)
		assert.Equal(t, backing.Sample{Known: true, Free: 8 * mib, Foreign: 6 * mib, Capacity: 10 * mib}, r.Sample())
		assert.EqualValues(t, 6*mib, r.LastSample().Foreign)
	})
}

func TestOldBytesConcernEverySupplyOfOneCard(t *testing.T) {
	runOnPlainCard(t, func(t *testing.T, r *rig) {
		same, other := r.card.Supply(0), cardtest.New(cardtest.Config{}).Supply(0)
		assert.False(t, same.MayHoldOldBytes())
		r.NoteUsedGoesBack(false)
		assert.True(t, same.MayHoldOldBytes())
		assert.False(t, other.MayHoldOldBytes())
		assert.False(t, same.MayHoldScopesBytes())
		r.NoteUsedGoesBack(true)
		assert.True(t, same.MayHoldScopesBytes())
		assert.False(t, other.MayHoldScopesBytes())
	})
}

func TestValidateNoticesAWrongCountAndAPassedLimit(t *testing.T) {
	run(t, cardtest.Config{Memory: 16 * mib, Virtual: true}, granule, func(t *testing.T, r *rig) {
		r.Reserved.Add(1)
		require.Error(t, r.Validate())
		r.Reserved.Sub(1)
		r.create(1)
		require.NoError(t, r.Validate())
		r.create(1)
		require.Error(t, r.Validate())
	})
}
