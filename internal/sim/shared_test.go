//go:build fake && cgo

package sim_test

import (
	"os/exec"
	"path/filepath"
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
	sources, err := filepath.Glob("*.c")
	require.NoError(t, err)
	library := gcc("libcuda.so.1", append(sources, "-shared", "-fPIC", "-pthread", "-DSIM_SHARED", "-DSIM_NO_VMM")...)
	client := gcc("client", "testdata/client.c", "-ldl")

	out, err := exec.Command(client, library, "cuMemFree_v2").CombinedOutput()
	require.NoError(t, err, "%s", out)
	require.Equal(t, "cuMemMap 0, sim_lock 0, free 0\n", string(out))

	out, err = exec.Command(client, library, "cuMemFree").CombinedOutput()
	require.Error(t, err)
	require.Equal(t, "sluice-sim: misuse: cuda:0: cuMemFree is the old function; call cuMemFree_v2\n", string(out))
}
