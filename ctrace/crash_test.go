//go:build cgo

package ctrace

import (
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/internal/dl"
)

// builtWith reports whether a setting of this binary contains value.
func builtWith(key, value string) bool {
	info, _ := debug.ReadBuildInfo()
	return slices.ContainsFunc(info.Settings, func(s debug.BuildSetting) bool { return s.Key == key && strings.Contains(s.Value, value) })
}

// frames is the pattern of adjacent frames, each at the line that bears its name.
func frames(t *testing.T, functions ...string) (pattern string) {
	source, err := os.ReadFile("testdata/crash.c")
	require.NoError(t, err)
	for _, name := range functions {
		before, _, found := strings.Cut(string(source), "; // "+name+"\n")
		require.True(t, found, name)
		pattern += fmt.Sprintf(`\n%s\n\t\S*testdata/crash\.c:%d pc=0x\w+`, name, 1+strings.Count(before, "\n"))
	}
	return pattern
}

func crash(t *testing.T, plugin, how string, env ...string) string {
	t.Helper()
	out, err := runChild(t, "TestCrashShowsFunctionFileAndLine", plugin, append(env, "CRASH="+how)...)
	require.EqualError(t, err, "exit status 2", out)
	assert.Contains(t, out, "ctrace.TestCrashShowsFunctionFileAndLine(", "the Go frames are kept")
	return out
}

func TestCrashShowsFunctionFileAndLine(t *testing.T) {
	if dev := childDevice(t); dev != nil {
		_, err := dev.Alloc(512)
		t.Fatalf("there was no crash: %v", err)
	}
	if builtWith("-tags", "nolibbacktrace") {
		t.Skip("files and lines need libbacktrace")
	}
	plugin := buildPlugin(t, "crash.c", "-g")
	for how, want := range map[string][]string{
		"write":       {"poke", "write_nowhere", "crash_as_told", "allocate"},
		"null call":   {"call_nowhere"},
		"wild call":   {"call_nowhere"},
		"smash":       {"smash_stack"},
		"double free": {"free_twice"},
	} {
		t.Run(how, func(t *testing.T) {
			if how == "double free" && builtWith("-asan", "true") {
				t.Skip("the sanitizer has its own malloc")
			}
			t.Parallel()
			assert.Regexp(t, frames(t, want...), crash(t, plugin, how))
		})
	}
	t.Run("only the PC", func(t *testing.T) {
		t.Parallel()
		out := crash(t, plugin, "write", "SLUICE_CTRACE=pc")
		assert.Regexp(t, frames(t, "poke", "write_nowhere"), out)
		assert.NotContains(t, out, "crash_as_told")
	})
}

func TestCrashInAStrippedLibraryShowsExportedNames(t *testing.T) {
	const place = `\n\t\S*/libvendor\.so\+0x\w+:0 pc=0x\w+`
	assert.Regexp(t, `\nnon-Go function`+place+`\ncrash_as_told`+place, crash(t, buildPlugin(t, "crash.c", "-s"), "write"))
}

func TestCrashUnderTheUnwindersLockDoesNotHang(t *testing.T) {
	assert.Contains(t, crash(t, buildPlugin(t, "crash.c"), "in the unwinder"), "SIGSEGV")
}

// Variables are set before any init function runs, so this hook comes first, as
// that of a package with an earlier import path does.
var _ = func() bool {
	if os.Getenv("OTHER_HOOK") == "" {
		return false
	}
	resolve, err := dl.Open(os.Getenv(pluginVariable))
	if err == nil {
		runtime.SetCgoTraceback(0, resolve("other_hook"), nil, nil)
	}
	return err == nil
}()

func TestAnEarlierHookStaysInPlace(t *testing.T) {
	assert.NotContains(t, crash(t, buildPlugin(t, "crash.c"), "write", "OTHER_HOOK=1"), "crash_as_told")
}
