package memory_test

import (
	"context"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/memory"
)

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

func (r *rig) record(w io.Writer, config memory.RecorderConfig) *memory.Recorder {
	r.t.Helper()
	rec, err := r.NewRecorder(w, config)
	require.NoError(r.t, err)
	return rec
}

func (r *rig) churn(s *memory.Stream, pairs int) {
	for range pairs {
		r.free(r.alloc(s, kib))
	}
}

func TestRecordingHasEveryKindOfEvent(t *testing.T) {
	onEachDevice(t, memory.Config{}, func(t *testing.T, r *rig) {
		s, brief := r.stream(), r.stream()
		early := r.alloc(s, 100)
		var text strings.Builder
		rec := r.record(&text, memory.RecorderConfig{})

		request := r.admit(r, 8*mib)
		kv, err := request.AllocGrowable(s, 200, 4*mib)
		require.NoError(t, err)
		_, err = kv.Grow(3 * mib)
		require.NoError(t, err)
		orphan := r.alloc(brief, 300)
		require.NoError(t, brief.Close())
		r.free(early, orphan, r.allocHost(s, 400))
		r.closeScopes(request)
		late := r.alloc(r.stream(), 500)
		require.NoError(t, rec.Close())
		r.free(late)

		require.Equal(t, `# sluice recording 1
# device "`+r.DeviceInfo().Spec()+`"
a 0 100 0
a 1 200 0
f 1
a 2 3145728 0
a 3 300 1
f 0
f 3
f 2
a 4 500 1
# end of recording: 9 events
`, text.String())
		require.NoError(t, rec.Close())
	})
}

func TestBadWriterEndsOnlyTheRecording(t *testing.T) {
	full := errors.New("disk full")
	for want, w := range map[string]writerFunc{
		"disk full":   func([]byte) (int, error) { return 0, full },
		"short write": func(p []byte) (int, error) { return len(p) - 1, nil },
		"panicked":    func([]byte) (int, error) { panic("no") },
	} {
		synctest.Test(t, func(t *testing.T) {
			r := roomyRig(t, memory.Config{})
			s := r.stream()
			rec := r.record(w, memory.RecorderConfig{})
			x := r.alloc(s, mib)
			synctest.Wait()
			r.churn(s, 10)
			r.free(x)
			require.Zero(t, r.Stats().Allocated)
			require.EqualValues(t, mib+kib, r.Stats().PeakAllocated)

			var text strings.Builder
			next := r.record(&text, memory.RecorderConfig{})
			require.ErrorContains(t, rec.Close(), want)
			require.NoError(t, rec.Close(), "a failure is reported once")
			r.churn(s, 1)
			require.NoError(t, next.Close())
			require.Contains(t, text.String(), "2 events\n", "closing the old one leaves the new one alone")
		})
	}
}

func TestStuckWriterHoldsUpNoClose(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := roomyRig(t, memory.Config{})
		release, writes := make(chan struct{}), 0
		rec := r.record(writerFunc(func(p []byte) (int, error) {
			writes++
			<-release
			return len(p), nil
		}), memory.RecorderConfig{})
		r.churn(r.stream(), 10)
		require.NoError(t, r.Close())
		require.ErrorIs(t, rec.Close(), context.DeadlineExceeded)
		close(release)
		synctest.Wait()
		require.Equal(t, 1, writes, "the writer is its owner's again")
	})
}

func TestRecordingFlowsWhileThePoolRuns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := roomyRig(t, memory.Config{})
		s := r.stream()
		var text strings.Builder
		rec := r.record(writerFunc(func(p []byte) (int, error) {
			r.Stats() // a writer may use the pool
			return text.Write(p)
		}), memory.RecorderConfig{Backlog: kib})
		r.alloc(s, 123)
		time.Sleep(time.Second)
		synctest.Wait()
		require.Contains(t, text.String(), "a 0 123 0\n")
		for range 100 { // many times the backlog, with no time passing
			r.churn(s, 10)
			synctest.Wait()
		}

		require.Error(t, r.Close())
		require.NoError(t, rec.Close())
		require.NotContains(t, text.String(), "f 0\n", "a leak stays live")
		require.True(t, strings.HasSuffix(text.String(), ": 2001 events\n"))
	})
}

func TestRecorderRefusesBadArguments(t *testing.T) {
	r := roomyRig(t, memory.Config{})
	require.ErrorIs(t, errorOf(r.NewRecorder(nil, memory.RecorderConfig{})), memory.ErrInvalid)
	require.ErrorIs(t, errorOf(r.NewRecorder(io.Discard, memory.RecorderConfig{Backlog: -1})), memory.ErrInvalid)
	require.ErrorIs(t, new(memory.Recorder).Close(), memory.ErrInvalid)
	rec := r.record(io.Discard, memory.RecorderConfig{})
	require.ErrorContains(t, errorOf(r.NewRecorder(io.Discard, memory.RecorderConfig{})), "already")
	require.NoError(t, r.Close())
	require.ErrorIs(t, errorOf(r.NewRecorder(io.Discard, memory.RecorderConfig{})), memory.ErrClosed)
	require.NoError(t, rec.Close())
}
