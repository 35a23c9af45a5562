package replay

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/sluice/sluice/cmd/sluice/internal/trace"
	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/memory"
)

// ErrCorrupt is a block that shared memory with another, or lost its bytes.
var ErrCorrupt = errors.New("verification failed")

// settle waits for the streams themselves if failure is [ErrCorrupt]. The device's
// events may be what is wrong, and a pool that trusted them as it closed would
// free memory under running work, which can end the process before it reports.
func settle(dev device.Device, streams []*memory.Stream, failure error) (err error) {
	if errors.Is(failure, ErrCorrupt) {
		for _, s := range streams {
			err = cmp.Or(err, dev.WaitStream(s.Handle()))
		}
	}
	return err
}

const (
	endSize     = 32          // bytes of pattern at each end of a block
	recordSize  = 2 * endSize // both ends
	batchBlocks = 512
)

// verifier checks a replay in two ways. Comparing live addresses finds every
// overlap, even one that misses the ends of both blocks. Patterns find what
// addresses do not show: aliased memory, and reuse ahead of pending work.
//
// The second needs work to be pending, so a free only queues the copy of the
// block's ends into a batch, and the host looks at them a whole batch later.
type verifier struct {
	*player
	live     []span     // sorted by address
	born     []int      // by slot, the event that allocated the block
	batches  [][2]batch // by stream, lest they order the streams; [0] is filling
	verified int64
}

type span struct {
	start, end device.Addr
	event      int
}

// batch is pinned memory for the ends of freed blocks, a record each.
type batch struct {
	buffer memory.Buffer
	events []int // the blocks' allocations
}

func newVerifier(p *player) *verifier {
	return &verifier{player: p, born: make([]int, p.trace.Slots), batches: make([][2]batch, p.trace.Streams)}
}

// end is a part of a block, and where it lies in the block's record.
type end struct{ inBlock, inRecord, size int64 }

func ends(size int64) []end {
	if size <= recordSize {
		return []end{{size: size}}
	}
	return []end{{size: endSize}, {inBlock: size - endSize, inRecord: endSize, size: endSize}}
}

// pattern differs between passes too, or stale bytes could pass for fresh ones.
func (v *verifier) pattern(event int) []byte {
	random := rand.NewPCG(uint64(v.pass), uint64(event))
	record := make([]byte, 0, recordSize)
	for len(record) < recordSize {
		record = binary.LittleEndian.AppendUint64(record, random.Uint64())
	}
	return record[:min(recordSize, v.trace.Events[event].Size)]
}

func (v *verifier) find(addr device.Addr) int {
	i, _ := slices.BinarySearchFunc(v.live, addr, func(s span, a device.Addr) int { return cmp.Compare(s.start, a) })
	return i
}

func (v *verifier) afterAlloc(ctx context.Context, event int) error {
	e := v.trace.Events[event]
	block := v.slots[e.Slot]
	s := span{start: block.Addr(), end: block.Addr() + device.Addr(e.Size), event: event}
	at := v.find(s.start)
	for _, other := range v.live[max(at-1, 0):min(at+1, len(v.live))] {
		if other.start < s.end && s.start < other.end {
			return fmt.Errorf("%w: the block at %#x overlaps the live block at %#x, from %s",
				ErrCorrupt, s.start, other.start, v.trace.Place(other.event))
		}
	}
	v.live = slices.Insert(v.live, at, s)
	v.born[e.Slot] = event

	pattern := v.pattern(event)
	for _, end := range ends(e.Size) {
		part, err := block.Slice(end.inBlock, end.size)
		if err != nil {
			return err
		}
		if err := v.streams[e.Stream].Upload(ctx, part, pattern[end.inRecord:][:end.size]); err != nil {
			return err
		}
	}
	return nil
}

func (v *verifier) beforeFree(ctx context.Context, e trace.Event) error {
	at := v.find(v.slots[e.Slot].Addr())
	v.live = slices.Delete(v.live, at, at+1)

	pair := &v.batches[e.Stream]
	if len(pair[0].events) == batchBlocks {
		pair[0], pair[1] = pair[1], pair[0]
		if err := v.check(ctx, &pair[0]); err != nil {
			return err
		}
	}
	if err := v.queueReadBack(&pair[0], e); err != nil {
		return v.errorAt(v.born[e.Slot], fmt.Errorf("reading the block back: %w", err))
	}
	return nil
}

func (v *verifier) queueReadBack(b *batch, e trace.Event) (err error) {
	s := v.streams[e.Stream]
	if b.events == nil {
		if b.buffer, err = v.pool.AllocHost(s, batchBlocks*recordSize); err != nil {
			return err
		}
	}
	for _, end := range ends(e.Size) {
		src, err := v.slots[e.Slot].Slice(end.inBlock, end.size)
		if err != nil {
			return err
		}
		dst, err := b.buffer.Slice(int64(len(b.events))*recordSize+end.inRecord, end.size)
		if err != nil {
			return err
		}
		if err := s.Copy(dst, src); err != nil {
			return err
		}
	}
	b.events = append(b.events, v.born[e.Slot])
	return nil
}

// check waits for a batch, compares it and leaves it empty.
func (v *verifier) check(ctx context.Context, b *batch) error {
	if len(b.events) == 0 {
		return nil
	}
	records, err := b.buffer.Bytes(ctx)
	if err != nil {
		return fmt.Errorf("reading back freed blocks: %w", err)
	}
	for i, event := range b.events {
		if !bytes.HasPrefix(records[i*recordSize:], v.pattern(event)) {
			return v.errorAt(event, fmt.Errorf("%w: at its free, the block no longer held what was written to it", ErrCorrupt))
		}
		v.verified++
	}
	b.events = b.events[:0]
	return nil
}

// drain checks every block that has been freed.
func (v *verifier) drain(ctx context.Context) error {
	for i := range v.batches {
		for _, b := range []*batch{&v.batches[i][1], &v.batches[i][0]} {
			if err := v.check(ctx, b); err != nil {
				return err
			}
		}
	}
	return nil
}

func (v *verifier) buffers() []memory.Buffer {
	var all []memory.Buffer
	for _, pair := range v.batches {
		all = append(all, pair[0].buffer, pair[1].buffer)
	}
	return all
}
