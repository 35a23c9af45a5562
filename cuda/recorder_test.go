//go:build cgo

package cuda

import (
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/internal/dl"
)

// recorder is a private copy of testdata/recorder.c. It shows what the
// simulator cannot: the exact calls, flags and order that a driver receives.
type recorder struct {
	t       *testing.T
	library dl.Resolver
	hidden  []string
	state   *recorderState
}

type recorderState struct {
	status, skip int32
	signal       int32
	failing      [64]byte
	trace        [8192]byte
}

func gcc(t *testing.T, args ...string) {
	t.Helper()
	out, err := exec.Command("gcc", args...).CombinedOutput()
	require.NoError(t, err, "%s", out)
}

func newRecorder(t *testing.T) *recorder {
	path := filepath.Join(t.TempDir(), "recorder.so")
	gcc(t, "-shared", "-fPIC", "-Wall", "-Wextra", "-Werror", "-Wno-unused-parameter", "-o", path, "testdata/recorder.c")
	library, err := dl.Open(path)
	require.NoError(t, err)
	return &recorder{t: t, library: library, state: (*recorderState)(library("recorder"))}
}

func (r *recorder) resolve(symbol string) unsafe.Pointer {
	if slices.Contains(r.hidden, symbol) {
		return nil
	}
	if p := r.library(symbol); p != nil {
		return p
	}
	return r.library("plain_" + symbol)
}

func (r *recorder) tryOpen(index int) (device.Device, error) {
	d, err := newDriver(r.resolve)
	if err != nil {
		return nil, err
	}
	return d.open(index)
}

func (r *recorder) open(index int) device.Device {
	dev, err := r.tryOpen(index)
	require.NoError(r.t, err)
	r.t.Cleanup(func() { assert.NoError(r.t, dev.Close()) })
	r.calls()
	return dev
}

// fail makes one call fail, after skip others of that name.
func (r *recorder) fail(symbol string, skip int, status int32) {
	r.state.status, r.state.skip, r.state.failing = status, int32(skip), [64]byte{}
	copy(r.state.failing[:], symbol)
}

// calls returns the calls since it was last called.
func (r *recorder) calls() []string {
	defer func() { r.state.trace[0] = 0 }()
	return strings.Fields(unix.ByteSliceToString(r.state.trace[:]))
}
