//go:build cgo && !fake

package cuda

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/internal/dl"
)

func buildDriver(t *testing.T, path, soname string) {
	gcc(t, "-shared", "-fPIC", "-Wl,-soname,"+soname, "-o", path, "testdata/recorder.c", "testdata/rest.c")
}

// wasCalled reports whether the driver in the nth directory of the library path was used.
func wasCalled(t *testing.T, nth int) bool {
	library, err := dl.Open(filepath.Join(dl.Directories("LD_LIBRARY_PATH")[nth], libraryName))
	require.NoError(t, err)
	return (*recorderState)(library("recorder")).trace[0] != 0
}

func TestLookAlikeIsNoDriver(t *testing.T) {
	withLibrary(t, func(path string) {
		t.Setenv("LD_LIBRARY_PATH", "")
		const file = "libxpucuda.so.515.58.kunlun"
		buildDriver(t, filepath.Join(filepath.Dir(path), file), libraryName)
		require.NoError(t, os.Symlink(file, path))
	}, func() {
		driverDirectories = nil // this machine may have a real driver
		assertUnavailable(t, "Kunlunxin's look-alike, whose cards open as xpu:N")
		assert.False(t, wasCalled(t, 0))
	})
}

func TestDriverIsFoundBehindACopiedLookAlike(t *testing.T) {
	withLibrary(t, func(path string) {
		broken, nvidia := t.TempDir(), t.TempDir()
		t.Setenv("LD_LIBRARY_PATH", broken+":"+nvidia)
		buildDriver(t, path, "libxpucuda.so.1")
		require.NoError(t, os.WriteFile(filepath.Join(broken, libraryName), nil, 0o600))
		buildDriver(t, filepath.Join(nvidia, libraryName), libraryName)
	}, func() {
		cards, err := List()
		assert.NoError(t, err)
		assert.Len(t, cards, 2)
		assert.False(t, wasCalled(t, 0))
		assert.True(t, wasCalled(t, 2))
	})
}
