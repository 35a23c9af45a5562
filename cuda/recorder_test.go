//go:build cgo

package cuda

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/internal/backend/backendtest"
)

var recorderLibrary = backendtest.CompileRecorder("testdata/recorder.c")

// recorder is a private copy of testdata/recorder.c.
type recorder struct {
	*backendtest.Recorder
	t *testing.T
}

func newRecorder(t *testing.T, hidden ...string) recorder {
	r := backendtest.LoadRecorder(t, recorderLibrary.Install(t, t.TempDir(), "recorder.so"))
	r.Hidden = hidden
	return recorder{r, t}
}

func (r recorder) tryOpen(index int) (device.Device, error) {
	d, err := newDriver(r.Resolve)
	if err != nil {
		return nil, err
	}
	return d.open(index)
}

func (r recorder) open(index int) device.Device {
	dev, err := r.tryOpen(index)
	require.NoError(r.t, err)
	r.t.Cleanup(func() { assert.NoError(r.t, dev.Close()) })
	r.Calls()
	return dev
}
