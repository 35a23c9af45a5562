//go:build cgo

package xpu

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/internal/dl"
)

// shared returns a function that builds a library once, and gives its bytes.
func shared(args ...string) func() ([]byte, error) {
	return sync.OnceValues(func() ([]byte, error) {
		dir, err := os.MkdirTemp("", "xpu")
		if err != nil {
			return nil, err
		}
		defer func() { _ = os.RemoveAll(dir) }()
		path := filepath.Join(dir, "built.so")
		if out, err := exec.Command("gcc", append([]string{"-shared", "-fPIC", "-o", path}, args...)...).CombinedOutput(); err != nil {
			return nil, fmt.Errorf("%w: %s", err, out)
		}
		return os.ReadFile(path)
	})
}

// install puts a copy of a library, which has a state of its own, at a path.
func install(t *testing.T, library func() ([]byte, error), path ...string) string {
	t.Helper()
	content, err := library()
	require.NoError(t, err)
	file := filepath.Join(path...)
	require.NoError(t, os.MkdirAll(filepath.Dir(file), 0o700))
	require.NoError(t, os.WriteFile(file, content, 0o600))
	return file
}

var recorderLibrary = shared("-Wall", "-Wextra", "-Werror", "-Wno-unused-parameter", "testdata/recorder.c")

// recorder is a private copy of testdata/recorder.c. It shows what the
// simulator cannot: the exact calls, arguments and order that a runtime receives.
type recorder struct {
	t       *testing.T
	library dl.Resolver
	hidden  []string
	state   *recorderState
}

type recorderState struct {
	status                      [2]int32
	skip, current, signal, null int32
	lasting                     int32
	failing                     [64]byte
	trace                       [8192]byte
}

var newInXRE5 = []string{"xpu_event_query", "xpu_memcpy_async"}

func newRecorder(t *testing.T, hidden ...string) *recorder {
	library, err := dl.Open(install(t, recorderLibrary, t.TempDir(), "recorder.so"))
	require.NoError(t, err)
	return &recorder{t: t, library: library, hidden: hidden, state: (*recorderState)(library("recorder"))}
}

func (r *recorder) resolve(symbol string) unsafe.Pointer {
	if slices.Contains(r.hidden, symbol) {
		return nil
	}
	return r.library(symbol)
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

// fail makes one or two calls return statuses, after skip others of that name.
func (r *recorder) fail(symbol string, skip int32, statuses ...int32) {
	r.state.status, r.state.skip, r.state.failing = [2]int32{}, skip, [64]byte{}
	copy(r.state.status[:], statuses)
	copy(r.state.failing[:], symbol)
}

// calls returns the calls since it was last called, without xpu_.
func (r *recorder) calls() string {
	defer func() { r.state.trace[0] = 0 }()
	return strings.TrimSpace(unix.ByteSliceToString(r.state.trace[:]))
}

func errOf[T device.Addr | device.Stream | device.Event | device.Binding | []byte | bool](_ T, err error) error {
	return err
}
