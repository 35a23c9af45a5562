//go:build fake && cgo

package ort_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/internal/dl"
	"github.com/sluice/sluice/internal/sim/raw"
	"github.com/sluice/sluice/memory"
	"github.com/sluice/sluice/memory/ort"
)

const mib = 1 << 20

// entry is a member of OrtAllocator, as in testdata/standin.cc.
type entry uintptr

const (
	alloc entry = iota
	reserve
	allocOnStream
	allocInLoop // where an exception ends the process
)

// standIn is testdata/standin.cc. It is one per process, so its tests take turns.
type standIn struct {
	path    string
	resolve dl.Resolver
}

var buildStandIn = sync.OnceValues(func() (standIn, error) {
	dir, err := os.MkdirTemp("", "standin")
	if err != nil {
		return standIn{}, err
	}
	root, path := os.Getenv("SLUICE_ONNXRUNTIME_ROOT"), filepath.Join(dir, "libstandin.so")
	out, err := exec.Command("g++", "-std=c++17", "-shared", "-fPIC", "-pthread", "-Wall", "-Wextra", "-Werror",
		"-isystem", root+"/include", "-isystem", root+"/include/onnxruntime/core/session", "-o", path, "testdata/standin.cc").CombinedOutput()
	if err != nil {
		return standIn{}, errors.Join(fmt.Errorf("%w: %s", err, out), os.RemoveAll(dir))
	}
	// The dynamic linker knows a loaded library by its path, even once that is gone.
	resolve, err := dl.Open(path)
	return standIn{path, resolve}, errors.Join(err, os.RemoveAll(dir))
})

func loadStandIn(t *testing.T) standIn {
	if os.Getenv("SLUICE_ONNXRUNTIME_ROOT") == "" {
		t.Skip("set SLUICE_ONNXRUNTIME_ROOT to a directory with ONNX Runtime's include and lib")
	}
	engine, err := buildStandIn()
	require.NoError(t, err)
	engine.configure(24, false)
	return engine
}

func (e standIn) configure(minor uintptr, refuseRegistration bool) {
	var refuse uintptr
	if refuseRegistration {
		refuse = 1
	}
	raw.Call(e.resolve("standin_configure"), minor, refuse)
}

func (e standIn) environment() (registered uintptr, references int) {
	references = raw.Call(e.resolve("standin_environment"), uintptr(unsafe.Pointer(&registered)))
	return registered, references
}

// rig is a model's scope and stream, in a pool that must end with no leak.
type rig struct {
	pool   *memory.Pool
	scope  *memory.Scope
	stream *memory.Stream
}

func newRig(t *testing.T, spec string, config memory.Config, limit int64) rig {
	dev, err := sluice.Open(spec)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, dev.Close()) })
	pool, err := memory.New(dev, config)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, pool.Close()) })
	scope, err := pool.NewScope(memory.ScopeConfig{Name: "model", Limit: limit})
	require.NoError(t, err)
	stream, err := pool.NewStream(memory.StreamConfig{})
	require.NoError(t, err)
	return rig{pool, scope, stream}
}

// session is what ONNX Runtime keeps of an allocator after Load.
type session struct {
	*ort.Allocator
	engine  standIn
	pointer uintptr
	stream  device.Stream
}

func (r rig) newSession(t *testing.T) *session {
	s := &session{engine: loadStandIn(t), stream: r.stream.Handle()}
	var err error
	s.Allocator, err = ort.New(s.engine.path, r.scope, r.stream)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, s.Close()) })
	require.ErrorIs(t, s.Load(func() error {
		s.pointer, _ = s.engine.environment()
		return nil
	}), ort.ErrUnused)
	return s
}

func (s *session) info() string {
	text := make([]byte, 64)
	return string(text[:raw.Call(s.engine.resolve("standin_info"), s.pointer, uintptr(unsafe.Pointer(&text[0])), uintptr(len(text)))])
}

// call returns an exception as ONNX Runtime does, as text alone.
func (s *session) call(how entry, size uintptr, stream device.Stream) (device.Addr, error) {
	var block device.Addr
	text := make([]byte, 4096)
	if n := raw.Call(s.engine.resolve("standin_alloc"), s.pointer, uintptr(how), size, uintptr(stream),
		uintptr(unsafe.Pointer(&block)), uintptr(unsafe.Pointer(&text[0]))); n > 0 {
		return 0, errors.New(string(text[:n]))
	}
	return block, nil
}

func (s *session) alloc(size uintptr) (device.Addr, error) {
	return s.call(allocOnStream, size, s.stream)
}

func (s *session) mustAlloc(t *testing.T, size uintptr) device.Addr {
	block, err := s.alloc(size)
	require.NoError(t, err)
	return block
}

func (s *session) free(block device.Addr) {
	raw.Call(s.engine.resolve("standin_free"), s.pointer, uintptr(block))
}
