//go:build cgo

package backendtest

import (
	"slices"
	"strings"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/dl"
)

// Recorder controls a library that is built on testdata/recorder.h. It shows what
// the simulator cannot: the exact calls, arguments and order that a driver receives.
type Recorder struct {
	*RecorderState
	Hidden  []string // symbols that the library seems to lack
	library dl.Resolver
}

// RecorderState mirrors the struct in testdata/recorder.h, which explains it.
type RecorderState struct {
	status                         [2]int32
	skip                           int32
	Lasting, Signal, Current, Null int32
	failing                        [64]byte
	trace                          [8192]byte
}

// CompileRecorder is Compile for sources that include recorder.h, in a package
// at the top of the module.
func CompileRecorder(args ...string) Library {
	flags := []string{"-Wall", "-Wextra", "-Werror", "-Wno-unused-parameter", "-I../internal/backend/backendtest/testdata"}
	return Compile(append(flags, args...)...)
}

// LoadRecorder loads the library at a path, unless it is loaded already.
func LoadRecorder(t *testing.T, path string) *Recorder {
	t.Helper()
	library, err := dl.Open(path)
	require.NoError(t, err)
	return &Recorder{RecorderState: (*RecorderState)(library("recorder")), library: library}
}

// Resolve is the library's [dl.Resolver]. A function that it does not define
// falls back to the one with the prefix plain_.
func (r *Recorder) Resolve(symbol string) unsafe.Pointer {
	if slices.Contains(r.Hidden, symbol) {
		return nil
	}
	if p := r.library(symbol); p != nil {
		return p
	}
	return r.library("plain_" + symbol)
}

// Fail makes one or two calls return statuses, after skip others of that name.
func (r *Recorder) Fail(symbol string, skip int32, statuses ...int32) {
	r.status, r.skip, r.failing = [2]int32{}, skip, [64]byte{}
	copy(r.status[:], statuses)
	copy(r.failing[:], symbol)
}

// Calls returns the calls since it was last called.
func (r *Recorder) Calls() []string {
	defer func() { r.trace[0] = 0 }()
	return strings.Fields(unix.ByteSliceToString(r.trace[:]))
}
