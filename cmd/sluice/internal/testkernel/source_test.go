package testkernel

import (
	"bytes"
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/device"
)

func run(t *testing.T, program string, args ...any) []byte {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), program)
	for _, arg := range args {
		cmd.Args = append(cmd.Args, fmt.Sprint(arg))
	}
	var complaints bytes.Buffer
	cmd.Stderr = &complaints
	out, err := cmd.Output()
	require.NoError(t, err, "%s", &complaints)
	return out
}

func nvccRoot(t *testing.T) string {
	root := os.Getenv("SLUICE_NVCC_ROOT")
	if root == "" {
		t.Skip("set SLUICE_NVCC_ROOT to a directory with the bin/nvcc and bin/ptxas that .ci/run installs")
	}
	return root
}

func TestPTXIsWhatTheSourceGenerates(t *testing.T) {
	nvccRoot(t)
	// Reading these tells the test cache that the result depends on them.
	require.FileExists(t, "kernels.cu")
	require.FileExists(t, "compile.sh")
	path := filepath.Join(t.TempDir(), "fresh.ptx")
	run(t, "./compile.sh", path)
	fresh, err := os.ReadFile(path)
	require.NoError(t, err)
	assert.Equal(t, string(fresh), string(ptx), "run go generate here")
}

func TestPTXAssemblesForOldAndNewCards(t *testing.T) {
	ptxas := filepath.Join(nvccRoot(t), "bin", "ptxas")
	for _, card := range []string{"sm_50", "sm_90"} {
		path := filepath.Join(t.TempDir(), "kernels.cubin")
		run(t, ptxas, "--warning-as-error", "--gpu-name", card, "-o", path, "kernels.ptx")
		cubin, err := os.ReadFile(path)
		require.NoError(t, err)
		for _, name := range []string{spinName, writeName, copyName} {
			assert.True(t, bytes.Contains(cubin, []byte(".text."+name)), "%s has no code for %s", name, card)
		}
	}
}

func TestPTXHoldsNoPath(t *testing.T) {
	assert.NotRegexp(t, `/\w|\.file`, string(ptx))
}

func TestSourceOnTheCPU(t *testing.T) {
	if _, err := exec.LookPath("g++"); err != nil {
		t.Skip("there is no g++")
	}
	// Reading these tells the test cache that the result depends on them.
	require.FileExists(t, "kernels.cu")
	require.FileExists(t, "testdata/cpu.cc")
	cpu := filepath.Join(t.TempDir(), "cpu")
	run(t, "g++", "-O2", "-Wall", "-Wextra", "-Werror", "-o", cpu, "testdata/cpu.cc")

	for _, kernel := range []string{"write", "copy"} {
		t.Run(kernel+" gives the pattern and nothing past it", func(t *testing.T) {
			const seed = math.MaxUint32 - 5
			for _, words := range []int64{0, 1, blockThreads - 1, blockThreads, blockThreads + 1, 5000} {
				size := words * wordBytes
				cfg, err := threadPerWord(size)
				require.NoError(t, err)
				out := run(t, cpu, kernel, cfg.Grid.X, cfg.Block.X, words, uint32(seed))
				assert.Equal(t, append(Pattern(size, seed), make([]byte, 1024*wordBytes)...), out, "%d words", words)
			}
		})
	}

	for name, c := range map[string]struct{ ns, timerStep, cycleStep, wantReads uint64 }{
		"lasts as long as it is told":       {50_000, 1000, 2000, 50},
		"of zero ends at once":              {0, 0, 0, 1},
		"is cut short":                      {math.MaxUint64, 1000, 2000, uint64(maxSpin) / 1000},
		"ends if the timer stands still":    {50_000, 0, 2000, 125},
		"ends if the timer steps back":      {50_000, math.MaxUint64, 0, 1},
		"ends if the cycle count goes back": {50_000, 0, math.MaxUint64, 1},
	} {
		t.Run("a spin "+name, func(t *testing.T) {
			// One more reading is taken before the loop.
			assert.Equal(t, strconv.FormatUint(c.wantReads+1, 10), string(run(t, cpu, "spin", c.ns, c.timerStep, c.cycleStep)))
		})
	}
}

func TestPartsOfWordsAreRefused(t *testing.T) {
	for size, addr := range map[int64]device.Addr{-4: 512, 6: 512, 8: 514} {
		_, err := threadPerWord(size, 256, addr)
		assert.ErrorIs(t, err, device.ErrInvalid)
	}
}
