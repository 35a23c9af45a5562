//go:build cgo && !fake

package opencl_test

import (
	"os"
	"os/signal"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/backend/backendtest"
)

// afterPoCLStarts runs body in a new process that has opened the plugin's first card.
func afterPoCLStarts(t *testing.T, body func()) {
	needPoCL(t)
	backendtest.InChild(t, func() []string {
		dir := t.TempDir()
		examplePlugin.Install(t, dir, "libopencl_plugin.so")
		return append(poclSettings(), "CUSTOM_DEVICE_ROOT="+dir)
	}, func() {
		dev, err := sluice.Open("opencl:0")
		require.NoError(t, err)
		body()
		assert.NoError(t, dev.Close())
	})
}

// LLVM, which PoCL starts, installs handlers for all of these, and swallows the first three.
func TestSignalsStillReachGo(t *testing.T) {
	afterPoCLStarts(t, func() {
		caught := make(chan os.Signal, 1)
		for _, sig := range []unix.Signal{unix.SIGUSR1, unix.SIGQUIT, unix.SIGUSR2, unix.SIGHUP, unix.SIGINT, unix.SIGTERM} {
			signal.Notify(caught, sig)
			require.NoError(t, unix.Kill(os.Getpid(), sig))
			select {
			case got := <-caught:
				assert.Equal(t, sig, got)
			case <-time.After(20 * time.Second):
				require.FailNow(t, "a signal was swallowed", "%v", sig)
			}
		}
	})
}

// LLVM's handler for SIGSEGV works only once, so that a second fault at the same moment ends the process.
func TestNilPointersStillPanic(t *testing.T) {
	afterPoCLStarts(t, func() {
		var nowhere *int
		var all sync.WaitGroup
		for range 8 {
			all.Go(func() { assert.Panics(t, func() { *nowhere = 1 }) })
		}
		all.Wait()
	})
}
