//go:build cgo

package main

import (
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestSmokeShowsAPluginsHabits(t *testing.T) {
	path := filepath.Join(t.TempDir(), "libnpu.so")
	out, err := exec.Command("cc", "-shared", "-fPIC", "-pthread", `-DTYPE="npu"`, "-DHABITS=NPU", "-o", path,
		"../../customdevice/testdata/vendor.c").CombinedOutput()
	require.NoError(t, err, "%s", out)
	args := []string{"smoke", "--plugin", path, "--device", "npu:1", "--max-bytes", "8m"}

	code, stdout, stderr := spawn(t, nil, append(args, "--json")...)
	require.Zero(t, code, stderr)
	habits := decode[smokeDocument](t, stdout).Plugins[0].Habits
	require.Len(t, habits, 3)
	assert.Contains(t, habits[0].Problem, "get_device ends the process")

	code, stdout, stderr = spawn(t, nil, args...)
	require.Zero(t, code, stderr)
	for _, habit := range habits {
		assert.Contains(t, stdout, "\n  "+habit.Problem+"\n    so "+habit.Remedy+"\n")
	}
}
