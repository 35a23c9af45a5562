//go:build cgo

package customdevice_test

import (
	"os"
	"os/signal"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/customdevice"
	"github.com/sluice/sluice/internal/backend/backendtest"
)

func TestAPluginCannotSwallowTheProgramsSignals(t *testing.T) {
	backendtest.InChild(t, func() []string {
		path := filepath.Join(t.TempDir(), "libgrabby.so")
		compile(t, "gcc", "grabby.c", "../../examples/plugin/plugin.c", "-I..", "-DInitPlugin=example_init", "-shared", "-fPIC", "-o", path)
		return []string{"GRABBY_PLUGIN=" + path}
	}, func() {
		signals, caught := []os.Signal{unix.SIGUSR1, unix.SIGQUIT, unix.SIGHUP, unix.SIGTERM}, make(chan os.Signal, 1)
		signal.Notify(caught, signals...)
		plugin, err := customdevice.Load(os.Getenv("GRABBY_PLUGIN"))
		require.NoError(t, err)
		r := rig{Plugin: plugin, t: t}
		r.alloc(r.open(0), kib)

		for _, sig := range signals {
			require.NoError(t, unix.Kill(os.Getpid(), sig.(unix.Signal)))
			select {
			case got := <-caught:
				assert.Equal(t, sig, got)
			case <-time.After(10 * time.Second):
				require.FailNow(t, "a signal was swallowed", "%v", sig)
			}
		}
		var nowhere *int
		assert.Panics(t, func() { *nowhere = 1 })
	})
}
