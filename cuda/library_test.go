//go:build cgo && !fake

package cuda

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/device/devicetest"
	"github.com/sluice/sluice/internal/backend/backendtest"
	"github.com/sluice/sluice/internal/dl"
)

// withLibrary runs body in a new process, whose dynamic linker first looks for
// the driver at the path that install is given. This machine may have a real one.
func withLibrary(t *testing.T, install func(path string), body func()) {
	backendtest.InChild(t, func() []string {
		dir := t.TempDir()
		install(filepath.Join(dir, libraryName))
		return []string{"LD_LIBRARY_PATH=" + strings.TrimSuffix(dir+":"+os.Getenv("LD_LIBRARY_PATH"), ":")}
	}, body)
}

func simulator(t *testing.T, flags ...string) func(path string) {
	return func(path string) { backendtest.Simulator(flags...).Install(t, path) }
}

func assertUnavailable(t *testing.T, says string) {
	t.Helper()
	backendtest.AssertUnavailable(t, Open, List, says)
}

func TestMissingDriverIsUnavailable(t *testing.T) {
	if _, err := dl.Open(libraryName); err == nil {
		t.Skip("this machine has a driver; TestBrokenDriverIsUnavailable covers a failing dlopen")
	}
	withLibrary(t, func(string) {}, func() { assertUnavailable(t, "looked for NVIDIA's driver, libcuda.so.1") })
}

func TestBrokenDriverIsUnavailable(t *testing.T) {
	withLibrary(t,
		func(path string) { backendtest.Broken.Install(t, path) },
		func() { assertUnavailable(t, "libcuda.so.1: file too short") })
}

// conform runs the suite on the simulator's first card, and returns what it can do.
func conform(t *testing.T) (caps device.Capabilities) {
	devicetest.Run(t, func(t *testing.T) device.Device {
		dev, err := Open(0)
		require.NoError(t, err)
		caps = dev.Capabilities()
		return dev
	})
	return caps
}

func TestSimulatorThroughDlopen(t *testing.T) {
	withLibrary(t, simulator(t), func() { assert.NotNil(t, conform(t).Virtual) })
}

func TestDriverWithoutVirtualMemoryConforms(t *testing.T) {
	withLibrary(t, simulator(t, "-DSIM_NO_VMM"), func() {
		caps := conform(t)
		assert.Nil(t, caps.Virtual)
		assert.NotNil(t, caps.Async)
	})
}
