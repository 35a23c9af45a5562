package heap

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/internal/backing/cardtest"
	"github.com/sluice/sluice/internal/gauge"
)

// sound is a heap with one of everything.
type sound struct {
	*Heap
	inner *Region
	view  *View  // kept by the stock
	free  *Block // in the stock
	used  *Block // in a stream's cache
}

func newSound(t *testing.T) sound {
	r := &rig{t: t, card: cardtest.New(cardtest.Config{Memory: 16 * mib, Virtual: true})}
	r.heap = New(Config{Supply: r.card.Supply(0), Allocated: new(gauge.Gauge), FirstOwner: firstOwner})
	t.Cleanup(func() { require.NoError(t, r.card.Close()) })
	r.main = &space{Heap: r.heap, caches: make(map[*stream]*Cache)}
	r.scatter()
	r.mustReserve(6 * mib).Return()

	s := sound{Heap: r.heap, inner: r.regionOf(r.mustReserve(2 * mib)).region, view: r.heap.main.stock.cache.views[0]}
	p, err := r.heap.Search(r.main.need(r.stream(), 2*mib))
	require.NoError(t, err)
	s.used = p.Block
	s.free = slices.Collect(s.main.stock.cache.arena.Unused)[0]
	require.NoError(t, s.Validate())
	require.NoError(t, s.inner.Validate())
	return s
}

func TestValidateNoticesDamage(t *testing.T) {
	for complaint, damage := range map[string]func(sound){
		"does not continue its segment": func(s sound) { s.used.Addr++ },
		"order of their locks":          func(s sound) { s.common.serial = 1000 },
		"do not suit its state":         func(s sound) { s.free.Stamp = 1 },
		"where it does not belong":      func(s sound) { s.view.cache = nil },
		"does not own its part":         func(s sound) { s.view.parts = []*Block{s.used} },
		"bytes of views are counted":    func(s sound) { s.viewBytes++ },
		"has pages behind":              func(s sound) { s.table.Remove(spanOf(s.used)) },
		"count as set aside":            func(s sound) { s.SetAside().Add(1) },
		"count as outlived":             func(s sound) { s.main.stock.outlived.Add(-1) },
		"belongs to no view":            func(s sound) { clear(s.main.stock.viewOf) },
		"more than is reserved":         func(s sound) { s.Supply.Reserved.Sub(1) },
		"count as reserved":             func(s sound) { s.Supply.Reserved.Add(1) },
		"has a handle of":               func(s sound) { s.table.All()[0].Handle.Size++ },
	} {
		t.Run(complaint, func(t *testing.T) {
			s := newSound(t)
			damage(s)
			require.ErrorContains(t, s.Validate(), complaint)
		})
	}
}

func TestValidateNoticesDamageInARegion(t *testing.T) {
	for complaint, damage := range map[string]func(*Region){
		"the chunk at":      func(r *Region) { r.chunks[0].held-- },
		"the region counts": func(r *Region) { r.overdraft.Add(r.Size() + 1) },
		"do not suit its state": func(r *Region) {
			for b := range r.common.arena.Held() {
				b.Data = nil
			}
		},
	} {
		t.Run(complaint, func(t *testing.T) {
			s := newSound(t)
			damage(s.inner)
			require.ErrorContains(t, s.inner.Validate(), complaint)
		})
	}
}
