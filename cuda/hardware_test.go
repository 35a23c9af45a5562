//go:build cgo && !fake

// The GPU bundle runs the tests named TestHardware* from their binary alone, with no toolchain or source tree.

package cuda_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/cuda"
	"github.com/sluice/sluice/device"
)

// openCard skips the test on a machine without a real one.
func openCard(t *testing.T) device.Device {
	t.Helper()
	cards, err := cuda.List()
	if len(cards) == 0 {
		t.Skipf("no card: %v", err)
	}
	if strings.Contains(cards[0].Name, "simulated") {
		t.Skip("the simulator as a shared library has no PTX compiler")
	}
	dev, err := cuda.Open(0)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, dev.Close()) })
	return dev
}

func TestHardwareRunsTheExampleKernel(t *testing.T) {
	openCard(t)
	sums, err := addOnCard(0)
	require.NoError(t, err)
	assert.Equal(t, []byte{42, 42, 42, 42}, sums)
}

func TestHardwareExplainsBadPTX(t *testing.T) {
	dev := openCard(t)
	_, err := cuda.LoadModule(dev, []byte(strings.Replace(addPTX, ".param .u32 n", ".param .u33 n", 1)))
	var refused *cuda.CompileError
	require.ErrorAs(t, err, &refused)
	assert.Contains(t, refused.Log, "line 6")

	module, err := cuda.LoadModule(dev, []byte(addPTX))
	require.NoError(t, err, "the refusal harmed the card")
	assert.NoError(t, module.Close())
}
