package observe

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"
)

const (
	defaultBacklog = 16 << 20
	// A trace writes once it has flushBytes, or after flushInterval.
	flushBytes    = 64 << 10
	flushInterval = time.Second
)

// ErrBacklog is a trace that ended early because its writer fell too far behind.
var ErrBacklog = errors.New("the writer fell too far behind")

// TraceConfig sets up a Trace. Its functions are called under the trace's lock.
type TraceConfig struct {
	// Device is named in the header.
	Device string
	// Backlog is how many bytes of text may wait for the writer, besides the buffers
	// that were live at the start. Zero means 16 MiB.
	Backlog int64
	// Count is given each event's change to the live bytes, even after the trace has
	// ended. It sees them in the trace's order, so both have the same peak.
	Count func(change int64)
	// Failed is told why the trace has ended early, or why the writer has failed since.
	Failed func(cause error)
}

// Trace writes the allocations and frees of buffers B on streams S. A key may be used
// again once its buffer is freed, or its stream closed.
type Trace[B, S comparable] struct {
	config TraceConfig
	flush  chan struct{}
	ended  chan struct{} // closed once there will be no more events
	done   chan struct{} // closed after the last Write

	mu        sync.Mutex
	script    *script[B, S] // nil once it has ended
	text      []byte        // not yet with the writer
	err       error
	abandoned bool // Wait has given up on the writer
}

// NewTrace returns a trace that awaits its [Trace.Existing] buffers and [Trace.Start].
func NewTrace[B, S comparable](config TraceConfig) *Trace[B, S] {
	config.Backlog = cmp.Or(config.Backlog, defaultBacklog)
	t := &Trace[B, S]{
		config: config, script: newScript[B, S](),
		flush: make(chan struct{}, 1), ended: make(chan struct{}), done: make(chan struct{}),
	}
	t.text = t.script.begin(nil, config.Device)
	return t
}

// Existing lists a buffer that is live already, and is not counted again. It must come
// before Start.
func (t *Trace[B, S]) Existing(buffer B, size int64, stream S) {
	t.text = t.script.alloc(t.text, buffer, size, stream)
}

// Start begins to write to w, on a goroutine that ends with the trace. It must come
// before any event.
func (t *Trace[B, S]) Start(w io.Writer) {
	first := t.text
	t.text = nil
	go t.write(w, first)
}

// Allocated adds a new buffer.
func (t *Trace[B, S]) Allocated(buffer B, size int64, stream S) {
	t.note(size, func(s *script[B, S], text []byte) []byte { return s.alloc(text, buffer, size, stream) })
}

// Freed adds the end of a buffer that the trace knows.
func (t *Trace[B, S]) Freed(buffer B, size int64) {
	t.note(-size, func(s *script[B, S], text []byte) []byte { return s.free(text, buffer) })
}

// Grown adds that a buffer has grown by more, to size. That is written as a free and
// an allocation, since the format has nothing else.
func (t *Trace[B, S]) Grown(buffer B, size, more int64, stream S) {
	t.note(more, func(s *script[B, S], text []byte) []byte { return s.alloc(s.free(text, buffer), buffer, size, stream) })
}

// StreamClosed lets a later stream have this one's number.
func (t *Trace[B, S]) StreamClosed(stream S) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.script != nil {
		t.script.retire(stream)
	}
}

func (t *Trace[B, S]) note(change int64, event func(*script[B, S], []byte) []byte) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.config.Count(change)
	if t.script == nil {
		return
	}
	if int64(len(t.text)) >= t.config.Backlog {
		t.endLocked(ErrBacklog)
		return
	}
	t.text = event(t.script, t.text)
	if int64(len(t.text)) >= min(flushBytes, t.config.Backlog/2) {
		select {
		case t.flush <- struct{}{}:
		default:
		}
	}
}

// Ended reports whether the trace takes no more events.
func (t *Trace[B, S]) Ended() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.script == nil
}

// End ends the trace, without waiting for the writer. It may be called again.
func (t *Trace[B, S]) End() { t.end(nil) }

// Wait gives the writer of a trace that has ended some time to take the rest. After
// that the error matches [context.DeadlineExceeded], and no further Write is begun.
// It reports each failure once.
func (t *Trace[B, S]) Wait(timeout time.Duration) error {
	timer := time.NewTimer(timeout)
	defer timer.Stop()
	var late error
	select {
	case <-t.done:
	case <-timer.C:
		late = fmt.Errorf("recording: the writer is still busy %v after Close: %w", timeout, context.DeadlineExceeded)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if late != nil && !t.abandoned {
		t.abandoned = true
		t.failLocked(late)
	}
	err := t.err
	t.err = nil
	return err
}

func (t *Trace[B, S]) failLocked(err error) {
	if t.err != nil {
		err = errors.Join(t.err, err)
	}
	t.err = err
}

func (t *Trace[B, S]) end(cause error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.endLocked(cause)
}

func (t *Trace[B, S]) endLocked(cause error) {
	if cause != nil {
		t.failLocked(fmt.Errorf("recording: %w", cause))
		t.config.Failed(cause)
	}
	if t.script == nil {
		return
	}
	t.text = t.script.end(t.text, cause == nil)
	t.script = nil
	close(t.ended)
}

// write swaps its text with the trace's, so that neither waits for the other.
func (t *Trace[B, S]) write(w io.Writer, text []byte) {
	defer close(t.done)
	ticker := time.NewTicker(flushInterval)
	defer ticker.Stop()
	for last := false; ; {
		if err := writeAll(w, text); err != nil {
			t.end(err)
			return
		}
		if last {
			return
		}
		select {
		case <-t.flush:
		case <-ticker.C:
		case <-t.ended:
		}
		t.mu.Lock()
		text, t.text, last = t.text, text[:0], t.script == nil
		if t.abandoned {
			text = nil
		}
		t.mu.Unlock()
	}
}

// writeAll survives a writer that panics, which no caller is there to see.
func writeAll(w io.Writer, text []byte) (err error) {
	if len(text) == 0 {
		return nil
	}
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("the writer panicked: %v", cause)
		}
	}()
	n, err := w.Write(text)
	if err == nil && n < len(text) {
		return io.ErrShortWrite
	}
	return err
}
