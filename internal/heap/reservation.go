package heap

import (
	"slices"
	"time"

	"github.com/sluice/sluice/internal/backing"
	"github.com/sluice/sluice/internal/pages"
	"github.com/sluice/sluice/internal/timeline"
)

// refusalLife is how long a waiting caller believes a refusal by the driver.
const refusalLife = time.Second

// Reservation is one range of addresses with memory behind it, set aside for an owner who
// is no stream. To the heap it is Used blocks of the stock.
type Reservation struct {
	heap    *mainHeap
	span           // its addresses, once it is mapped
	homes   []span // of those addresses, in order
	virtual bool   // it consists of pages
	// inherited is the work that came with the memory, which its users must follow.
	inherited timeline.Stamps
	unmapped  *pages.Layout // what Map still has to map
	promised  int64         // mappings, one for each granule

	// The rest is guarded by the lock of the stock.
	view  *View           // that joins the parts, if they are scattered
	parts []*Block        // less what was given back
	past  timeline.Stamps // on what was given back, which the view must outlast too
}

// Refusal remembers where the driver last refused to grow the heap for one caller, so
// that its retries neither ask again at once, nor give idle memory back in vain.
type Refusal struct {
	err      error
	reserved int64
	at       time.Time
}

// Terms says how a reservation is to be made.
type Terms struct {
	// Need has no Stream or Cache, and a Size that is a multiple of the supply's unit.
	Need
	// Granules asks for whole pages of one granule, which a region can map again one by one.
	Granules bool
	Known    *Refusal
}

// Reserve searches all of the heap, and grows it if need be. If there is no memory, the
// error is a [*Shortage].
func (h *Heap) Reserve(terms Terms) (*Reservation, error) {
	main, vm := h.main, h.Supply.Virtual
	terms.Cache = &main.stock.cache
	terms.Plain = terms.Plain || terms.Size < h.Granule()
	m := h.newMiss(terms.Need, h.reservationRequest(terms.Size))
	if known := terms.Known; known.err != nil && time.Since(known.at) < refusalLife {
		m.refusal, m.remembered = known.err, max(0, h.Supply.Limit-known.reserved)
	}
	var promised int64
	if terms.Granules {
		m.strategy, promised = &inGranules, terms.Size/vm.Granule
		if err := h.promiseMappings(promised); backing.IsMappingRefusal(err) {
			return nil, &Shortage{Size: terms.Size, Refusal: err}
		} else if err != nil {
			return nil, err
		}
	}
	p, err := m.run()
	if err != nil {
		if promised > 0 {
			vm.Unpromise(promised)
		}
		if m.refusedAt > 0 {
			*terms.Known = Refusal{m.refusal, m.refusedAt - 1, time.Now()}
		}
		return nil, err
	}

	main.stock.mu.Lock()
	parts := []*Block{p.Block}
	if p.View != nil {
		parts = slices.Clone(p.View.parts)
	}
	r := main.newReservationLocked(terms.Size, parts, m.inherited)
	r.promised = promised
	if p.View != nil {
		r.useViewLocked(p.View)
	}
	main.stock.mu.Unlock()
	if m.built {
		main.unmap((*mainHeap).chooseSpent)
	}
	return r, nil
}

func (h *Heap) promiseMappings(granules int64) error {
	vm := h.Supply.Virtual
	if vm.Promise(granules) == nil {
		return nil
	}
	if _, err := h.shedViews(time.Now(), false); err != nil {
		return err
	}
	return vm.Promise(granules)
}

func (h *mainHeap) newReservationLocked(size int64, parts []*Block, inherited timeline.Stamps) *Reservation {
	r := &Reservation{
		heap: h, span: span{Addr: parts[0].Addr, Size: size}, homes: make([]span, len(parts)),
		virtual: parts[0].Segment().Virtual, inherited: inherited, parts: parts,
	}
	for i, b := range parts {
		r.homes[i] = spanOf(b)
	}
	h.stock.setAside.Add(size)
	h.survey.invalidate()
	return r
}

func (r *Reservation) useViewLocked(v *View) {
	r.heap.forgetLocked(v)
	r.view, r.Addr, v.parts = v, v.start, slices.Clone(r.parts)
}

// Mapped reports whether Map has nothing to do.
func (r *Reservation) Mapped() bool { return r.unmapped == nil }

// Map makes the driver calls that TakeFromStock left out. After an error the reservation
// can only be returned.
func (r *Reservation) Map() error {
	layout, h := r.unmapped, r.heap
	if layout == nil {
		return nil
	}
	addresses, err := pages.NewRange(h.Supply.Virtual, pages.TotalSize(layout.Pages))
	if err != nil {
		return h.card.Health.Note(err)
	}
	mapping, err := addresses.Map(layout.Pages, false)
	if err != nil {
		h.card.Report(h.Supply.Releases.Try(mapping.Undo(), addresses.Drop()))
		return h.card.Health.Note(err)
	}
	addresses.Offset = layout.Offset
	h.stock.mu.Lock()
	mapping.Extend()
	r.useViewLocked(h.newViewLocked(addresses))
	h.stock.mu.Unlock()
	r.unmapped = nil
	h.viewsBuilt.Add(1)
	h.unmap((*mainHeap).chooseSpent) // Each new view sees to old ones, so that they cannot pile up.
	return nil
}

// Return gives back a reservation that nobody has used, or what a region has left of one.
// It never waits.
func (r *Reservation) Return() {
	h := r.heap
	h.stock.mu.Lock()
	for _, b := range r.parts {
		r.putLocked(b, r.inherited)
	}
	r.parts = nil
	if v := r.view; v != nil {
		v.parts, v.past, v.work = nil, r.past.Union(v.stamps()), Work{}
		h.keepViewLocked(v)
	}
	hasSpent := len(h.stock.spent) > 0
	h.stock.mu.Unlock()
	if r.promised > 0 {
		h.Supply.Virtual.Unpromise(r.promised)
	}
	if hasSpent {
		h.unmapSpent()
	}
	h.relieve()
}

func (r *Reservation) putLocked(b *Block, work timeline.Stamps) {
	stock := &r.heap.stock
	stock.setAside.Sub(b.Size)
	r.heap.survey.invalidate()
	if work.Passed() {
		stock.cache.arena.Free(b, 0)
		return
	}
	stock.cache.arena.Hold(b, &work)
	r.past = r.past.Union(work)
}

// giveBack returns some of the reservation's addresses, with the work that may touch them.
// If they were written, nobody may see their bytes again.
func (r *Reservation) giveBack(s span, work timeline.Stamps, written bool) {
	r.heap.stock.mu.Lock()
	defer r.heap.stock.mu.Unlock()
	for addr, home := range r.homesByAddr {
		shared := s.Intersect(span{Addr: addr, Size: home.Size})
		if shared.Size <= 0 {
			continue
		}
		home = span{Addr: home.Addr + (shared.Addr - addr), Size: shared.Size}
		if written {
			r.heap.Owners.Set(home, 0)
		}
		r.putLocked(r.cutLocked(home), work)
	}
}

// homesByAddr yields each home with the address at which the reservation has it.
func (r *Reservation) homesByAddr(yield func(uint64, span) bool) {
	addr := r.Addr
	for _, home := range r.homes {
		if !yield(addr, home) {
			return
		}
		addr += uint64(home.Size)
	}
}

// cutLocked takes a home range out of the parts.
func (r *Reservation) cutLocked(home span) *Block {
	a := &r.heap.stock.cache.arena
	i := slices.IndexFunc(r.parts, func(b *Block) bool { return spanOf(b).Contains(home) })
	b := r.parts[i]
	left := make([]*Block, 0, 2)
	if b.Addr < home.Addr {
		left = append(left, b)
		b = a.Split(b, int64(home.Addr-b.Addr))
	}
	if b.Size > home.Size {
		left = append(left, a.Split(b, home.Size))
	}
	r.parts = slices.Replace(r.parts, i, i+1, left...)
	return b
}
