package observe

import (
	"context"
	"log/slog"
	"sync"
	"time"
)

// maxLogged bounds the records that wait for a slow handler.
const maxLogged = 256

// Log passes events to the user's handler on a goroutine of its own, so that
// they can be logged under any lock. A nil one logs nothing.
type Log struct {
	handler slog.Handler

	mu      sync.Mutex
	queue   []slog.Record
	dropped int
	idle    chan struct{} // nil unless the goroutine runs, and closed at its end
}

// NewLog returns nil for a nil logger. Every record names the device.
func NewLog(logger *slog.Logger, device string) *Log {
	if logger == nil {
		return nil
	}
	return &Log{handler: logger.With("device", device).Handler()}
}

// Enabled asks the handler, on the caller's goroutine, whether it wants records of a
// level. One that panics wants none.
func (l *Log) Enabled(level slog.Level) bool {
	if l == nil {
		return false
	}
	defer func() { _ = recover() }()
	return l.handler.Enabled(context.Background(), level)
}

// Add queues a record. If too many wait, it is dropped, and a later one gives the count.
func (l *Log) Add(level slog.Level, message string, attrs ...slog.Attr) {
	if l == nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	// Errors have room of their own, so that no flood of warnings hides a lost device.
	if n := len(l.queue); n >= maxLogged && level < slog.LevelError || n >= 2*maxLogged {
		l.dropped++
		return
	}
	l.queue = append(l.queue, newLogRecord(level, message, attrs...))
	if l.idle == nil {
		l.idle = make(chan struct{})
		go l.deliver()
	}
}

func newLogRecord(level slog.Level, message string, attrs ...slog.Attr) slog.Record {
	r := slog.NewRecord(time.Now(), level, message, 0)
	r.AddAttrs(attrs...)
	return r
}

func (l *Log) deliver() {
	for batch := l.take(); len(batch) > 0; batch = l.take() {
		for _, r := range batch {
			l.handle(r)
		}
	}
}

// handle drops the handler's error, as slog.Logger does, and its panic too, which no
// caller is there to recover from.
func (l *Log) handle(r slog.Record) {
	defer func() { _ = recover() }()
	if ctx := context.Background(); l.handler.Enabled(ctx, r.Level) {
		_ = l.handler.Handle(ctx, r)
	}
}

// take ends the goroutine's turn if there is nothing left.
func (l *Log) take() (batch []slog.Record) {
	l.mu.Lock()
	defer l.mu.Unlock()
	batch, l.queue = l.queue, nil
	if l.dropped > 0 {
		batch = append(batch, newLogRecord(slog.LevelWarn, "log records dropped", slog.Int("count", l.dropped)))
		l.dropped = 0
	}
	if len(batch) == 0 {
		close(l.idle)
		l.idle = nil
	}
	return batch
}

// Flush waits until the handler has had all records so far, or for a timeout.
func (l *Log) Flush(timeout time.Duration) {
	if l == nil {
		return
	}
	l.mu.Lock()
	idle := l.idle
	l.mu.Unlock()
	if idle != nil {
		select {
		case <-idle:
		case <-time.After(timeout):
		}
	}
}
