package backendtest

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// Library gives the bytes of a shared library.
type Library func() ([]byte, error)

// Broken is a file that the dynamic linker refuses as too short.
var Broken Library = func() ([]byte, error) { return nil, nil }

// Compile returns a library that gcc builds when it is first needed.
func Compile(args ...string) Library {
	return sync.OnceValues(func() ([]byte, error) {
		dir, err := os.MkdirTemp("", "backendtest")
		if err != nil {
			return nil, err
		}
		defer func() { _ = os.RemoveAll(dir) }()
		path := filepath.Join(dir, "built.so")
		if out, err := exec.Command("gcc", append([]string{"-shared", "-fPIC", "-o", path}, args...)...).CombinedOutput(); err != nil {
			return nil, fmt.Errorf("%w: %s", err, out)
		}
		return os.ReadFile(path)
	})
}

// Simulator is the simulator as a vendor's library, for a package at the top of the module.
func Simulator(flags ...string) Library {
	sources, _ := filepath.Glob("../internal/sim/*.c") // gcc fails if there are none
	return Compile(slices.Concat(flags, []string{"-pthread", "-DSIM_SHARED"}, sources)...)
}

// Install puts a copy of the library, which has a state of its own, at a path.
func (l Library) Install(t *testing.T, path ...string) string {
	t.Helper()
	content, err := l()
	require.NoError(t, err)
	file := filepath.Join(path...)
	require.NoError(t, os.MkdirAll(filepath.Dir(file), 0o700))
	require.NoError(t, os.WriteFile(file, content, 0o600))
	return file
}

const childVariable = "SLUICE_TEST_CHILD"

// InChild runs prepare here and body in a new process, since a process can load
// only one library of a name. Prepare returns additions to that one's environment.
func InChild(t *testing.T, prepare func() (env []string), body func()) {
	t.Helper()
	if os.Getenv(childVariable) != "" {
		body()
		return
	}
	env := prepare()
	child := exec.Command(os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")
	child.Env = slices.Concat(os.Environ(), []string{childVariable + "=1", "LD_BIND_NOW=1"}, env)
	out, err := child.CombinedOutput()
	require.NoError(t, err, "%s", out)
	assert.Contains(t, string(out), "--- PASS: "+t.Name()+" ")
	assert.NotContains(t, string(out), "sluice-sim:")
}
