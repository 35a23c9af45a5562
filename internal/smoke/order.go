package smoke

import (
	"context"
	"fmt"
	"time"

	"github.com/sluice/sluice/memory"
)

const (
	orderRounds = 4
	// backlogTime is far more than the host needs to queue the next two calls.
	backlogTime = 5 * time.Millisecond
	// mostBacklog stays below the queue depth at which a driver blocks the host.
	mostBacklog = 400
)

// order runs each kind of conflict between two streams. The access that must
// come first sits behind a backlog while the other stream is idle, so without
// the pool's wait the second access would overtake it.
func (t *target) order(ctx context.Context) (string, error) {
	size := t.snug(t.share(4, 4*unit))
	// With room for three buffers only, a fourth must reuse a freed one.
	r := t.newRig(ctx, 3*t.footprint(size))
	busy, idle := r.stream(0), r.stream(1)
	x, seen, sink := r.alloc(busy, size), r.alloc(busy, size), r.alloc(busy, size)

	// Copies from the host make the best backlog: they are slow, and their
	// engine is not the one that the overtaking fill or copy needs.
	dst, src := r.slice(sink, 0, size/2), r.slice(sink, size/2, size/2)
	if t.caps.Pinned != nil && t.caps.Async != nil {
		dst, src = sink, r.allocHost(busy, size)
	}
	load := func() { r.copy(busy, dst, src) }
	backlog := 0
	if t.caps.Async != nil {
		backlog = min(max(int(backlogTime/r.cost(busy, load)), 2), mostBacklog)
	}

	var value byte // what x holds; new at each write, so that nothing stale is right
	write := func(s *memory.Stream) {
		value++
		r.fill(s, x, value)
	}
	races, contested := 0, 0
	race := func(conflict func()) {
		for range backlog {
			load()
		}
		conflict()
		races++
		if t.caps.QueryStream != nil && !get(r, "stream query", func() (bool, error) { return t.caps.QueryStream(busy.Handle()) }) {
			contested++
		}
		r.wait(idle)
		r.wait(busy)
	}

	write(busy)
	r.wait(busy)
	for range orderRounds {
		race(func() { write(busy); r.copy(idle, seen, x) })
		r.expect("a read overtook the write before it", idle, seen, repeat(value, size))

		race(func() { write(busy); write(idle) })
		r.expect("a write overtook the write before it", idle, x, repeat(value, size))

		race(func() { r.copy(busy, seen, x); write(idle) })
		r.expect("a write overtook the read before it", idle, seen, repeat(value-1, size))

		race(func() { r.copy(busy, seen, x); r.free(x); x = r.alloc(idle, size); write(idle) })
		r.expect("freed memory was reused under a pending read", idle, seen, repeat(value-1, size))

		busy, idle = idle, busy
	}

	if backlog == 0 {
		return r.finish("%d conflicts kept their order; the device queues no copies, so they met no backlog", races)
	}
	var proof string
	if t.caps.QueryStream != nil {
		proof = fmt.Sprintf("; %d met a stream that was still busy", contested)
	}
	return r.finish("%d conflicts kept their order behind %d copies%s", races, backlog, proof)
}
