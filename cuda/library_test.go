//go:build cgo && !fake

package cuda

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/device/devicetest"
	"github.com/sluice/sluice/internal/dl"
)

// withLibrary runs body in a new process, whose dynamic linker first looks for
// the driver at the path that install is given. A process can load only one
// libcuda.so.1, and this machine may have a real one.
func withLibrary(t *testing.T, install func(path string), body func()) {
	const variable = "SLUICE_TEST_CHILD"
	if os.Getenv(variable) != "" {
		body()
		return
	}
	dir := t.TempDir()
	install(filepath.Join(dir, libraryName))
	child := exec.Command(os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), variable+"=1", "LD_BIND_NOW=1",
		"LD_LIBRARY_PATH="+strings.TrimSuffix(dir+":"+os.Getenv("LD_LIBRARY_PATH"), ":"))
	out, err := child.CombinedOutput()
	require.NoError(t, err, "%s", out)
	assert.Contains(t, string(out), "--- PASS: "+t.Name()+" ")
	assert.NotContains(t, string(out), "sluice-sim:")
}

func assertUnavailable(t *testing.T, says string) {
	t.Helper()
	dev, openErr := Open(0)
	assert.Nil(t, dev)
	cards, listErr := List()
	assert.Empty(t, cards)
	for _, err := range []error{openErr, listErr} {
		assert.ErrorIs(t, err, device.ErrUnavailable)
		assert.ErrorContains(t, err, says)
	}
}

func TestS40_NoDriver(t *testing.T) {
	if _, err := dl.Open(libraryName); err == nil {
		t.Skip("this machine has a driver; TestS40_BrokenDriver covers a failing dlopen")
	}
	withLibrary(t, func(string) {}, func() { assertUnavailable(t, "looked for NVIDIA's driver, libcuda.so.1") })
}

func TestS40_BrokenDriver(t *testing.T) {
	withLibrary(t,
		func(path string) { require.NoError(t, os.WriteFile(path, nil, 0o600)) },
		func() { assertUnavailable(t, "libcuda.so.1: file too short") })
}

func simulator(t *testing.T, flags ...string) func(path string) {
	return func(path string) {
		sources, err := filepath.Glob("../internal/sim/*.c")
		require.NoError(t, err)
		require.NotEmpty(t, sources)
		gcc(t, append(append([]string{"-shared", "-fPIC", "-pthread", "-DSIM_SHARED", "-o", path}, flags...), sources...)...)
	}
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

func TestS40_DriverWithoutVirtualMemory(t *testing.T) {
	withLibrary(t, simulator(t, "-DSIM_NO_VMM"), func() {
		caps := conform(t)
		assert.Nil(t, caps.Virtual)
		assert.NotNil(t, caps.Async)
	})
}
