//go:build fake && cgo

package sluice

import (
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"runtime/debug"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/sim/raw"
)

// inChild runs body in a process of its own, whose drivers install handlers.
// It returns how that ended, and only in the parent.
func inChild(t *testing.T, body func(caught <-chan os.Signal)) (output string, err error) {
	if os.Getenv("SLUICE_TEST_CHILD") == t.Name() {
		caught := make(chan os.Signal, 1)
		signal.Notify(caught, unix.SIGTERM, unix.SIGINT)
		body(caught)
		fmt.Println("shut down cleanly")
		t.SkipNow()
	}
	t.Parallel()
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$", "-test.timeout=1m")
	cmd.Env = append(os.Environ(), "SLUICE_TEST_CHILD="+t.Name(), "SLUICE_FAKE_SIGNALS=1", "GORACE=atexit_sleep_ms=0")
	out, err := cmd.CombinedOutput()
	return string(out), err
}

func handlerOf(t *testing.T, sig unix.Signal) uintptr {
	var action [4]uintptr
	_, _, errno := unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(sig), 0, uintptr(unsafe.Pointer(&action)), 8, 0, 0)
	require.Zero(t, errno)
	return action[0]
}

// raise delivers sig while this goroutine's stack is in use. The stack is made
// roomy first, so that a handler which runs on it damages nothing else.
func raise(t *testing.T, sig unix.Signal) {
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	runtime.KeepAlive(growStack(100))
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	require.NoError(t, unix.Tgkill(os.Getpid(), unix.Gettid(), sig))
}

//go:noinline
func growStack(depth int) (frame [1024]byte) {
	if depth == 0 {
		return frame
	}
	return growStack(depth - 1)
}

func TestVendorsHandlersAreRepaired(t *testing.T) {
	for _, spec := range []string{"cuda:0", "xpu:0", "fake:0"} {
		t.Run(spec, func(t *testing.T) {
			out, err := inChild(t, func(caught <-chan os.Signal) {
				own := handlerOf(t, unix.SIGTERM)
				dev, err := Open(spec)
				require.NoError(t, err)
				require.Equal(t, own, handlerOf(t, unix.SIGTERM), "Go's handler is back")
				raise(t, unix.SIGTERM)
				require.Equal(t, unix.SIGTERM, <-caught)

				addr, err := dev.Alloc(512)
				require.NoError(t, err)
				require.Equal(t, own, handlerOf(t, unix.SIGINT), "Go's handler is back after the lazy one")
				raise(t, unix.SIGINT)
				require.Equal(t, unix.SIGINT, <-caught)
				require.NoError(t, dev.Free(addr, 512))
				require.NoError(t, dev.Close())
			})
			assert.NoError(t, err, out)
			assert.Contains(t, out, "shut down cleanly")
		})
	}
}

// Here the driver is started past the backend, as an engine would start it.
func TestAHandlerIsFatalUntilRepaired(t *testing.T) {
	terminate := func(t *testing.T, repair func()) (string, error) {
		return inChild(t, func(caught <-chan os.Signal) {
			require.Zero(t, raw.CUDA("cuInit", 0))
			repair()
			raise(t, unix.SIGTERM)
			require.Equal(t, unix.SIGTERM, <-caught)
		})
	}
	t.Run("left", func(t *testing.T) {
		out, err := terminate(t, func() {})
		assert.Error(t, err)
		assert.Contains(t, out, "without SA_ONSTACK")
	})
	t.Run("repaired", func(t *testing.T) {
		out, err := terminate(t, RepairSignals)
		assert.NoError(t, err, out)
		assert.Contains(t, out, "shut down cleanly")
	})
}
