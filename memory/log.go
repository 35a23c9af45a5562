package memory

import (
	"context"
	"log/slog"
	"sync"
	"time"
)

// maxLogged bounds the records that wait for a slow handler.
const maxLogged = 256

// logbook passes events to the user's handler on a goroutine of its own, so that
// they can be logged under any lock. A nil one logs nothing.
type logbook struct {
	handler slog.Handler

	mu      sync.Mutex
	queue   []slog.Record
	dropped int
	idle    chan struct{} // nil unless the goroutine runs, and closed at its end
}

func newLogbook(logger *slog.Logger, device string) *logbook {
	if logger == nil {
		return nil
	}
	return &logbook{handler: logger.With("device", device).Handler()}
}

func (l *logbook) refused(sc *Scope, cause Cause, err error) {
	if l == nil {
		return
	}
	level := slog.LevelWarn
	if cause == CauseQuota || cause == CauseQueue { // which a server under load meets all day
		level = slog.LevelDebug
	}
	if l.enabled(level) { // or a flood of these would crowd others out
		l.add(level, "out of memory", slog.String("scope", sc.name), slog.String("cause", string(cause)), errorAttr(err))
	}
}

// enabled takes a handler that panics for one that wants no record.
func (l *logbook) enabled(level slog.Level) bool {
	defer func() { _ = recover() }()
	return l.handler.Enabled(context.Background(), level)
}

func (l *logbook) lost(err error) { l.add(slog.LevelError, "device lost", errorAttr(err)) }

func (l *logbook) backgroundFailure(err error) {
	l.add(slog.LevelError, "background work failed", errorAttr(err))
}

func (l *logbook) stuck(err error) { l.add(slog.LevelWarn, "stream stuck", errorAttr(err)) }

func (l *logbook) unstuck() { l.add(slog.LevelInfo, "no stream is stuck any more") }

func (l *logbook) released(bytes int64) {
	l.add(slog.LevelDebug, "gave idle memory back", slog.Int64("bytes", bytes))
}

func (l *logbook) leaked(err error) { l.add(slog.LevelWarn, "buffers leaked", errorAttr(err)) }

func (l *logbook) recordingFailed(err error) {
	l.add(slog.LevelWarn, "recording failed", errorAttr(err))
}

func (l *logbook) outOfAccounts(scope string) {
	l.add(slog.LevelWarn, "too many scope names; further ones count toward their parents", slog.String("scope", scope))
}

// errorAttr takes the text now, since the error is the caller's to change.
func errorAttr(err error) slog.Attr { return slog.String("error", err.Error()) }

func (l *logbook) add(level slog.Level, message string, attrs ...slog.Attr) {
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

func (l *logbook) deliver() {
	for batch := l.take(); len(batch) > 0; batch = l.take() {
		for _, r := range batch {
			l.handle(r)
		}
	}
}

// handle drops the handler's error, as slog.Logger does, and its panic too, which no
// caller is there to recover from.
func (l *logbook) handle(r slog.Record) {
	defer func() { _ = recover() }()
	if ctx := context.Background(); l.handler.Enabled(ctx, r.Level) {
		_ = l.handler.Handle(ctx, r)
	}
}

// take ends the goroutine's turn if there is nothing left.
func (l *logbook) take() (batch []slog.Record) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if batch, l.queue = l.queue, nil; l.dropped > 0 {
		batch = append(batch, newLogRecord(slog.LevelWarn, "log records dropped", slog.Int("count", l.dropped)))
		l.dropped = 0
	}
	if len(batch) == 0 {
		close(l.idle)
		l.idle = nil
	}
	return batch
}

// flush waits until the handler has had all records so far, or for a timeout.
func (l *logbook) flush(timeout time.Duration) {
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
