//go:build fake

package memory_test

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

	"github.com/sluice/sluice/fake"
	"github.com/sluice/sluice/memory"
)

func logTo(w io.Writer, level slog.Level) *slog.Logger {
	return slog.New(slog.NewTextHandler(w, &slog.HandlerOptions{Level: level}))
}

func TestLogTellsOfEachEventOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log bytes.Buffer
		r := newSimRig(t, everything, memory.Config{Logger: logTo(&log, slog.LevelDebug), StuckTimeout: time.Second})
		requireLogged := func(want ...string) {
			t.Helper()
			synctest.Wait()
			require.Equal(t, 1, strings.Count(log.String(), "\n"), log.String())
			for _, part := range append(want, "device="+r.DeviceInfo().Spec()) {
				require.Contains(t, log.String(), part)
			}
			log.Reset()
		}
		s, model := r.stream(), r.scope(r, memory.ScopeConfig{Name: "a\nlevel=ERROR", Limit: 10 * mib})
		x := r.allocIn(model, s, 8*mib)
		require.Error(t, errorOf(model.Alloc(s, 8*mib)))
		requireLogged("level=DEBUG", `scope="a\nlevel=ERROR"`, "cause=quota")
		require.Error(t, errorOf(r.Alloc(s, 95*mib)))
		requireLogged("level=WARN", "cause=full", "top owners")

		resume := r.pauseStream(s)
		require.NoError(t, s.Fill(x, 1))
		elapse(5 * time.Second)
		requireLogged("level=WARN", "stream stuck")
		resume()
		r.sim.Drain()
		elapse(5 * time.Second)
		requireLogged("level=INFO", "no stream is stuck")

		r.free(x)
		elapse(5 * time.Minute)
		requireLogged("level=DEBUG", "idle memory")

		rec := r.record(writerFunc(func([]byte) (int, error) { return 0, io.ErrClosedPipe }), memory.RecorderConfig{})
		requireLogged("level=WARN", "recording failed", "closed pipe")
		require.Error(t, rec.Close())

		r.alloc(s, 77)
		require.Error(t, r.Close())
		require.Contains(t, log.String(), "77 bytes", "Close waits for the handler")
		requireLogged("level=WARN", "leaked")
	})
}

func TestLogSurvivesAFloodAndASlowHandler(t *testing.T) {
	var log bytes.Buffer
	release := make(chan struct{})
	r := newSimRig(t, everything, memory.Config{Logger: logTo(writerFunc(func(p []byte) (int, error) {
		<-release
		return log.Write(p)
	}), slog.LevelInfo)})
	s := r.stream()
	for range 2000 {
		require.Error(t, errorOf(r.Alloc(s, 200*mib)))
	}
	r.sim.Inject(fake.Fault{Call: fake.EventCreate, Sticky: true})
	require.Error(t, r.Ping(r.ctx))
	require.Error(t, r.Ping(r.ctx))
	close(release)
	require.Error(t, r.Close())

	require.LessOrEqual(t, strings.Count(log.String(), `msg="out of memory"`), 2*256)
	require.Equal(t, 1, strings.Count(log.String(), `msg="device lost"`))
	require.Contains(t, log.String(), "log records dropped")
}

func TestLogSurvivesAHandlerThatPanics(t *testing.T) {
	var log bytes.Buffer
	options := &slog.HandlerOptions{ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
		if a.Key == "cause" {
			panic("no")
		}
		return a
	}}
	r := newSimRig(t, everything, memory.Config{Logger: slog.New(slog.NewTextHandler(&log, options))})
	require.Error(t, errorOf(r.Alloc(r.stream(), 200*mib)))
	r.alloc(r.stream(), 1)
	require.Error(t, r.Close())
	require.Contains(t, log.String(), "buffers leaked")
}

func TestPoolIsSilentByDefault(t *testing.T) {
	var log bytes.Buffer
	defer slog.SetDefault(slog.Default())
	slog.SetDefault(logTo(&log, slog.LevelDebug))
	r := newSimRig(t, everything, memory.Config{})
	require.Error(t, errorOf(r.Alloc(r.stream(), 200*mib)))
	r.alloc(r.stream(), 1)
	require.Error(t, r.Close())
	require.Empty(t, log.String())
}

type panicsWhenAsked struct{ slog.Handler }

func (panicsWhenAsked) Enabled(context.Context, slog.Level) bool { panic("no level") }
func (h panicsWhenAsked) WithAttrs([]slog.Attr) slog.Handler     { return h }

func TestARefusalSurvivesAHandlerThatPanicsInEnabled(t *testing.T) {
	r := newSimRig(t, everything, memory.Config{Logger: slog.New(panicsWhenAsked{})})
	model := r.scope(r, memory.ScopeConfig{Limit: mib})
	require.ErrorIs(t, errorOf(model.Alloc(r.stream(), 2*mib)), memory.ErrTooLarge)
}
