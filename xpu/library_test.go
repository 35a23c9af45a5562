//go:build cgo && !fake

package xpu

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/cuda"
	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/device/devicetest"
)

func simulator(flags ...string) func() ([]byte, error) {
	sources, _ := filepath.Glob("../internal/sim/*.c") // gcc fails if there are none
	return shared(append(append(flags, "-pthread", "-DSIM_SHARED"), sources...)...)
}

var xre4, xre5 = simulator("-DSIM_XRE4"), simulator()

// inChild runs body in a new process, whose library path is the directories
// first and second under the one that prepare is given. A process can load only
// one library of a name.
func inChild(t *testing.T, prepare func(root string), body func()) {
	const variable = "SLUICE_TEST_CHILD"
	if os.Getenv(variable) != "" {
		body()
		return
	}
	if _, err := openLibrary(0); err == nil {
		t.Skip("this machine's own runtime might be found first")
	}
	root := t.TempDir()
	prepare(root)
	child := exec.Command(os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), variable+"=1", "LD_BIND_NOW=1", "CONDA_PREFIX="+root,
		"LD_LIBRARY_PATH="+filepath.Join(root, "first")+":"+filepath.Join(root, "second"))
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

func TestNoRuntime(t *testing.T) {
	inChild(t, func(string) {}, func() {
		assertUnavailable(t, "libxpurt.so.2 or libxpurt.so.1 or libxpurt.so, on the library path and in ")
		assertUnavailable(t, "/opt/xre/so")
		_, err := List()
		assert.NotContains(t, err.Error(), "loading")
	})
}

func empty() ([]byte, error) { return nil, nil }

func TestBrokenRuntime(t *testing.T) {
	inChild(t, func(root string) { install(t, empty, root, "first", "libxpurt.so.1") },
		func() { assertUnavailable(t, "libxpurt.so.1: file too short") })
}

// conform runs the suite on two cards, which must be of the given generation.
func conform(t *testing.T, generation string, capabilities []string) {
	opens := 0
	devicetest.Run(t, func(t *testing.T) device.Device {
		opens++
		dev, err := Open(opens % 2)
		require.NoError(t, err)
		assert.True(t, strings.HasPrefix(dev.Info().Driver, generation), dev.Info().Driver)
		assert.ElementsMatch(t, capabilities, offered(dev))
		return dev
	})
}

func TestS46_XRE4ThroughDlopen(t *testing.T) {
	inChild(t, func(root string) { install(t, xre4, root, "first", "libxpurt.so.1") },
		func() { conform(t, "XRE 4", offeredByXRE4) })
}

func TestS46_XRE5ThroughDlopen(t *testing.T) {
	inChild(t, func(root string) {
		install(t, xre4, root, "first", "libxpurt.so.1")
		install(t, xre5, root, "second", "libxpurt.so.2")
	}, func() { conform(t, "XRE 5", offeredByXRE5) })
}

func TestPlainNameInAKnownDirectory(t *testing.T) {
	inChild(t, func(root string) {
		install(t, empty, root, "first", "libxpurt.so.2")
		install(t, xre5, root, "xcudart", "lib", "libxpurt.so")
	}, func() {
		cards, err := List()
		require.NoError(t, err)
		assert.Contains(t, cards[0].Driver, "XRE 5")
	})
}

// installXRE5 lays out the vendor's directory. The simulator answers CUDA's
// calls too, so a copy of it serves as the look-alike.
func installXRE5(t *testing.T, root string) {
	install(t, xre5, root, "first", "libxpurt.so.2")
	lookAlike := install(t, xre5, root, "first", "libxpucuda.so.515.58.kunlun")
	require.NoError(t, os.Symlink(lookAlike, filepath.Join(root, "first", "libcuda.so.1")))
}

func TestOneCardIsNotListedTwice(t *testing.T) {
	if cards, _ := cuda.List(); len(cards) > 0 && os.Getenv("SLUICE_TEST_CHILD") == "" {
		t.Skip("this machine has NVIDIA cards")
	}
	inChild(t, func(root string) { installXRE5(t, root) }, func() {
		gpus, _ := cuda.List()
		assert.Empty(t, gpus)
		_, err := cuda.Open(0)
		assert.ErrorIs(t, err, device.ErrUnavailable)
		xpus, err := List()
		assert.NoError(t, err)
		assert.Len(t, xpus, 2)
	})
}

func TestNVIDIACardsBesideXPUs(t *testing.T) {
	inChild(t, func(root string) {
		installXRE5(t, root)
		install(t, xre5, root, "second", "libcuda.so.1")
	}, func() {
		for _, list := range []func() ([]device.Info, error){cuda.List, List} {
			cards, err := list()
			assert.NoError(t, err)
			assert.Len(t, cards, 2)
		}
	})
}
