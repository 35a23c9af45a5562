package observe_test

import (
	"bytes"
	"context"
	"io"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/internal/observe"
)

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

// heldWriter writes nothing to w until it is released.
func heldWriter(w io.Writer) (_ io.Writer, release func()) {
	released := make(chan struct{})
	return writerFunc(func(p []byte) (int, error) {
		<-released
		return w.Write(p)
	}), func() { close(released) }
}

func logTo(w io.Writer) *observe.Log {
	return observe.NewLog(slog.New(slog.NewTextHandler(w, nil)), "cuda:0")
}

func TestLogDeliversInOrderWhatTheHandlerWants(t *testing.T) {
	var text bytes.Buffer
	log := logTo(&text)
	require.False(t, log.Enabled(slog.LevelDebug))
	require.True(t, log.Enabled(slog.LevelInfo))
	log.Add(slog.LevelInfo, "first", slog.Int("n", 1))
	log.Add(slog.LevelDebug, "unwanted")
	log.Add(slog.LevelWarn, "second")
	log.Flush(time.Minute)
	require.Regexp(t, `^\S+ level=INFO msg=first device=cuda:0 n=1\n\S+ level=WARN msg=second device=cuda:0\n$`, text.String())
}

func TestAFloodIsCountedAndLeavesRoomForErrors(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var text bytes.Buffer
		w, release := heldWriter(&text)
		log := logTo(w)
		log.Add(slog.LevelInfo, "held")
		log.Flush(time.Second) // which gives up
		for range 1000 {
			log.Add(slog.LevelWarn, "warning")
		}
		for range 1000 {
			log.Add(slog.LevelError, "failure")
		}
		release()
		log.Flush(time.Second)
		require.Equal(t, 256, strings.Count(text.String(), "msg=warning"))
		require.Equal(t, 256, strings.Count(text.String(), "msg=failure"))
		require.Contains(t, text.String(), `msg="log records dropped" device=cuda:0 count=1488`)
	})
}

// touchy panics at the level of errors, and at a record that says "panic".
type touchy struct {
	slog.Handler
	handled *[]string
}

func (h touchy) WithAttrs([]slog.Attr) slog.Handler { return h }

func (touchy) Enabled(_ context.Context, level slog.Level) bool {
	if level == slog.LevelError {
		panic("no such level")
	}
	return true
}

func (h touchy) Handle(_ context.Context, r slog.Record) error {
	if r.Message == "panic" {
		panic("no such record")
	}
	*h.handled = append(*h.handled, r.Message)
	return nil
}

func TestAHandlerThatPanicsLosesOnlyThatRecord(t *testing.T) {
	var handled []string
	log := observe.NewLog(slog.New(touchy{handled: &handled}), "host")
	require.False(t, log.Enabled(slog.LevelError))
	log.Add(slog.LevelError, "error")
	log.Add(slog.LevelInfo, "panic")
	log.Add(slog.LevelInfo, "after")
	log.Flush(time.Minute)
	require.Equal(t, []string{"after"}, handled)
}

func TestANilLoggerWantsNothing(t *testing.T) {
	log := observe.NewLog(nil, "host")
	log.Add(slog.LevelError, "lost")
	log.Flush(time.Hour)
	require.False(t, log.Enabled(slog.LevelError))
}
