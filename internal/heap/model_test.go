package heap

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/internal/backing/cardtest"
	"github.com/sluice/sluice/internal/pages"
	"github.com/sluice/sluice/internal/place"
	"github.com/sluice/sluice/internal/timeline"
)

var seeds = flag.Uint64("seeds", 2, "how many seeds each model test runs")

var errRefused = errors.New("the driver refused")

type scenario struct {
	name    string
	card    cardtest.Config
	limit   int64
	streams int
	faulty  bool
}

var scenarios = []scenario{
	{name: "malloc", card: cardtest.Config{Memory: 256 * mib}, streams: 200},
	{name: "misaligned malloc with faults", card: cardtest.Config{Memory: 256 * mib, Skew: 64}, streams: 4, faulty: true},
	{name: "virtual", card: cardtest.Config{Memory: 256 * mib, Virtual: true}, streams: 200},
	{name: "virtual with few streams", card: cardtest.Config{Memory: 192 * mib, Virtual: true}, streams: 3},
	{name: "virtual with large pages", card: cardtest.Config{Memory: 2048 * mib, Virtual: true}, streams: 6},
	{name: "virtual with faults", card: cardtest.Config{Memory: 256 * mib, Virtual: true}, streams: 200, faulty: true},
	{name: "few mappings", card: cardtest.Config{Memory: 256 * mib, Virtual: true, MaxMappings: 150}, limit: 192 * mib, streams: 6},
	{name: "high addresses", card: cardtest.Config{Memory: 256 * mib, Virtual: true, Base: 0xffff_8000_0000_0000}, streams: 6},
}

func forEachScenario(t *testing.T, test func(r *rig, sc scenario, seed uint64, streams []*stream)) {
	for _, sc := range scenarios {
		for seed := range *seeds {
			t.Run(fmt.Sprintf("%s/seed %d", sc.name, seed), func(t *testing.T) {
				withHeap(t, sc.card, sc.limit, func(_ *testing.T, r *rig) {
					streams := make([]*stream, sc.streams)
					for i := range streams {
						streams[i] = r.stream()
					}
					if sc.faulty {
						r.card.Intercept(refuseByChance(seed))
					}
					test(r, sc, seed, streams)
					r.card.Intercept(nil)
					synctest.Wait()
					for _, err := range r.card.Reports() {
						assert.True(t, sc.faulty && errors.Is(err, errRefused), "reported: %v", err)
					}
					if sc.streams > 2*minAttached {
						assert.NotZero(t, r.heap.caches.detaches, "no cache was ever detached")
					}
				})
			})
		}
	}
}

func refuseByChance(seed uint64) func(cardtest.Call) error {
	var mu sync.Mutex
	random := rand.New(rand.NewPCG(seed, 0))
	return func(call cardtest.Call) error {
		mu.Lock()
		defer mu.Unlock()
		switch {
		case random.IntN(25) > 0:
			return nil
		case call.GivesBack() || call == cardtest.StreamWait || random.IntN(3) == 0:
			return errRefused
		}
		return device.ErrOutOfMemory
	}
}

func TestRandomUseKeepsPiecesApartAndInOrder(t *testing.T) {
	forEachScenario(t, func(r *rig, sc scenario, seed uint64, streams []*stream) {
		u := newUser(r, sc, seed, streams)
		for range 1500 {
			u.step()
			// A check settles the recently freed blocks, which a hit should sometimes find as they are.
			if u.chance(3) {
				u.step()
			}
			r.check(u.regions...)
			require.False(r.t, r.t.Failed())
		}
		u.finish()
	})
}

func TestConcurrentUseKeepsPiecesApartAndInOrder(t *testing.T) {
	forEachScenario(t, func(r *rig, sc scenario, seed uint64, streams []*stream) {
		first := newUser(r, sc, seed, streams)
		for len(first.regions) == 0 {
			first.openRegion()
		}
		users := make([]*user, 4)
		for i := range users {
			users[i] = newUser(r, sc, seed<<8+uint64(i), streams)
			users[i].shared = first.regions[0]
		}
		for range 5 {
			var round sync.WaitGroup
			for _, u := range users {
				round.Go(func() {
					for range 150 {
						u.step()
					}
				})
			}
			round.Wait()
			for _, u := range append(users, first) {
				r.check(u.regions...)
			}
		}
		for _, u := range append(users, first) {
			u.finish()
		}
	})
}

// user makes random calls. It shares the heap and the streams, and perhaps one region.
type user struct {
	*rig
	*rand.Rand
	faulty  bool
	scale   int64
	streams []*stream
	shared  *space
	idler   Idler

	buffers  []*buffer
	regions  []*space
	reserved []*reserved
}

// reserved is a reservation that nobody uses.
type reserved struct {
	*Reservation
	physical []span
}

func newUser(r *rig, sc scenario, seed uint64, streams []*stream) *user {
	return &user{
		rig: r, Rand: rand.New(rand.NewPCG(seed, 1)), faulty: sc.faulty, scale: sc.card.Memory / 8, streams: streams,
		idler: Idler{Heap: r.heap, Floor: 8 * mib},
	}
}

func (u *user) chance(oneIn int) bool { return u.IntN(oneIn) == 0 }

func pick[T *stream | *buffer | *space](u *user, all []T) T { return all[u.IntN(len(all))] }

// take removes a random member.
func take[T *buffer | *space | *reserved](u *user, all *[]T) (member T, ok bool) {
	if len(*all) == 0 {
		return nil, false
	}
	i := u.IntN(len(*all))
	member = (*all)[i]
	*all = slices.Delete(*all, i, i+1)
	return member, true
}

// succeeded allows only the failures that the scenario can cause.
func (u *user) succeeded(err error) bool {
	expected := err == nil || errors.Is(err, device.ErrOutOfMemory) ||
		u.faulty && (errors.Is(err, errRefused) || errors.Is(err, timeline.ErrCapturing))
	assert.True(u.t, expected, "failed: %v", err)
	return err == nil
}

func (u *user) step() {
	n := u.IntN(200)
	for _, op := range []struct {
		weight int
		do     func()
	}{
		{60, u.alloc}, {10, u.allocGrowable}, {10, u.grow}, {10, u.use}, {50, u.free}, {14, u.runWork},
		{11, u.openRegion}, {8, u.closeRegion}, {10, u.resizeRegion}, {5, u.reserveUnused}, {6, u.returnUnused}, {6, u.tidy},
	} {
		if n -= op.weight; n < 0 {
			op.do()
			return
		}
	}
}

// stream favours a few, so that caches get hits even where there are many.
func (u *user) stream() *stream {
	if u.chance(3) {
		return pick(u, u.streams[:2])
	}
	return pick(u, u.streams)
}

func (u *user) space() *space {
	switch {
	case u.shared != nil && u.chance(5):
		return u.shared
	case len(u.regions) > 0 && u.chance(2):
		return pick(u, u.regions)
	}
	return u.main
}

// size repeats some values, so that views are used again, and at slightly other sizes.
func (u *user) size(most int64) int64 {
	switch u.IntN(6) {
	case 0:
		return int64(1+u.IntN(4)) * kib
	case 1:
		return 1 + u.Int64N(mib)
	case 2:
		return 1 + u.Int64N(most)
	case 3:
		return max(1, most>>u.IntN(3)-u.Int64N(mib))
	}
	return most >> u.IntN(3)
}

func (u *user) sizeIn(sp *space) int64 {
	if sp.region != nil {
		return u.size(u.scale / 4)
	}
	return u.size(u.scale / 2)
}

func (u *user) withTerms(need Need) Need {
	switch u.IntN(4) {
	case 0:
		need.Patience = 50 * time.Millisecond
	case 1, 2:
		need.Hasty = true
	}
	return need
}

func (u *user) owner() pages.Owner { return firstOwner + pages.Owner(u.IntN(3)) }

func (u *user) keep(b *buffer, err error) {
	if !u.succeeded(err) {
		return
	}
	u.buffers = append(u.buffers, b)
	switch u.IntN(8) {
	case 0:
	case 1:
		u.succeeded(b.use(u.stream()))
	default:
		u.succeeded(b.use(b.stream))
	}
}

func (u *user) alloc() {
	sp, s := u.space(), u.stream()
	need := u.withTerms(sp.need(s, u.sizeIn(sp)))
	need.ShortLived, need.Plain, need.NoFollow, need.Settled = u.chance(10), u.chance(10), u.chance(10), u.chance(20)
	u.keep(sp.alloc(s, need, u.owner()))
}

func (u *user) allocGrowable() {
	sp, s := u.space(), u.stream()
	need := u.withTerms(sp.need(s, 1+u.sizeIn(sp)/2))
	maximum := need.Size + u.sizeIn(sp)
	switch {
	case sp.region != nil && u.chance(2):
		u.keep(sp.allocWithTail(s, need, need.Size+u.Int64N(maximum-need.Size+1), maximum))
	case sp.Granule() > 0:
		u.keep(sp.allocMapped(s, need, maximum, u.owner()))
	}
}

func (u *user) grow() {
	growable := slices.DeleteFunc(slices.Clone(u.buffers), func(b *buffer) bool { return b.maximum <= b.size })
	if len(growable) == 0 {
		return
	}
	b := pick(u, growable)
	more := 1 + u.Int64N(b.maximum-b.size)
	if u.succeeded(b.grow(u.withTerms(b.space.need(b.stream, more)), b.size+more)) {
		u.succeeded(b.use(u.stream()))
	}
}

func (u *user) use() {
	if len(u.buffers) > 0 {
		u.succeeded(pick(u, u.buffers).use(u.stream()))
	}
}

func (u *user) free() {
	if b, ok := take(u, &u.buffers); ok {
		b.free()
	}
}

func (u *user) runWork() {
	for range 1 + len(u.streams)/8 {
		u.card.Run(u.stream().handle, 1+u.IntN(8))
	}
}

func (u *user) newReservation(granules bool) (*Reservation, bool) {
	terms := Terms{Need: u.withTerms(Need{Size: u.heap.Supply.BlockSize(u.size(u.scale))})}
	if granule := u.heap.Granule(); granule > 0 && (granules || u.chance(2)) {
		terms.Size, terms.Granules = place.RoundUp(terms.Size, granule), granules
	}
	if u.chance(3) {
		_, err := u.heap.PollStock()
		u.succeeded(err)
	}
	reservation, err := u.reserve(terms)
	return reservation, u.succeeded(err)
}

func (u *user) openRegion() {
	if len(u.regions) == 4 {
		u.closeRegion()
	}
	if reservation, ok := u.newReservation(u.chance(4)); ok {
		sp := u.regionOf(reservation)
		sp.region.UseHeadroom(u.Int64N(reservation.Size))
		u.regions = append(u.regions, sp)
	}
}

func (u *user) closeRegion() {
	sp, ok := take(u, &u.regions)
	if !ok {
		return
	}
	u.buffers = slices.DeleteFunc(u.buffers, func(b *buffer) bool {
		if b.space == sp {
			b.free()
		}
		return b.space == sp
	})
	sp.region.Close()
}

func (u *user) resizeRegion() {
	region := u.space().region
	if region == nil {
		return
	}
	switch n := u.IntN(8); {
	case n < 2:
		region.Shrink(u.Int64N(region.Size() + 1))
	case n == 2:
		region.ReturnOverdraft(u.size(u.scale))
	case n == 3 && u.chance(2):
		region.Outlive()
	case n == 4 && region.Granule() > 0:
		if granules, ok := u.newReservation(true); ok {
			region.Exchange(granules)
		}
	case n == 5 && region.Granule() > 0:
		region.Granules()
		region.PromiseMappings()
	default:
		if reservation, ok := u.newReservation(false); ok {
			region.Add(reservation)
		}
	}
}

func (u *user) reserveUnused() {
	if reservation, ok := u.newReservation(u.chance(4)); ok {
		r := &reserved{Reservation: reservation}
		u.occupy(&r.physical, r.span)
		u.reserved = append(u.reserved, r)
	}
}

func (u *user) returnUnused() {
	if r, ok := take(u, &u.reserved); ok {
		u.leave(&r.physical)
		r.Return()
	}
}

func (u *user) tidy() {
	switch u.IntN(8) {
	case 0:
		u.succeeded(Trim(context.Background(), u.heap))
	case 1:
		u.heap.ReleaseOne()
	case 2:
		if u.heap.Granule() > 0 {
			_, err := u.heap.shedViews(time.Now(), false)
			u.succeeded(err)
		}
	case 3:
		u.space().PruneViews(Grace)
	case 4:
		demand := u.allocated.Now() + u.heap.SetAside().Now()
		for range IdleTicks {
			_, err := u.idler.Tick(Demand{demand, demand}, 0)
			u.succeeded(err)
		}
	case 5:
		u.card.Capturing.Store(u.faulty && !u.card.Capturing.Load() && u.chance(2))
	case 6:
		u.space().Survey()
	case 7:
		if u.shared == nil { // No search may be using the cache.
			u.heap.Detach(u.main.cache(u.stream()))
		}
	}
}

func (u *user) finish() {
	freeAll(u.buffers...)
	u.buffers = nil
	for len(u.regions) > 0 {
		u.closeRegion()
	}
	for len(u.reserved) > 0 {
		u.returnUnused()
	}
}
