package memory

import (
	"errors"
	"sync"
)

// kept is the buffers that the owners of borrowed streams may still use, in ways whose
// end the pool cannot see.
type kept struct {
	mu      sync.Mutex
	buffers map[*Stream][]Buffer
	closed  bool
}

// Reclaim gives back the freed memory that the pool has kept for the owner of a
// borrowed stream:
//
//   - buffers that were allocated or freed while the stream was capturing, since a
//     graph replays with the addresses that it captured;
//   - on a device without [device.Capabilities.WaitDevice], buffers whose lend was
//     released after the stream's Close.
//
// Call it once those graphs are destroyed and that work has run. The stream may be
// closed. [Pool.Close] reclaims everything.
func (s *Stream) Reclaim() error {
	if s == nil || s.pool == nil {
		return errNoStream
	}
	if err := s.line.CheckCapture(); err != nil {
		return err
	}
	s.pool.outside.kept.reclaim(s)
	return nil
}

func (k *kept) reclaim(s *Stream) {
	k.mu.Lock()
	buffers := k.buffers[s]
	delete(k.buffers, s)
	k.mu.Unlock()
	for _, b := range buffers {
		operation{stream: s, holder: streamOwner}.letGo(b, read, s.now())
	}
}

func (k *kept) close() {
	k.mu.Lock()
	k.closed = true
	streams := make([]*Stream, 0, len(k.buffers))
	for s := range k.buffers {
		streams = append(streams, s)
	}
	k.mu.Unlock()
	for _, s := range streams {
		k.reclaim(s)
	}
}

// keepLocked keeps a buffer's memory until Reclaim. It needs the record's lock.
func (s *Stream) keepLocked(r *record) {
	o, k := operation{stream: s, holder: streamOwner}, &s.pool.outside.kept
	if r.isBorrowed() || r.findPin(func(p *pin) bool { return p.by == o }) != nil {
		return // a borrowed buffer's memory is its owner's to keep
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.closed {
		return
	}
	if k.buffers == nil {
		k.buffers = make(map[*Stream][]Buffer)
	}
	k.buffers[s] = append(k.buffers[s], r.holdLocked(o))
}

// mayBeCapturing also reports true if the driver will not say.
func (s *Stream) mayBeCapturing() bool {
	err := s.line.CheckCapture()
	if !errors.Is(err, ErrCapturing) {
		s.pool.report(err)
	}
	return err != nil
}

// keepIfCaptured is called for each new buffer of a borrowed stream.
func (sc *Scope) keepIfCaptured(s *Stream, b Buffer) {
	if sc.heldOutside || !s.mayBeCapturing() {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if b.checkLocked() == nil {
		s.keepLocked(b.record)
	}
}
