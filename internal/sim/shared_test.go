//go:build fake && cgo

package sim_test

import (
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestSharedLibrary(t *testing.T) {
	if _, err := exec.LookPath("gcc"); err != nil {
		t.Skip("needs gcc")
	}
	dir := t.TempDir()
	gcc := func(output string, args ...string) string {
		path := filepath.Join(dir, output)
		out, err := exec.Command("gcc", append(args, "-std=c11", "-Wall", "-Wextra", "-Werror", "-o", path)...).CombinedOutput()
		require.NoError(t, err, "%s", out)
		return path
	}
	// Only the XPU face differs by generation, so the rest is compiled once.
	glob := func(pattern string) []string {
		files, err := filepath.Glob(pattern)
		require.NoError(t, err)
		return files
	}
	common := []string{"-fPIC", "-pthread", "-DSIM_SHARED"}
	rest := gcc("rest.o", slices.Concat(glob("[^x]*.c"), common, []string{"-r", "-DSIM_NO_VMM"})...)
	build := func(name string, flags ...string) string {
		return gcc(name, slices.Concat(glob("x*.c"), common, flags, []string{"-shared", rest})...)
	}
	library := build("libcuda.so.1")
	client := gcc("client", "testdata/client.c", "-ldl")

	out, err := exec.Command(client, library, "cuMemFree_v2").CombinedOutput()
	require.NoError(t, err, "%s", out)
	require.Equal(t, "cuMemMap 0, sim_lock 0, free 0\n", string(out))

	out, err = exec.Command(client, library, "cuMemFree").CombinedOutput()
	require.Error(t, err)
	require.Equal(t, "sluice-sim: misuse: cuda:0: cuMemFree is the old function; call cuMemFree_v2\n", string(out))

	client = gcc("xpu_client", "testdata/xpu_client.c", "-ldl")
	for _, test := range []struct{ library, signals, want string }{
		{library, "", "XRE 5, query 1, async 1, replaced 0 0 0, handled 2\n"},
		{build("libxpurt.so.1", "-DSIM_XRE4"), "1", "XRE 4, query 0, async 0, replaced 1 0 1, handled 2\n"},
	} {
		cmd := exec.Command(client, test.library)
		cmd.Env = append(cmd.Environ(), "SLUICE_FAKE_SIGNALS="+test.signals)
		out, err = cmd.CombinedOutput()
		require.NoError(t, err, "%s", out)
		require.Equal(t, test.want, string(out))
	}
}
