package heap

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/internal/backing/cardtest"
	"github.com/sluice/sluice/internal/gauge"
	"github.com/sluice/sluice/internal/pages"
	"github.com/sluice/sluice/internal/timeline"
)

const (
	kib = 1 << 10
	mib = 1 << 20

	firstOwner pages.Owner = 1
	// stranger wrote the memory that the driver hands out again.
	stranger = pages.Clean - 1
)

// rig uses a heap as a pool does, and checks each piece that it gets. It lives in a
// synctest bubble, so that waits take no time and one that never ends fails the test.
type rig struct {
	t         *testing.T
	card      *cardtest.Card
	heap      *Heap
	main      *space
	allocated gauge.Gauge
	serials   atomic.Uint64
	owners    atomic.Uint64

	mu      sync.Mutex
	live    map[*[]span]bool // the physical memory that buffers and reservations have
	written pages.Owners     // who really had each physical address last
}

// withHeap checks after the test, which must give back all that it takes, that nothing is left.
func withHeap(t *testing.T, config cardtest.Config, limit int64, test func(*testing.T, *rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{t: t, card: cardtest.New(config), live: make(map[*[]span]bool)}
		r.heap = New(Config{Supply: r.card.Supply(limit), Allocated: &r.allocated, FirstOwner: firstOwner})
		r.heap.SetFresh(FreshIsClean)
		r.main = &space{rig: r, Heap: r.heap, caches: make(map[*stream]*Cache)}
		r.owners.Store(100)
		r.written.Set(span{Size: int64(cardtest.Recycled.Addr)}, pages.Clean)
		r.written.Set(cardtest.Recycled, stranger)
		defer func() { assert.NoError(t, r.card.Close()) }()
		test(t, r)
		r.checkEmpty()
	})
}

func withVirtualHeap(t *testing.T, limit int64, test func(*testing.T, *rig)) {
	withHeap(t, cardtest.Config{Memory: limit, Virtual: true}, 0, test)
}

func (r *rig) checkEmpty() {
	r.card.Intercept(nil)
	r.card.Capturing.Store(false)
	synctest.Wait()
	require.NoError(r.t, Trim(context.Background(), r.heap))
	require.NoError(r.t, r.heap.Unreserve())
	r.check()
	assert.Zero(r.t, r.card.Held(), "memory is left in the driver")
	assert.Zero(r.t, r.card.Ranges(), "addresses are left in the driver")
	assert.Zero(r.t, r.heap.Supply.Reserved.Now())
	assert.Zero(r.t, r.heap.SetAside().Now())
	assert.Zero(r.t, r.heap.main.stock.outlived.Load())
	assert.Empty(r.t, r.heap.main.stock.viewOf)
	assert.Empty(r.t, r.card.Reports())
}

// check waits for background work, and then needs everything to be in order.
func (r *rig) check(regions ...*space) {
	r.t.Helper()
	synctest.Wait()
	require.NoError(r.t, r.card.Faults())
	for _, sp := range append(regions, r.main) {
		kept := sp.Survey()
		sp.survey.invalidate()
		require.Equal(r.t, sp.Survey(), kept, "the survey was stale")
		require.NoError(r.t, sp.Validate())
	}
	require.Equal(r.t, r.card.Held(), r.heap.Supply.Reserved.Now())
}

// occupy adds the memory behind s to that of one user, and needs nobody else to have any of it.
func (r *rig) occupy(user *[]span, s span) {
	physical := r.card.Physical(s)
	r.mu.Lock()
	defer r.mu.Unlock()
	for other := range r.live {
		assert.False(r.t, cardtest.Overlap(*other, physical), "the %d bytes at %#x have another user", s.Size, s.Addr)
	}
	*user = append(*user, physical...)
	r.live[user] = true
}

func (r *rig) leave(user *[]span) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.live, user)
}

type stream struct {
	mu     sync.Mutex
	line   *timeline.Timeline
	handle device.Stream
	serial uint64
}

func (r *rig) stream() *stream {
	s := &stream{serial: r.serials.Add(1)}
	s.line, s.handle = r.card.NewLine()
	return s
}

func (s *stream) now() timeline.Stamp { return timeline.Stamp{Line: s.line, Count: s.line.Now()} }

// space is the main heap or a region, with the streams' caches in it.
type space struct {
	*Heap
	rig   *rig
	owner pages.Owner // of all its buffers, or zero if they have several

	mu     sync.Mutex
	caches map[*stream]*Cache
}

func (sp *space) cache(s *stream) *Cache {
	sp.mu.Lock()
	defer sp.mu.Unlock()
	if sp.caches[s] == nil {
		sp.caches[s] = new(Cache)
		sp.caches[s].Init(sp.Heap, s.line, &s.mu, s.serial)
	}
	return sp.caches[s]
}

func (sp *space) need(s *stream, size int64) Need {
	return Need{Size: size, Stream: s.line, Cache: sp.cache(s)}
}

// reserve tries the stock first, as admission does.
func (r *rig) reserve(terms Terms) (*Reservation, error) {
	if !terms.Granules {
		if found := r.heap.TakeFromStock(terms.Size); found != nil {
			if err := found.Map(); err != nil {
				found.Return()
				return nil, err
			}
			return found, nil
		}
	}
	terms.Known = new(Refusal)
	return r.heap.Reserve(terms)
}

func (r *rig) mustReserve(size int64) *Reservation {
	r.t.Helper()
	found, err := r.reserve(Terms{Need: Need{Size: size}})
	require.NoError(r.t, err)
	return found
}

func (r *rig) regionOf(reservation *Reservation) *space {
	sp := &space{rig: r, owner: pages.Owner(r.owners.Add(1)), caches: make(map[*stream]*Cache)}
	sp.Heap = &r.heap.NewRegion(sp).Heap
	sp.region.Add(reservation)
	return sp
}

func (sp *space) Overdraw(terms Terms) error {
	if 2*sp.region.Overdraft() >= sp.region.Size() {
		return &Shortage{Size: terms.Size}
	}
	reservation, err := sp.rig.heap.Reserve(terms)
	if err == nil {
		sp.region.AddOverdraft(reservation)
	}
	return err
}

func (*space) Wait() (done func()) { return func() {} }
func (*space) MayGetMore() bool    { return false }

// buffer is a piece, and the work that has used it.
type buffer struct {
	Piece
	space    *space
	stream   *stream
	owner    pages.Owner
	size     int64 // that its work may touch
	maximum  int64 // zero unless it can grow
	work     timeline.Stamps
	physical []span
}

// alloc tries a hit before it searches.
func (sp *space) alloc(s *stream, need Need, owner pages.Owner) (*buffer, error) {
	c, request := need.Cache, sp.Request(need.Size)
	var p Piece
	s.mu.Lock()
	if !sp.MustGather(c, need.Size) && !need.Settled {
		if p.Block = c.Fit(request); p.Block == nil {
			p = c.FitOtherwise(request)
		}
	}
	if p.Block != nil {
		c.Count()
	}
	s.mu.Unlock()
	if p.Block != nil {
		return sp.issue(s, p, request.Size, owner), nil
	}
	return sp.search(s, request.Size, owner, func() (Piece, error) { return sp.Search(need) })
}

func (sp *space) mustAlloc(s *stream, size int64) *buffer {
	sp.rig.t.Helper()
	b, err := sp.alloc(s, sp.need(s, size), firstOwner)
	require.NoError(sp.rig.t, err)
	return b
}

func (sp *space) allocMapped(s *stream, need Need, maximum int64, owner pages.Owner) (*buffer, error) {
	b, err := sp.search(s, sp.MappedSize(need.Size), owner, func() (Piece, error) { return sp.SearchMapped(need, maximum) })
	if err == nil {
		b.maximum = maximum
	}
	return b, err
}

func (sp *space) allocWithTail(s *stream, need Need, held, maximum int64) (*buffer, error) {
	b, err := sp.search(s, sp.Supply.BlockSize(need.Size), sp.owner, func() (Piece, error) { return sp.region.SearchWithTail(need, held) })
	if err == nil {
		b.maximum = maximum
	}
	return b, err
}

func (sp *space) search(s *stream, size int64, owner pages.Owner, find func() (Piece, error)) (*buffer, error) {
	p, err := find()
	if err != nil {
		return nil, err
	}
	c := sp.cache(s)
	s.mu.Lock()
	c.Count()
	s.mu.Unlock()
	return sp.issue(s, p, size, owner), nil
}

func (sp *space) issue(s *stream, p Piece, size int64, owner pages.Owner) *buffer {
	if sp.owner != 0 {
		owner = sp.owner
	}
	b := &buffer{Piece: p, space: sp, stream: s, owner: owner}
	b.gain(size, p.Block.Stamp)
	return b
}

// gain lengthens the buffer over memory that it has got. What the heap says needs no
// clearing must hold no other owner's bytes.
func (b *buffer) gain(size int64, count uint64) {
	r, owners := b.space.rig, &b.space.Owners
	b.work = b.work.With(timeline.Stamp{Line: b.stream.line, Count: count})
	if size <= b.size {
		return
	}
	r.occupy(&b.physical, span{Addr: b.Addr() + uint64(b.size), Size: size - b.size})
	r.allocated.Add(size - b.size)
	b.size = size

	addr := b.Addr()
	write := func(s span, cleared bool) {
		for _, physical := range r.card.Physical(s) {
			assert.True(r.t, cleared || len(r.written.Dirty(physical, b.owner)) == 0, "%#x shows another owner's bytes", s.Addr)
			r.written.Set(physical, b.owner)
		}
		addr = s.End()
	}
	for home := range b.Homes(size) {
		shift := addr - home.Addr
		keepUpTo := func(end uint64) {
			if end+shift > addr {
				write(span{Addr: addr, Size: int64(end + shift - addr)}, false)
			}
		}
		for _, dirty := range owners.Dirty(home, b.owner) {
			keepUpTo(dirty.Addr)
			write(span{Addr: addr, Size: dirty.Size}, true)
		}
		keepUpTo(home.End())
		owners.Set(home, b.owner)
	}
}

func (b *buffer) grow(need Need, size int64) error {
	count, err := b.space.Extend(need, b.View, size)
	if err != nil {
		return err
	}
	if b.View.mapped != nil {
		b.gain(b.space.MappedSize(size), count)
	} else {
		b.gain(b.space.Supply.BlockSize(size), count)
	}
	return nil
}

// use queues work on all of the buffer, behind only what the heap and its own uses have named.
func (b *buffer) use(s *stream) error {
	for _, st := range b.work {
		if err := s.line.Follow(context.Background(), st); err != nil {
			return err
		}
	}
	b.space.rig.card.Touch(s.handle, span{Addr: b.Addr(), Size: b.size})
	b.work = b.work.With(s.now())
	return nil
}

// used is use on the buffer's own stream.
func (b *buffer) used() *buffer {
	require.NoError(b.space.rig.t, b.use(b.stream))
	return b
}

func (b *buffer) free() {
	sp, s := b.space, b.stream
	sp.rig.leave(&b.physical)
	sp.rig.allocated.Sub(b.size)
	c := sp.cache(s)
	s.mu.Lock()
	defer s.mu.Unlock()
	others := slices.DeleteFunc(b.work, s.line.Follows)
	work := Work{Own: s.now()}
	if len(others) > 0 {
		work.All = new(others.With(work.Own))
	}
	switch {
	case work.All != nil || b.View != nil || !c.Has(b.Block) || sp.MustGather(c, b.size):
		sp.Put(c, b.Piece, b.size, work)
		return
	case c.Uncount():
		c.Release(b.Block, work.Own.Count)
	default:
		c.ReleaseLast(b.Block, work.Own.Count)
	}
	sp.Freed.Raise()
}

func freeAll(buffers ...*buffer) {
	for _, b := range buffers {
		b.free()
	}
}
