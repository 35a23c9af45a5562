package memory

import (
	"context"
	"sync"
)

// Lend lets someone else use a buffer, with no copy, until they call release. s is
// their stream, often from [Pool.BorrowStream], and a says whether they write it or
// only read. s is ordered after the buffer's earlier work accordingly; a consumer on
// the host must first [Stream.Wait] for it.
//
// Until release the memory stays where it is, even if the buffer is freed or its scope or
// either stream is closed. Once freed, it counts as [Stats.Pending] and against no
// scope. [Pool.Close] waits for release as it does for the device.
//
// The pool's own operations on it go on meanwhile, in no order with the consumer's.
// release counts the work queued on s so far as that access, which later work and reuse
// then follow. Work queued after the Close of s or of its pool cannot be followed,
// and must have run before release.
//
// release calls no driver and never waits for the device. It is safe from any
// goroutine or C thread, and a second call does nothing.
func (s *Stream) Lend(a Access) (release func(), err error) {
	o, err := s.enterToQueue()
	if err != nil {
		return nil, err
	}
	// The stream is not kept open: its owner may destroy it after Close.
	defer s.exit()
	if err := o.checkOwn(a.buffer); err != nil {
		return nil, err
	}
	o.lend = true
	ctx, pins := context.Background(), []Access{{a.buffer, keep}, a}
	earlier, err := o.pin(ctx, pins, nil)
	if err != nil {
		return nil, err
	}
	// Only the keep stays, which is in no other operation's way.
	kept := pins[:1]
	o.unpin(pins[1:], false)
	for _, st := range earlier {
		if err := s.line.Follow(ctx, st); err != nil {
			o.unpin(kept, false)
			return nil, err
		}
	}

	s.pool.lends.Add(1)
	return sync.OnceFunc(func() {
		r := a.buffer.record
		r.stream.mu.Lock()
		r.stamp(s.line, a.mode)
		l := r.heap.lease
		r.stream.mu.Unlock()
		o.unpin(kept, false)
		if l != nil && l.outlived.Load() { // here, so that the caller's next Alloc finds the memory
			l.tryEnd()
		}
		s.pool.lends.Add(-1)
	}), nil
}
