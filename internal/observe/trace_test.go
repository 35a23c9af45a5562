package observe_test

import (
	"bytes"
	"context"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/internal/observe"
)

const header = "# sluice recording 1\n# device \"cuda:0\"\n"

// recording keeps what a trace tells its owner.
type recording struct {
	*observe.Trace[int, string]
	counted  int64
	failures []error
}

func newRecording(backlog int64) *recording {
	r := new(recording)
	r.Trace = observe.NewTrace[int, string](observe.TraceConfig{
		Device: "cuda:0", Backlog: backlog,
		Count:  func(change int64) { r.counted += change },
		Failed: func(cause error) { r.failures = append(r.failures, cause) },
	})
	return r
}

func TestTraceNumbersBuffersOnceAndReusesTheNumbersOfStreams(t *testing.T) {
	var text bytes.Buffer
	r := newRecording(0)
	r.Existing(7, 100, "upload")
	r.Start(&text)
	r.Allocated(8, 20, "decode")
	r.StreamClosed("upload")
	r.Freed(8, 20)
	r.Allocated(8, 30, "request")
	r.Grown(8, 35, 5, "request")
	r.End()
	r.End()
	r.Allocated(9, 1, "late")
	require.NoError(t, r.Wait(time.Minute))
	require.Equal(t, header+"a 0 100 0\na 1 20 1\nf 1\na 2 30 0\nf 2\na 3 35 0\n# end of recording: 6 events\n", text.String())
	require.EqualValues(t, 36, r.counted)
	require.Empty(t, r.failures)
}

func TestAQuietTraceIsWrittenWithinASecond(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var text bytes.Buffer
		r := newRecording(0)
		defer r.End()
		r.Start(&text)
		r.Allocated(1, 5, "s")
		time.Sleep(time.Second)
		synctest.Wait()
		require.Equal(t, header+"a 0 5 0\n", text.String())
	})
}

func TestTheBacklogBoundsEventsButNotExistingBuffers(t *testing.T) {
	var text bytes.Buffer
	w, release := heldWriter(&text)
	r := newRecording(80)
	for i := range 100 {
		r.Existing(i, 1, "s")
	}
	r.Start(w)
	for i := range 100 {
		r.Allocated(100+i, 1, "s")
	}
	require.True(t, r.Ended())
	release()
	require.ErrorIs(t, r.Wait(time.Minute), observe.ErrBacklog)
	require.NoError(t, r.Wait(time.Minute), "a failure is reported once")
	require.True(t, strings.HasSuffix(text.String(), "a 107 1 0\n# end of recording: 108 events, stopped early\n"), text.String())
	require.EqualValues(t, 100, r.counted)
	require.Equal(t, []error{observe.ErrBacklog}, r.failures)
}

func TestAWriterThatFailsEndsTheTrace(t *testing.T) {
	for want, w := range map[string]writerFunc{
		"closed pipe":              func([]byte) (int, error) { return 0, io.ErrClosedPipe },
		"short write":              func([]byte) (int, error) { return 1, nil },
		"the writer panicked: now": func([]byte) (int, error) { panic("now") },
	} {
		r := newRecording(0)
		r.Start(w)
		require.ErrorContains(t, r.Wait(time.Minute), want)
		require.True(t, r.Ended())
		require.Len(t, r.failures, 1)
	}
}

func TestNoWriteBeginsAfterWaitHasGivenUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var text bytes.Buffer
		w, release := heldWriter(&text)
		r := newRecording(0)
		r.Start(w)
		r.Allocated(1, 5, "s")
		r.End()
		require.ErrorIs(t, r.Wait(time.Second), context.DeadlineExceeded)
		release()
		require.NoError(t, r.Wait(time.Second))
		require.Equal(t, header, text.String())
	})
}
