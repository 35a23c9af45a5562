package smoke

import (
	"context"
	"fmt"
	"time"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/memory"
)

const (
	orderRounds = 4
	// backlogTime is far more than the host needs to queue the next two calls.
	backlogTime = 5 * time.Millisecond
	// mostBacklog stays below the queue depth at which a driver blocks the host.
	mostBacklog = 400
)

// order runs the conflicts with fills and copies, which every device has.
func (t *target) order(ctx context.Context) (string, error) {
	c := t.newConflicts(ctx)
	r, size := c.rig, c.x.Size()

	// Copies from the host make the best backlog: they are slow, and their
	// engine is not the one that the overtaking fill or copy needs.
	dst, src := r.slice(c.spare, 0, size/2), r.slice(c.spare, size/2, size/2)
	if t.caps.Pinned != nil && t.caps.Async != nil {
		dst, src = c.spare, r.allocHost(c.busy, size)
	}
	backlog := 0
	if t.caps.Async != nil {
		each := r.cost(c.busy, func() { r.copy(c.busy, dst, src) })
		backlog = min(max(int(backlogTime/each), 2), mostBacklog)
	}

	var value byte
	c.run(accesses{
		delay: func(s *memory.Stream) {
			for range backlog {
				r.copy(s, dst, src)
			}
		},
		write: func(s *memory.Stream, dst memory.Buffer) func() []byte {
			value++
			written := value
			r.fill(s, dst, written)
			return func() []byte { return repeat(written, size) }
		},
		copy: r.copy,
	})
	if backlog == 0 {
		return r.finish("%d conflicts kept their order; the device queues no copies, so they met no backlog", c.races)
	}
	return r.finish("%d conflicts kept their order behind %d copies%s", c.races, backlog, c.proof())
}

// accesses queue the work that conflicts are made of.
type accesses struct {
	// delay keeps a stream busy for a while.
	delay func(s *memory.Stream)
	// write gives dst bytes that it never had, so that nothing stale is right.
	// They are worked out later, since the delay would run out meanwhile.
	write func(s *memory.Stream, dst memory.Buffer) (written func() []byte)
	copy  func(s *memory.Stream, dst, src memory.Buffer)
}

// conflicts runs each kind of conflict between two streams. The access that
// must come first sits behind a delay while the other stream is idle, so
// without the pool's wait the second access would overtake it.
type conflicts struct {
	rig            *rig
	queryStream    func(device.Stream) (bool, error) // may be nil
	busy, idle     *memory.Stream
	x, seen, spare memory.Buffer

	races     int
	contested int // races in which the delay outlasted the queueing of both accesses
}

func (t *target) newConflicts(ctx context.Context) *conflicts {
	size := t.snug(t.share(4, 4*unit))
	// With room for three buffers only, a fourth must reuse a freed one.
	config := memory.Config{Limit: 3 * t.footprint(size)}
	if t.caps.StreamWaitEvent != nil {
		// The pool would otherwise wait on the host, and leave the device's wait untried.
		config.AllocTimeout = -1
	}
	r := t.newRigWith(ctx, config)
	c := &conflicts{rig: r, queryStream: t.caps.QueryStream, busy: r.stream(0), idle: r.stream(1)}
	c.x, c.seen, c.spare = r.alloc(c.busy, size), r.alloc(c.busy, size), r.alloc(c.busy, size)
	return c
}

func (c *conflicts) run(with accesses) {
	r, size := c.rig, c.x.Size()
	var before, now func() []byte // what x held until the last write, and since
	write := func(s *memory.Stream) { before, now = now, with.write(s, c.x) }
	race := func(conflict func()) {
		with.delay(c.busy)
		conflict()
		c.races++
		if c.queryStream != nil && !get(r, "stream query", func() (bool, error) { return c.queryStream(c.busy.Handle()) }) {
			c.contested++
		}
		r.wait(c.idle)
		r.wait(c.busy)
	}

	write(c.busy)
	r.wait(c.busy)
	for range orderRounds {
		race(func() { write(c.busy); with.copy(c.idle, c.seen, c.x) })
		r.expect("a read overtook the write before it", c.idle, c.seen, now())

		race(func() { write(c.busy); write(c.idle) })
		r.expect("a write overtook the write before it", c.idle, c.x, now())

		race(func() { with.copy(c.busy, c.seen, c.x); write(c.idle) })
		r.expect("a write overtook the read before it", c.idle, c.seen, before())

		race(func() { with.copy(c.busy, c.seen, c.x); r.free(c.x); c.x = r.alloc(c.idle, size); write(c.idle) })
		r.expect("freed memory was reused under a pending read", c.idle, c.seen, before())

		c.busy, c.idle = c.idle, c.busy
	}
}

func (c *conflicts) proof() string {
	if c.queryStream == nil {
		return ""
	}
	return fmt.Sprintf("; %d met a stream that was still busy", c.contested)
}
