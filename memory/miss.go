package memory

import (
	"errors"
	"math"
	"time"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/internal/place"
	"github.com/sluice/sluice/internal/timeline"
)

const (
	// grace is how long a miss holds out for a better place or for a sign of
	// progress, and the least that it allows the driver for a call that waits for no
	// work of ours.
	grace = time.Second
	// maxPause bounds how long a waiting miss ignores other goroutines' frees.
	maxPause = 10 * time.Millisecond
)

// miss is the search for a block that the stream's cache could not supply. The
// stream is entered throughout. Steps that find nothing return nil and no error.
type miss struct {
	*heap
	scope   *Scope
	stream  *Stream            // nil if the block is for a lease
	tab     *tab               // nil in the root scope
	cache   *cache             // where the block goes
	line    *timeline.Timeline // what orders the new owner; nil if that is the host
	size    int64              // as asked for
	request place.Request

	heldBack      int64           // of the limit, for other scopes' guarantees
	unavailable   int64           // of the limit, since the driver is known to refuse it
	refusedAt     int64           // what Reserved would have been, had the driver not refused
	granular      bool            // it needs whole handles of one granule
	inherited     timeline.Stamps // the work that a lease takes over with its block
	plain         bool            // a view will not do
	extends       *view           // the growable view that needs the memory, if any
	view          *view           // that the block is the first part of, if any
	refused       int64           // the least growth that the driver refused in this attempt
	created       int64           // the handles that this attempt made, and released again if it failed
	built         bool            // it mapped a view
	busy          timeline.Stamps // the work that stood in the way of the last search
	nothingToShed bool            // unmapping idle views will not cure a refusal

	evidence evidence        // that it needs to follow another stream
	doubted  timeline.Stamps // the work that this attempt did not follow for lack of it
	hasty    bool            // its caller neither waits nor tries again
	drafts   int             // the overdrafts that it took to avoid doubted work

	apart    bool              // it must not take from other streams
	aloof    bool              // it must not put its stream behind another
	choosy   bool              // it would rather wait than harm the pool
	spared   map[*segment]bool // idle segments that a choosy miss leaves whole
	evicting <-chan int64      // gives the bytes that went back to the driver
	evicted  int64
	refusal  error // the driver's last
	noEvict  bool
	tidied   bool         // it has looked for short-lived segments to give back
	tidying  bool         // evicting is of those
	overdue  <-chan int64 // their eviction, once the miss has gone on without it
}

// newMiss begins a search in h. With no stream, it is for a lease.
func (sc *Scope) newMiss(h *heap, s *Stream, t *tab, size int64) miss {
	m := miss{heap: h, scope: sc, stream: s, tab: t, cache: &h.common, size: size, request: sc.request(h, size), refused: math.MaxInt64}
	m.hasty = sc.pool.config.AllocTimeout < 0
	if h == sc.pool.device {
		m.heldBack = sc.pool.tree.heldBackFrom(sc)
	}
	if s != nil && h.supply.kind != KindHost {
		m.line = s.line
	}
	if h.lease != nil {
		m.cache = t.cache
	} else if s != nil && h.supply.kind == KindDevice {
		m.cache = &s.cache
	}
	return m
}

// room returns how much more the miss may reserve. It can be negative.
func (m *miss) room() int64 {
	if m.lease != nil {
		return 0
	}
	return m.supply.room() - max(m.heldBack, m.unavailable)
}

// serve finds a block, or says why there is none.
func (m *miss) serve(patience time.Duration) (*block, error) {
	b, err := m.search(patience)
	return b, m.pool.health.Note(err)
}

func (m *miss) search(patience time.Duration) (*block, error) {
	if m.extends == nil && m.stream != nil && m.mustGather(m.cache, m.size) {
		if err := m.gather(); err != nil {
			return nil, err
		}
	}
	if b, err := m.keepToItself(); b != nil || err != nil {
		return b, err
	}
	if b, err := m.reuse(m.request); b != nil || err != nil {
		return b, err
	}
	if m.stream != nil && m.stream.borrowed {
		// It can neither be put behind other work, nor wait for its own.
		if err := m.stream.line.CheckCapture(); errors.Is(err, ErrCapturing) {
			if m.aloof = true; m.lease == nil { // a request is promised its memory
				patience = 0
			}
		} else if err != nil {
			return nil, err
		}
	}
	start := time.Now()
	m.choosy = patience > 0 && m.stream != nil && m.lease == nil && !m.heldOutInVain.Load()
	var freed <-chan struct{}
	var pending map[*timeline.Timeline]uint64
	for pause := 10 * time.Microsecond; ; pause = min(2*pause, maxPause) {
		b, hopeful, err := m.tryEverything()
		doubting := isOOM(err) && len(m.doubted) > 0
		switch {
		case m.evicting != nil:
			m.awaitEviction(start.Add(max(patience, grace)))
			freed = nil
			continue
		case b == nil && err == nil && m.mustShedViews():
			if err := m.shedViewsAndRetry(start.Add(patience)); err != nil {
				return nil, err
			}
			freed = nil
			continue
		case doubting && m.mustRelent(start.Add(min(patience, grace))):
			if err := m.relent(); err != nil {
				return nil, err
			}
			freed = nil
			continue
		case !hopeful && (!doubting || m.lease == nil):
			return b, err
		case freed == nil: // progress since this attempt began would be missed
		default:
			deadline := start.Add(patience)
			if m.choosy {
				deadline = start.Add(min(patience, grace))
			} else if !time.Now().Before(deadline) {
				return nil, err
			}
			wake := deadline
			// Nothing announces progress that frees no memory.
			if next := time.Now().Add(maxPause); doubting && next.Before(wake) {
				wake = next
			}
			if err := m.pool.waitAny(wake, freed, pause, pending); err != nil {
				return nil, err
			}
			if m.choosy && !time.Now().Before(deadline) {
				m.choosy = false
				m.heldOutInVain.Store(m.supply.kind != KindHost)
			}
		}
		freed, pending = m.freed.next(), m.earliestStamps()
		// After the stamps are taken, so that work which this finds done ends the next wait.
		for line, count := range pending {
			if err := m.poll(timeline.Stamps{{Line: line, Count: count}}); err != nil {
				return nil, err
			}
		}
	}
}

// tryEverything takes the steps that need no waiting, least harmful first. If
// all fail, it says whether waiting could help.
func (m *miss) tryEverything() (b *block, hopeful bool, err error) {
	m.growing.Lock()
	defer m.growing.Unlock()
	if err := m.pool.health.Err(); err != nil {
		return nil, false, err
	}
	frees := m.supply.frees.Load()
	m.spared, m.refused, m.created, m.doubted = nil, math.MaxInt64, 0, nil
	// The miss before this one may have left room.
	if b = m.takeReady(m.request); b != nil {
		return b, false, nil
	}
	if !m.granular && m.lease == nil && m.backlogged() {
		if m.choosy {
			return nil, true, nil
		}
		if m.hasty || m.stream == nil {
			if b, err = m.takeBacklog(); b != nil || err != nil {
				return b, false, err
			}
		}
	}
	takePending := func() (*block, error) { return m.takePending(m.request) }
	steps := []func() (*block, error){m.evictShortLived, m.grow, takePending, m.evict, m.takeAnywhere}
	switch {
	case m.extends != nil, m.granular:
		steps = []func() (*block, error){m.growVirtual, m.growBehindWait, m.evict}
	case m.lease != nil:
		steps = []func() (*block, error){takePending, m.growVirtual, m.growBehindWait}
	case m.isVirtual():
		steps = []func() (*block, error){m.growVirtual, takePending, m.growBehindWait, m.evict, m.growOdd, m.takeAnywhere}
	}
	for _, step := range steps {
		if b, err = step(); b != nil || err != nil || m.evicting != nil || m.mustShedViews() {
			return b, false, err
		}
	}
	hopeful, err = m.explain()
	return nil, hopeful || m.lease == nil && m.supply.frees.Load() > frees+m.created, err
}

func (m *miss) isVirtual() bool { return m.growsVirtually() && !m.request.Small() }

// withinReach reports whether the request might fit once idle bytes have gone
// back to the driver. Virtual memory can use parts of pinned handles as well.
func (m *miss) withinReach(idle int64) bool {
	if m.isVirtual() && m.stream != nil {
		return m.supply.limit-m.heldBack-max(m.allocated.now.Load(), m.leased.now.Load()) >= m.request.Size
	}
	return idle+m.room() >= m.request.Size
}

func (m *miss) noteRefusal(size int64, err error) {
	if errors.Is(err, device.ErrOutOfMemory) {
		m.refusedAt = m.supply.reserved.now.Load() + size
	}
}

// errNoRoom ends a step that the driver was not to blame for.
var errNoRoom = errors.New("no room")

// unlessRefused drops a lack of memory, which the next step may get around.
func (m *miss) unlessRefused(err error) error {
	if errors.Is(err, errNoRoom) {
		return nil
	}
	// Where virtual memory turns out not to work, all but a growable buffer can use malloc.
	if errors.Is(err, device.ErrOutOfMemory) || m.extends == nil && isMappingRefusal(err) {
		m.refusal = err
		return nil
	}
	return err
}

// takeAnywhere drops the placement rules, and lets cache hits drop them too
// until there is room again.
func (m *miss) takeAnywhere() (*block, error) {
	if m.choosy {
		// These can go back once their work has run; one small block would pin them.
		m.spared = make(map[*segment]bool)
		m.lockAll()
		for s := range m.sparesLocked {
			m.spared[s.seg] = s.size > max(2*m.request.Size, place.Page)
		}
		m.unlockAll()
	}
	b, err := m.reuse(m.request.Anywhere())
	if b == nil && err == nil {
		b, err = m.takePending(m.request.Anywhere())
	}
	if b != nil {
		m.full.Store(true)
	}
	return b, err
}
