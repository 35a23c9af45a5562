package memory

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/sluice/sluice/internal/backing"
	"github.com/sluice/sluice/internal/heap"
	"github.com/sluice/sluice/internal/timeline"
)

// stagingShares divides staging memory between streams, so that one which loads a
// model, or is stuck, leaves enough for the small transfers of the others.
//
// The more a stream holds, the more it must leave free. With the default limit:
//
//	a stream that holds up to   may fill staging memory to
//	16 KiB                      64 MiB
//	128 KiB                     56 MiB
//	1 MiB                       48 MiB
//	8 MiB                       40 MiB
//	more                        32 MiB
type stagingShares struct {
	// Fixed by init. Every segment is one chunk, so that none has to be freed to
	// make room, which could stall for as long as any stream is busy.
	chunk, limit int64

	// Small and large transfers grow the heap apart, since pinning memory is slow.
	growSmall, growLarge sync.Mutex
	pinning              atomic.Int64 // bytes that the driver is being asked for

	mu      sync.Mutex
	total   int64
	shares  map[*timeline.Timeline]*stagingShare
	sweepAt int // the number of shares at which the finished ones are dropped
}

// stagingShare is what one stream holds.
type stagingShare struct {
	bytes  int64
	queued []queuedChunk // those of them that only queued copies still use, oldest first
}

type queuedChunk struct {
	copied timeline.Stamp
	size   int64
}

func (st *stagingShares) init(s *backing.Supply) {
	// Half of the limit must hold two chunks, for a transfer to overlap its copies.
	st.chunk = min(maxChunk, s.Limit/4) &^ (s.Unit - 1)
	if st.chunk > 0 {
		st.limit = s.Limit - s.Limit%st.chunk
	}
	st.shares = make(map[*timeline.Timeline]*stagingShare)
}

// ceiling returns how far a stream that holds so much may fill staging memory.
func (st *stagingShares) ceiling(held int64) int64 {
	eighths := int64(4)
	for bound := st.limit / 8; held <= bound && eighths < 8; bound /= 8 {
		eighths++
	}
	return st.limit / 8 * eighths
}

// claim counts size bytes for a stream, if its share allows. If not, it returns the
// copies whose end could change that.
func (st *stagingShares) claim(line *timeline.Timeline, size int64) (ok bool, busy timeline.Stamps) {
	st.mu.Lock()
	defer st.mu.Unlock()
	allowed := func() bool {
		held := st.sweepLocked(line)
		return st.total+size <= st.ceiling(held+size)
	}
	if !allowed() || len(st.shares) > st.sweepAt {
		for other, share := range st.shares {
			if st.sweepLocked(other); len(share.queued) > 0 {
				busy = append(busy, share.queued[0].copied)
			}
		}
		st.sweepAt = 2*len(st.shares) + 1
		if !allowed() {
			return false, busy
		}
	}
	if st.shares[line] == nil {
		st.shares[line] = new(stagingShare)
	}
	st.shares[line].bytes += size
	st.total += size
	return true, nil
}

// giveUp undoes claim once copied has passed.
func (st *stagingShares) giveUp(size int64, copied timeline.Stamp) {
	st.mu.Lock()
	defer st.mu.Unlock()
	share := st.shares[copied.Line]
	if copied.Passed() {
		share.bytes -= size
		st.total -= size
	} else {
		share.queued = append(share.queued, queuedChunk{copied, size})
	}
	st.sweepLocked(copied.Line)
}

// sweepLocked forgets a stream's chunks that are known to be copied, and returns
// what it still holds.
func (st *stagingShares) sweepLocked(line *timeline.Timeline) int64 {
	share := st.shares[line]
	if share == nil {
		return 0
	}
	for len(share.queued) > 0 && share.queued[0].copied.Passed() {
		share.bytes -= share.queued[0].size
		st.total -= share.queued[0].size
		share.queued = share.queued[1:]
	}
	if share.bytes == 0 {
		delete(st.shares, line)
	}
	return share.bytes
}

// oldest returns the first of a stream's copies that still holds a chunk.
func (st *stagingShares) oldest(line *timeline.Timeline) (copied timeline.Stamp, ok bool) {
	st.mu.Lock()
	defer st.mu.Unlock()
	if share := st.shares[line]; share != nil && len(share.queued) > 0 {
		return share.queued[0].copied, true
	}
	return timeline.Stamp{}, false
}

// stage returns pinned memory for the first chunk of b, since Go memory must
// never reach a queued copy. It returns the zero Buffer if there is none for this
// stream. It never waits: a stuck stream may be holding all there is.
func (o operation) stage(b Buffer) (Buffer, error) {
	p, line := o.stream.pool, o.stream.line
	st := &p.stagingShares
	size := min(b.size, st.chunk)
	if p.caps.Async == nil || p.caps.Pinned == nil || b.hostBytes() != nil || size == 0 {
		return Buffer{}, nil
	}
	h := p.staging.heap
	held := h.Supply.BlockSize(size)
	ok, busy := st.claim(line, held)
	if !ok {
		if err := p.card.Poll(busy); err != nil {
			return Buffer{}, err
		}
		if ok, _ = st.claim(line, held); !ok {
			return Buffer{}, nil
		}
	}
	al := p.scopes.root.newAllocation(p.staging, o.stream, nil, size)
	piece, err := h.Reuse(al.need)
	if piece.Block == nil && err == nil {
		piece, err = st.grow(h, al.need)
	}
	var staged Buffer
	if piece.Block != nil {
		staged, err = al.issue(piece, nil)
	}
	if staged.size == 0 {
		st.giveUp(held, timeline.Stamp{Line: line})
	}
	return staged, err
}

func (st *stagingShares) grow(h *heap.Heap, need heap.Need) (heap.Piece, error) {
	turn := &st.growLarge
	if need.Size <= st.chunk/4 {
		turn = &st.growSmall
	}
	turn.Lock()
	defer turn.Unlock()
	// The transfer before this one may have left room.
	if piece, err := h.Reuse(need); piece.Block != nil || err != nil {
		return piece, err
	}
	defer st.pinning.Add(-st.chunk)
	if pinning := st.pinning.Add(st.chunk); pinning > h.Supply.Room() {
		return heap.Piece{}, nil
	}
	return h.GrowBy(need, st.chunk)
}

// stageInTurn is stage that waits for the stream's own earlier chunks, one at a
// time, so that the device has the later ones to copy meanwhile.
func (o operation) stageInTurn(ctx context.Context, b Buffer) (Buffer, error) {
	for {
		// Taken first, so that a chunk which is copied meanwhile gives another try.
		oldest, holds := o.stream.pool.stagingShares.oldest(o.stream.line)
		staged, err := o.stage(b)
		if staged.size > 0 || err != nil || !holds || b.hostBytes() != nil {
			return staged, err
		}
		if err := oldest.Wait(ctx); err != nil {
			return Buffer{}, err
		}
	}
}

// unstage frees a chunk. It stays in the stream's share until its copy has run.
func (o operation) unstage(staged Buffer) error {
	s := o.stream
	s.mu.Lock()
	size, copied := staged.record.block.Size, timeline.Stamp{Line: s.line, Count: staged.record.own.access}
	s.mu.Unlock()
	defer s.pool.stagingShares.giveUp(size, copied)
	return staged.Free()
}
