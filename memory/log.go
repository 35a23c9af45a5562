package memory

import (
	"log/slog"

	"github.com/sluice/sluice/internal/observe"
)

// logbook has the wording of the pool's log records. They may be added under any lock.
type logbook struct{ *observe.Log }

func (l logbook) refused(sc *Scope, cause Cause, err error) {
	level := slog.LevelWarn
	if cause == CauseQuota || cause == CauseQueue { // which a server under load meets all day
		level = slog.LevelDebug
	}
	if l.Enabled(level) { // or a flood of these would crowd others out
		l.Add(level, "out of memory", slog.String("scope", sc.name), slog.String("cause", string(cause)), errorAttr(err))
	}
}

func (l logbook) lost(err error) { l.Add(slog.LevelError, "device lost", errorAttr(err)) }

func (l logbook) backgroundFailure(err error) {
	l.Add(slog.LevelError, "background work failed", errorAttr(err))
}

func (l logbook) stuck(err error) { l.Add(slog.LevelWarn, "stream stuck", errorAttr(err)) }

func (l logbook) unstuck() { l.Add(slog.LevelInfo, "no stream is stuck any more") }

func (l logbook) released(bytes int64) {
	l.Add(slog.LevelDebug, "gave idle memory back", slog.Int64("bytes", bytes))
}

func (l logbook) leaked(err error) { l.Add(slog.LevelWarn, "buffers leaked", errorAttr(err)) }

func (l logbook) recordingFailed(err error) {
	l.Add(slog.LevelWarn, "recording failed", errorAttr(err))
}

func (l logbook) outOfAccounts(scope string) {
	l.Add(slog.LevelWarn, "too many scope names; further ones count toward their parents", slog.String("scope", scope))
}

func (l logbook) peerCopyFailed(err error) {
	l.Add(slog.LevelWarn, "peer copy failed; using a slower route", errorAttr(err))
}

// errorAttr takes the text now, since the error is the caller's to change.
func errorAttr(err error) slog.Attr { return slog.String("error", err.Error()) }
