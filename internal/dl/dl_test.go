//go:build cgo

package dl_test

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/internal/dl"
)

func build(t *testing.T, source string) string {
	path := filepath.Join(t.TempDir(), "libtest.so")
	gcc := exec.Command("gcc", "-shared", "-fPIC", "-o", path, "-xc", "-")
	gcc.Stdin = strings.NewReader(source)
	out, err := gcc.CombinedOutput()
	require.NoError(t, err, "%s", out)
	return path
}

func TestLibrariesKeepTheirOwnSymbols(t *testing.T) {
	for _, digit := range []byte("12") {
		resolve, err := dl.Open(build(t, "char digit = '"+string(digit)+"'; char *found = &digit;"))
		require.NoError(t, err)
		assert.Equal(t, digit, **(**byte)(resolve("found")))
		assert.Zero(t, resolve("absent"))
	}
}

func TestOpenSaysWhyItFailed(t *testing.T) {
	for name, why := range map[string]string{
		"":             "not a library's name",
		"a\x00b":       "not a library's name",
		"libabsent.so": "libabsent.so: cannot open",
		build(t, "void undefined(void); void f(void) { undefined(); }"): "undefined symbol: undefined",
	} {
		_, err := dl.Open(name)
		assert.ErrorContains(t, err, why)
	}
}

func TestFileOf(t *testing.T) {
	path := build(t, "int answer = 42;")
	resolve, err := dl.Open(path)
	require.NoError(t, err)
	assert.Equal(t, path, dl.FileOf(resolve("answer")))
	assert.Empty(t, dl.FileOf(nil))
}

func TestDirectoriesAreAbsolute(t *testing.T) {
	t.Setenv("SLUICE_TEST_PATH", "/a::.:b/c:/d")
	assert.Equal(t, []string{"/a", "/d"}, dl.Directories("SLUICE_TEST_PATH"))
	assert.Empty(t, dl.Directories("SLUICE_TEST_UNSET"))
}
