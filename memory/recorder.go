package memory

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"sync"
	"time"
)

const (
	defaultBacklog = 16 << 20
	// A recorder writes once it has flushBytes, or after flushInterval.
	flushBytes    = 64 << 10
	flushInterval = time.Second
)

// RecorderConfig sets up a Recorder. The zero RecorderConfig is a good one.
type RecorderConfig struct {
	// Backlog is how many bytes of text may wait for the writer, besides the list of
	// the buffers that are live at the start. Zero means 16 MiB, or about a million events.
	Backlog int64
}

// Recorder writes a pool's allocations and frees as a trace for "sluice replay".
type Recorder struct {
	pool    *Pool
	backlog int64
	flush   chan struct{}
	ended   chan struct{} // closed once there will be no more events
	done    chan struct{} // closed after the last Write

	// mu is held while Allocated changes, so that the trace has the order in which
	// the pool counted, and with it the same peak.
	mu        sync.Mutex
	script    *script // nil once it has ended
	text      []byte  // not yet with the writer
	err       error
	abandoned bool // Close has given up on the writer
}

// NewRecorder begins to write the device buffers that are live, and then every
// allocation and free of one, to w. A pool has one recorder at a time. Meanwhile
// streams take turns to allocate.
//
// w is called on a goroutine of its own, and the pool never waits for it. If it fails
// or lags, the recording ends there, and [Recorder.Close] says why.
func (p *Pool) NewRecorder(w io.Writer, config RecorderConfig) (*Recorder, error) {
	if !p.made() {
		return nil, errNoPool
	}
	if w == nil {
		return nil, fmt.Errorf("%w: nil writer", ErrInvalid)
	}
	if config.Backlog < 0 {
		return nil, fmt.Errorf("%w: RecorderConfig.Backlog is negative (%d)", ErrInvalid, config.Backlog)
	}
	h := p.device
	h.lockAll()
	defer h.unlockAll()
	if err := p.usable(); err != nil {
		return nil, err
	}
	if h.recorder != nil && !h.recorder.hasEnded() {
		return nil, fmt.Errorf("%w: the pool is being recorded already", ErrInvalid)
	}
	rec := &Recorder{
		pool: p, backlog: cmp.Or(config.Backlog, defaultBacklog), script: newScript(),
		flush: make(chan struct{}, 1), ended: make(chan struct{}), done: make(chan struct{}),
	}
	for _, c := range h.caches {
		h.revokeLocked(c)
	}
	first := rec.script.begin(nil, p.info.Spec())
	for r := range h.liveLocked {
		if first = rec.script.alloc(first, r); r.stream.retired {
			rec.script.retire(r.stream)
		}
	}
	h.recorder = rec
	go rec.write(w, first)
	return rec, nil
}

// Close ends the recording, and waits up to [Config.CloseTimeout] for the writer to
// take the rest. After that the error matches [context.DeadlineExceeded], and no
// further Write is begun. Closing the pool also ends the recording, but does not wait.
// Close may be called again; it reports each failure once.
func (rec *Recorder) Close() error {
	if rec == nil || rec.pool == nil {
		return fmt.Errorf("%w: a recorder must come from Pool.NewRecorder", ErrInvalid)
	}
	rec.end(nil)
	rec.detach()
	timer := time.NewTimer(rec.pool.config.CloseTimeout)
	defer timer.Stop()
	var late error
	select {
	case <-rec.done:
	case <-timer.C:
		late = fmt.Errorf("recording: the writer is still busy %v after Close: %w", rec.pool.config.CloseTimeout, context.DeadlineExceeded)
	}
	rec.mu.Lock()
	defer rec.mu.Unlock()
	if late != nil && !rec.abandoned {
		rec.abandoned, rec.err = true, join(rec.err, late)
	}
	err := rec.err
	rec.err = nil
	return err
}

// allocated counts a new buffer. Like freed and grown it takes the place of the
// heap's own counting, and needs the lock of the buffer's cache.
func (rec *Recorder) allocated(r *record) {
	rec.note(r.size, func(s *script, text []byte) []byte { return s.alloc(text, r) })
}

func (rec *Recorder) freed(r *record) {
	rec.note(-r.size, func(s *script, text []byte) []byte { return s.free(text, r) })
}

// grown is written as a free and an allocation, since a trace has nothing else.
func (rec *Recorder) grown(r *record, more int64) {
	rec.note(more, func(s *script, text []byte) []byte { return s.alloc(s.free(text, r), r) })
}

func (rec *Recorder) retired(stream *Stream) {
	rec.mu.Lock()
	defer rec.mu.Unlock()
	if rec.script != nil {
		rec.script.retire(stream)
	}
}

func (rec *Recorder) note(change int64, event func(*script, []byte) []byte) {
	rec.mu.Lock()
	defer rec.mu.Unlock()
	rec.pool.device.allocated.add(change)
	if rec.script == nil {
		return
	}
	if int64(len(rec.text)) >= rec.backlog {
		rec.endLocked(ErrBacklog)
		return
	}
	if rec.text = event(rec.script, rec.text); int64(len(rec.text)) >= min(flushBytes, rec.backlog/2) {
		select {
		case rec.flush <- struct{}{}:
		default:
		}
	}
}

func (rec *Recorder) hasEnded() bool {
	rec.mu.Lock()
	defer rec.mu.Unlock()
	return rec.script == nil
}

func (rec *Recorder) end(cause error) {
	rec.mu.Lock()
	defer rec.mu.Unlock()
	rec.endLocked(cause)
}

func (rec *Recorder) endLocked(cause error) {
	if cause != nil {
		rec.err = join(rec.err, fmt.Errorf("recording: %w", cause))
		rec.pool.log.recordingFailed(cause)
	}
	if rec.script == nil {
		return
	}
	rec.text, rec.script = rec.script.end(rec.text, cause == nil), nil
	close(rec.ended)
	if cause != nil {
		go rec.detach() // which needs the caller's lock, and cannot be left to a stuck writer
	}
}

// detach gives the streams their fast paths back.
func (rec *Recorder) detach() {
	h := rec.pool.device
	h.lockAll()
	defer h.unlockAll()
	if h.recorder == rec {
		h.recorder = nil
	}
}

// endRecording is for the pool's Close, so that leaks stay live in the trace.
func (h *heap) endRecording() {
	h.lockAll()
	defer h.unlockAll()
	if h.recorder != nil {
		h.recorder.end(nil)
		h.recorder = nil
	}
}

// write swaps its text with the pool's, so that neither waits for the other.
func (rec *Recorder) write(w io.Writer, text []byte) {
	defer close(rec.done)
	ticker := time.NewTicker(flushInterval)
	defer ticker.Stop()
	for last := false; ; {
		if err := writeAll(w, text); err != nil {
			rec.end(err)
			return
		}
		if last {
			return
		}
		select {
		case <-rec.flush:
		case <-ticker.C:
		case <-rec.ended:
		}
		rec.mu.Lock()
		text, rec.text, last = rec.text, text[:0], rec.script == nil
		if rec.abandoned {
			text = nil
		}
		rec.mu.Unlock()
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
