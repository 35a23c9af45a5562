package pages

import (
	"errors"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/internal/backing"
	"github.com/sluice/sluice/internal/backing/cardtest"
)

const granule = cardtest.Granule

var errRefused = errors.New("the driver refused")

// rig has four pages with homes side by side, of which the last is in another segment, and an empty range.
type rig struct {
	*Range
	t      *testing.T
	card   *cardtest.Card
	supply *backing.Supply
	table  Table
	page   []*Page
}

func newRig(t *testing.T) *rig {
	r := &rig{t: t, card: cardtest.New(cardtest.Config{Memory: 4 * granule, Virtual: true})}
	t.Cleanup(func() { assert.NoError(t, r.card.Close()) })
	r.supply = r.card.Supply(0)
	for i := range uint64(4) {
		handle, err := r.supply.Virtual.Create(granule)
		require.NoError(t, err)
		r.table.Add(&Page{Span: Span{Addr: i * granule, Size: granule}, Handle: handle, Segment: i / 3})
	}
	r.page = slices.Clone(r.table.All())
	var err error
	r.Range, err = NewRange(r.supply.Virtual, 4*granule)
	require.NoError(t, err)
	return r
}

func (r *rig) extend(pages ...*Page) {
	mapping, err := r.Map(pages, false)
	require.NoError(r.t, err)
	mapping.Extend()
	require.NoError(r.t, r.table.Validate())
}

func (r *rig) assertGone() {
	assert.Zero(r.t, r.card.Ranges())
	assert.Zero(r.t, r.supply.Virtual.Mappings())
	for _, p := range r.page {
		assert.Empty(r.t, p.Ranges())
	}
}

func TestRangeJoinsHomesOnlyWithinASegment(t *testing.T) {
	r := newRig(t)
	r.Offset = 512
	r.extend(r.page[1], r.page[2])
	r.extend(r.page[3], r.page[0])
	assert.Equal(t, r.Addr+512, r.Start())
	assert.Equal(t, []Span{between(granule+512, 3*granule), between(3*granule, 4*granule), between(0, 512)}, slices.Collect(r.Homes(3*granule)))
	assert.Equal(t, []Span{between(granule+512, granule+1024)}, slices.Collect(r.Homes(512)))
	require.NoError(t, r.supply.Releases.Try(r.Drop()))
	r.assertGone()
}

func TestRangeServesOnlySizesThatReachItsLastPage(t *testing.T) {
	r := newRig(t)
	r.extend(r.page[0], r.page[2])
	assert.True(t, r.IsGranules(2*granule))
	r.Offset = 512
	assert.False(t, r.IsGranules(2*granule))
	for size, serves := range map[int64]bool{granule - 512: false, granule: true, 2*granule - 512: true, 2 * granule: false} {
		assert.Equal(t, serves, r.Serves(size), size)
	}
}

func TestAliasesLeaveNoTraceInTheirPages(t *testing.T) {
	r := newRig(t)
	r.extend(r.page[0].Alias(1<<30, 1<<30))
	assert.Empty(t, r.page[0].Ranges())
	assert.Equal(t, []Span{{Addr: 1 << 30, Size: granule}}, slices.Collect(r.Homes(granule)))
	assert.NoError(t, r.validate())
}

// failExtension maps one page of two, and returns the job that undoes that.
func (r *rig) failExtension() backing.Job {
	maps := 0
	r.card.Intercept(func(cardtest.Call) error {
		if maps++; maps == 2 {
			return errRefused
		}
		return nil
	})
	mapping, err := r.Map(r.page[1:3], false)
	require.ErrorIs(r.t, err, errRefused)
	return mapping.Undo()
}

func TestRangeIsBrokenUntilAFailedExtensionIsUndone(t *testing.T) {
	r := newRig(t)
	r.extend(r.page[0])
	undo := r.failExtension()
	r.card.Refuse(errRefused, cardtest.Unmap)
	require.ErrorIs(t, r.supply.Releases.Try(undo), errRefused)
	assert.True(t, r.Broken())
	assert.EqualValues(t, granule, r.Size)

	r.card.Intercept(nil)
	_, err := r.supply.Releases.BeginWithRetries(nil).Run()
	require.NoError(t, err)
	assert.False(t, r.Broken())
	r.extend(r.page[1:3]...)
	assert.EqualValues(t, 3, r.supply.Virtual.Mappings())
}

func TestAddressesGoBackOnceAfterBothTheDropAndTheUndo(t *testing.T) {
	for _, order := range [][2]int{{0, 1}, {1, 0}} {
		r := newRig(t)
		r.extend(r.page[0])
		jobs := []backing.Job{r.failExtension(), r.Drop()}
		require.NoError(t, r.supply.Releases.Try(jobs[order[0]]))
		assert.Zero(t, r.card.Count(cardtest.Unreserve))

		r.card.Refuse(errRefused, cardtest.Unreserve)
		require.ErrorIs(t, r.supply.Releases.Try(jobs[order[1]]), errRefused)
		r.card.Intercept(nil)
		_, err := r.supply.Releases.BeginWithRetries(nil).Run()
		require.NoError(t, err)
		r.assertGone()
	}
}

func TestValidateNoticesDamageToPagesAndRanges(t *testing.T) {
	for complaint, damage := range map[string]func(*rig){
		"overlaps another":        func(r *rig) { r.page[3].Addr-- },
		"has a handle of":         func(r *rig) { r.page[3].Size-- },
		"which does not map it":   func(r *rig) { r.page[3].ranges = []*Range{r.Range} },
		"does not list the range": func(r *rig) { r.page[2].ranges = nil },
		"and homes of":            func(r *rig) { r.homes[0].Size-- },
	} {
		r := newRig(t)
		r.extend(r.page[0], r.page[2])
		damage(r)
		assert.ErrorContains(t, r.table.Validate(), complaint)
	}
}
