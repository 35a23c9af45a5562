//go:build cgo

package customdevice_test

import (
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/customdevice"
	"github.com/sluice/sluice/device"
)

func TestHeaderMatchesTheABI(t *testing.T) {
	compile(t, "gcc", "-std=c99", "-pedantic", "-fsyntax-only", "-I..", "offsets.c")
	compile(t, "g++", "-std=c++11", "-pedantic", "-fsyntax-only", "-I..", "offsets.c", "../../examples/plugin/plugin.c")
}

func TestBrokenLibraries(t *testing.T) {
	holder := load(t, "layout_b")
	for name, cause := range map[string]string{
		"no_plugin":          "does not export InitPlugin",
		"refuses":            "set no device type",
		"undefined":          "vendor_sdk_function",
		"aborts":             "loading it crashes: Aborted",
		"exits":              "a static constructor called exit",
		"vanishes":           "loading it exits with status 0",
		"init_throws":        "InitPlugin: C++ exception: no licence",
		"constructor_throws": "a static constructor threw: no driver",
		"incomplete":         "lacks required slots: synchronize_event, memory_copy_d2d",
		"init_fails":         "init_fails: initialize: FAILED",
		"too_old":            "ABI version 0.0.1",
		"taken":              `"layout_b" is taken by ` + holder.Path(),
		"reserved":           `"cuda" is reserved`,
		"malformed":          `"a:%s\n" cannot stand in a spec`,
	} {
		t.Run(name, func(t *testing.T) {
			path := build(t, name)
			for range 2 {
				p, err := customdevice.Load(path)
				assert.Nil(t, p)
				assert.ErrorIs(t, err, device.ErrUnavailable)
				assert.ErrorContains(t, err, path)
				assert.ErrorContains(t, err, cause)
			}
		})
	}
}

func TestTheTrialCanBeSkipped(t *testing.T) {
	path := filepath.Join(t.TempDir(), "libunforkable.so")
	compile(t, "gcc", "broken.c", fmt.Sprint("-DPARENT=", os.Getpid()), "-shared", "-fPIC", "-o", path)
	_, err := customdevice.Load(path)
	assert.ErrorContains(t, err, "SLUICE_PLUGIN_TRIAL=off")

	t.Setenv("SLUICE_PLUGIN_TRIAL", "off")
	_, err = customdevice.Load(path)
	assert.ErrorContains(t, err, "does not export InitPlugin", "its constructor has run")
}

func TestBrokenFiles(t *testing.T) {
	whole, err := os.ReadFile(build(t, "layout_b"))
	require.NoError(t, err)
	dir := t.TempDir()
	text, cut := filepath.Join(dir, "text.so"), filepath.Join(dir, "cut.so")
	require.NoError(t, os.WriteFile(text, []byte("not a library"), 0o600))
	require.NoError(t, os.WriteFile(cut, whole[:4096], 0o600))
	for path, cause := range map[string]string{
		text: "too short", cut: "crashes", dir: "not a regular file", "": "no such file", "libc.so.6": "no such file",
	} {
		_, err := customdevice.Load(path)
		assert.ErrorIs(t, err, device.ErrUnavailable)
		assert.ErrorContains(t, err, "plugin "+path+":")
		assert.ErrorContains(t, err, cause)
	}
}

func TestOneFileIsOnePlugin(t *testing.T) {
	path := build(t, "layout_c")
	link := filepath.Join(t.TempDir(), "link.so")
	require.NoError(t, os.Symlink(path, link))
	r := load(t, "layout_c")
	t.Chdir(filepath.Dir(path))
	var wg sync.WaitGroup
	for _, name := range []string{path, link, filepath.Base(path)} {
		wg.Go(func() {
			p, err := customdevice.Load(name)
			assert.NoError(t, err)
			assert.Same(t, r.Plugin, p)
		})
	}
	wg.Wait()
	assert.EqualValues(t, 1, r.calls[slotInitialize/8].Load())
}

// directory links libraries into a new directory, under the given names.
func directory(t *testing.T, files map[string]string) string {
	dir := t.TempDir()
	for file, name := range files {
		require.NoError(t, os.Symlink(build(t, name), filepath.Join(dir, file)))
	}
	return dir
}

func types(plugins []*customdevice.Plugin) (all []string) {
	for _, p := range plugins {
		all = append(all, p.Type())
	}
	return all
}

func TestLoadDir(t *testing.T) {
	dir := directory(t, map[string]string{
		"1.so": "constructor_throws", "2.so": "layout_d", "3.so": "no_plugin", "4.so": "layout_a", "5.so": "layout_d", "6.so.1": "layout_b",
	})
	plugins, err := customdevice.LoadDir(dir)
	assert.Equal(t, []string{"layout_d", "layout_a"}, types(plugins))
	assert.ErrorContains(t, err, "1.so")
	assert.ErrorContains(t, err, "3.so")

	_, err = customdevice.LoadDir(filepath.Join(dir, "absent"))
	assert.ErrorIs(t, err, os.ErrNotExist)
	assert.ErrorContains(t, err, "absent")
}

func TestRootDirectory(t *testing.T) {
	t.Setenv("CUSTOM_DEVICE_ROOT", directory(t, map[string]string{"bad.so": "undefined", "good.so": "in_root"}))
	dev, err := customdevice.Open("in_root", 1)
	require.NoError(t, err)
	assert.Equal(t, "in_root:1", dev.Info().Spec())
	require.NoError(t, dev.Close())

	plugins, err := customdevice.Plugins()
	assert.Contains(t, types(plugins), "in_root")
	assert.IsIncreasing(t, types(plugins))
	assert.ErrorContains(t, err, "bad.so")

	_, err = customdevice.Open("nobody", 0)
	assert.ErrorIs(t, err, customdevice.ErrUnknownType)
	assert.ErrorIs(t, err, device.ErrUnavailable)
	for _, part := range []string{`"nobody"`, "in_root", "bad.so", "vendor_sdk_function"} {
		assert.ErrorContains(t, err, part)
	}
}

// Both libraries export Allocate, and the counters in which it leaves its mark.
func TestPluginsWithTheSameSymbols(t *testing.T) {
	a, b := load(t, "layout_a"), load(t, "layout_b")
	for _, pair := range [][2]rig{{a, b}, {b, a}} {
		user, other := pair[0], pair[1]
		dev := user.open(0)
		assert.Zero(t, other.callsTo(slotAllocate, func() {
			assert.EqualValues(t, 1, user.callsTo(slotAllocate, func() { user.alloc(dev, kib) }))
		}))
	}
}

func TestMissing(t *testing.T) {
	assert.Empty(t, load(t, "layout_b").Missing())
	var names []string
	for _, slot := range load(t, "custom_cpu").Missing() {
		assert.NotEmpty(t, slot.Cost)
		names = append(names, slot.Name)
	}
	assert.Equal(t, []string{"query_stream", "query_event", "device_memory_set", "device_max_alloc_size", "device_extra_padding_size"}, names)
}
