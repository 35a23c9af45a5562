package hook

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/memory"
)

const (
	// recentlyClosed is how many closed streams stay known whether or not a block needs them.
	recentlyClosed = 32
	// allocsPerCheck is how many allocations pay for asking one stream whether it is closed.
	allocsPerCheck = 16
)

// streams finds the streams that C may name. A closed one stays for as long as C has a
// block that was allocated while it was open, since C may name it to free that block.
type streams struct {
	byHandle map[device.Stream]*known
	open     []*known // some may have been closed since the last look
	closed   []*known // oldest first
	eras     []*era   // in order; the last is the present one

	untilLook   int // allocations; AddStream counts for several
	closedLimit int // the length of closed at which it is pruned
}

// known is a stream with the first and last era in which it was open.
type known struct {
	stream      *memory.Stream
	first, last uint64
}

// era is a time in which no stream was added or found closed.
type era struct {
	number uint64
	blocks int // how many of those allocated in it C still has
}

func (t *streams) find(handle device.Stream) (*memory.Stream, error) {
	if k := t.byHandle[handle]; k != nil {
		return k.stream, nil
	}
	return nil, fmt.Errorf("%w: stream %#x was not given to the hook, or was closed long ago; see AddStream", memory.ErrInvalid, uintptr(handle))
}

func (t *streams) add(s *memory.Stream) {
	old := t.byHandle[s.Handle()]
	if old != nil && old.stream == s {
		return
	}
	k := &known{stream: s, first: t.beginEra()}
	if old != nil { // blocks that may be freed by this handle now need the new stream
		k.first = old.first
	}
	if t.byHandle == nil {
		t.byHandle = make(map[device.Stream]*known)
	}
	t.byHandle[s.Handle()], t.open = k, append(t.open, k)
	t.advance(2 * allocsPerCheck)
}

func (t *streams) beginEra() (number uint64) {
	if len(t.eras) > 0 {
		number = t.present().number + 1
	}
	if len(t.eras) == cap(t.eras) {
		t.eras = slices.DeleteFunc(t.eras, (*era).over)
		t.eras = slices.Grow(t.eras, len(t.eras))
	}
	t.eras = append(t.eras, &era{number: number})
	return number
}

func (t *streams) present() *era { return t.eras[len(t.eras)-1] }

func (e *era) over() bool { return e.blocks == 0 }

// advance looks for closed streams now and then, so that a call costs the same however
// many there are.
func (t *streams) advance(allocs int) {
	if t.untilLook -= allocs; t.untilLook > 0 {
		return
	}
	// A limit that a crowd of needed streams has raised sinks again, in case their blocks are freed.
	if t.closedLimit -= recentlyClosed; len(t.closed) > max(t.closedLimit, recentlyClosed) {
		t.forgetUnneeded()
		t.closedLimit = 2 * len(t.closed)
	}

	before := len(t.open)
	t.open = slices.DeleteFunc(t.open, func(k *known) bool {
		closed := k.stream.Closed()
		if closed {
			k.last, t.closed = t.present().number, append(t.closed, k)
		}
		return closed
	})
	if len(t.open) < before { // later blocks have no claim on those
		t.beginEra()
	}
	t.untilLook = allocsPerCheck * max(len(t.open), recentlyClosed)
}

func (t *streams) forgetUnneeded() {
	inUse := slices.DeleteFunc(slices.Clone(t.eras), (*era).over)
	split := len(t.closed) - recentlyClosed
	needed := slices.DeleteFunc(t.closed[:split], func(k *known) bool {
		if t.byHandle[k.stream.Handle()] != k { // replaced
			return true
		}
		i, _ := slices.BinarySearchFunc(inUse, k.first, func(e *era, number uint64) int { return cmp.Compare(e.number, number) })
		if i < len(inUse) && inUse[i].number <= k.last {
			return false
		}
		delete(t.byHandle, k.stream.Handle())
		return true
	})
	t.closed = slices.Concat(needed, t.closed[split:])
}

func (t *streams) all() (all []*memory.Stream) {
	for _, k := range slices.Concat(t.open, t.closed) {
		all = append(all, k.stream)
	}
	return all
}
