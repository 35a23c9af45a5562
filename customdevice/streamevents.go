package customdevice

// #include "calls.h"
import "C"

import (
	"sync"

	"github.com/sluice/sluice/device"
)

// streamEvents stands in for event slots that do nothing. An event remembers the
// stream that it was recorded on, and waiting for it waits for that stream, which
// may take in later work too.
//
// The plugin's remedies must make destroy_stream a table writer and
// synchronize_stream a reader, so that no stream goes away under a wait.
type streamEvents struct {
	mu      sync.Mutex // never held while the plugin runs
	last    device.Event
	events  map[device.Event]*recording // nil for an event with nothing to wait for
	streams map[device.Stream]*liveStream
}

// liveStream is a stream that sluice made. Its address tells it from a later
// stream with the same handle.
type liveStream struct{ handle device.Stream }

// recording is one RecordEvent.
type recording struct {
	stream *liveStream
	done   bool // guarded by streamEvents.mu
}

func newStreamEvents() *streamEvents {
	return &streamEvents{events: map[device.Event]*recording{}, streams: map[device.Stream]*liveStream{}}
}

func (se *streamEvents) streamMade(s device.Stream) {
	se.mu.Lock()
	defer se.mu.Unlock()
	if se.streams[s] == nil {
		se.streams[s] = &liveStream{handle: s}
	}
}

// A stream is destroyed only when idle, so this completes its events.
func (se *streamEvents) streamDestroyed(s device.Stream) {
	se.mu.Lock()
	defer se.mu.Unlock()
	delete(se.streams, s)
}

func (se *streamEvents) create(*handle) (device.Event, error) {
	se.mu.Lock()
	defer se.mu.Unlock()
	se.last++
	se.events[se.last] = nil
	return se.last, nil
}

// with runs use under the lock, on the recording of an event that exists.
func (se *streamEvents) with(h *handle, op string, e device.Event, use func(*recording)) error {
	se.mu.Lock()
	defer se.mu.Unlock()
	r, ok := se.events[e]
	if !ok {
		return h.Invalid(op, "the event is not one of this card's")
	}
	use(r)
	return nil
}

func (se *streamEvents) destroy(h *handle, e device.Event) error {
	return se.with(h, "DestroyEvent", e, func(*recording) { delete(se.events, e) })
}

func (se *streamEvents) record(h *handle, e device.Event, s device.Stream) error {
	var r *recording
	err := se.with(h, "RecordEvent", e, func(*recording) {
		if stream := se.streams[s]; stream != nil {
			r = &recording{stream: stream}
		}
		se.events[e] = r
	})
	if err != nil || r != nil {
		return err
	}
	// Whoever made this stream may destroy it unseen, so the wait cannot be put off.
	return h.failure(h.waitStream(s))
}

func (se *streamEvents) wait(h *handle, e device.Event) error {
	var r *recording
	if err := se.with(h, "WaitEvent", e, func(found *recording) { r = found }); err != nil || r == nil {
		return err
	}
	err := h.failure(h.inTurn(C.SL_synchronize_stream, func() C.sl_outcome {
		if !se.pending(r) {
			return C.sl_outcome{}
		}
		return C.sl_plugin_wait_stream(h.c, C.uintptr_t(r.stream.handle))
	}))
	se.mu.Lock()
	defer se.mu.Unlock()
	r.done = r.done || err == nil
	return err
}

func (se *streamEvents) pending(r *recording) bool {
	se.mu.Lock()
	defer se.mu.Unlock()
	return !r.done && se.streams[r.stream.handle] == r.stream
}
