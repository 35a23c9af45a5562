package trace

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/sluice/sluice/internal/input"
)

// builder checks a recording's events and renumbers its ids and streams. It
// knows nothing of the input's syntax.
type builder struct {
	trace     Trace
	live      map[uint64]block
	liveBytes int64
	streams   map[uint64]uint16
	spare     []uint32 // slots not in use
}

type block struct {
	Event     // zero for an allocation of no bytes
	line  int // of the allocation
}

func newBuilder(name string) *builder {
	return &builder{trace: Trace{Name: name, Format: Native}, live: map[uint64]block{}, streams: map[uint64]uint16{}}
}

func (b *builder) alloc(line int, id uint64, size int64, stream uint64) error {
	if old, ok := b.live[id]; ok {
		return fmt.Errorf("id %d is still live: line %d allocated it", id, old.line)
	}
	if size == 0 {
		b.live[id] = block{line: line}
		b.trace.Skipped++
		return nil
	}
	if size > math.MaxInt64-b.liveBytes {
		return errors.New("the total of live bytes overflows 64 bits")
	}
	dense, ok := b.streams[stream]
	if !ok {
		if len(b.streams) == MaxStreams {
			return fmt.Errorf("more than %d streams", MaxStreams)
		}
		dense = uint16(len(b.streams))
		b.streams[stream] = dense
	}
	e := Event{Size: size, Slot: b.takeSlot(), Stream: dense}
	b.live[id] = block{Event: e, line: line}
	b.liveBytes += size
	b.trace.PeakLive = max(b.trace.PeakLive, b.liveBytes)
	b.add(line, e)
	return nil
}

func (b *builder) takeSlot() uint32 {
	if n := len(b.spare); n > 0 {
		slot := b.spare[n-1]
		b.spare = b.spare[:n-1]
		return slot
	}
	b.trace.Slots++
	return uint32(b.trace.Slots - 1)
}

func (b *builder) free(line int, id uint64) error {
	old, ok := b.live[id]
	if !ok {
		return fmt.Errorf("free of unknown id %d: it was never allocated, or is already freed", id)
	}
	delete(b.live, id)
	if old.Size == 0 {
		b.trace.Skipped++
		return nil
	}
	b.liveBytes -= old.Size
	b.spare = append(b.spare, old.Slot)
	old.Free = true
	b.add(line, old.Event)
	return nil
}

func (b *builder) add(line int, e Event) {
	t := &b.trace
	if n := len(t.runs); n == 0 || line-t.runs[n-1].line != len(t.Events)-t.runs[n-1].event {
		t.runs = append(t.runs, run{event: len(t.Events), line: line})
	}
	t.Events = append(t.Events, e)
}

func (b *builder) finish() (*Trace, error) {
	t := b.trace
	if len(t.Events) == 0 {
		return nil, &input.Error{Name: t.Name, Err: fmt.Errorf("%w: no line allocates any bytes", ErrEmpty)}
	}
	t.Streams, t.Devices = len(b.streams), []Device{{Events: len(t.Events)}}
	for _, left := range b.live {
		if left.Size > 0 {
			left.Free = true
			t.Leftover = append(t.Leftover, left.Event)
		}
	}
	// The order of frees affects placement, and a replay must be repeatable.
	slices.SortFunc(t.Leftover, func(x, y Event) int { return int(x.Slot) - int(y.Slot) })
	return &t, nil
}
