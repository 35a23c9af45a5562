//go:build cgo

package ctrace

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/customdevice"
	"github.com/sluice/sluice/device"
)

// pluginVariable makes a test play its child's part, with this plugin.
const pluginVariable = "CTRACE_TEST_PLUGIN"

// buildPlugin builds a file of testdata around the example plugin.
func buildPlugin(t *testing.T, source string, flags ...string) string {
	t.Helper()
	example, err := filepath.Glob("../examples/plugin/*.c")
	require.NoError(t, err)
	library := filepath.Join(t.TempDir(), "libvendor.so")
	out, err := exec.Command("cc", slices.Concat([]string{
		"-shared", "-fPIC", "-Wall", "-Wextra", "-Werror", "-I../customdevice", "-DInitPlugin=example_init",
		"-o", library, filepath.Join("testdata", source),
	}, example, flags)...).CombinedOutput()
	require.NoError(t, err, "%s", out)
	return library
}

// runChild runs one test in a process of its own, which must not hang.
func runChild(t *testing.T, test, plugin string, env ...string) (output string, err error) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, os.Args[0], "-test.run=^"+test+"$")
	cmd.Env = slices.Concat(os.Environ(), []string{
		pluginVariable + "=" + plugin, "SLUICE_CTRACE=", "GOTRACEBACK=single",
		// gcc's leak checker misreads the thread-local storage of a library from dlopen, and crashes.
		"ASAN_OPTIONS=handle_segv=0:intercept_tls_get_addr=0", "GORACE=atexit_sleep_ms=0",
	}, env)
	out, err := cmd.CombinedOutput()
	require.NoError(t, ctx.Err(), "the child hung:\n%s", out)
	return string(out), err
}

// childDevice returns nil in the parent.
func childDevice(t *testing.T) device.Device {
	path := os.Getenv(pluginVariable)
	if path == "" {
		return nil
	}
	plugin, err := customdevice.Load(path)
	require.NoError(t, err)
	dev, err := customdevice.Open(plugin.Type(), 0)
	require.NoError(t, err)
	return dev
}
