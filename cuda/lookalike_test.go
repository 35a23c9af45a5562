//go:build cgo && !fake

package cuda

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/internal/backend/backendtest"
	"github.com/sluice/sluice/internal/dl"
)

func buildDriver(t *testing.T, path, soname string) {
	backendtest.CompileRecorder("-Wl,-soname,"+soname, "testdata/recorder.c", "testdata/rest.c").Install(t, path)
}

// wasCalled reports whether the driver in the nth directory of the library path was used.
func wasCalled(t *testing.T, nth int) bool {
	path := filepath.Join(dl.Directories("LD_LIBRARY_PATH")[nth], libraryName)
	return len(backendtest.LoadRecorder(t, path).Calls()) > 0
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
		backendtest.Broken.Install(t, broken, libraryName)
		buildDriver(t, filepath.Join(nvidia, libraryName), libraryName)
	}, func() {
		cards, err := List()
		assert.NoError(t, err)
		assert.Len(t, cards, 2)
		assert.False(t, wasCalled(t, 0))
		assert.True(t, wasCalled(t, 2))
	})
}
