package customdevice

// #include <stdlib.h>
// #include "calls.h"
import "C"

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"unsafe"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/internal/dl"
	"github.com/sluice/sluice/internal/signals"
)

// registry is the process's plugins. A library cannot be unloaded, nor safely
// initialised twice, so what became of one is remembered, a failure too.
var registry = struct {
	loading sync.Mutex // held throughout a load; guards files and started
	files   []mappedFile
	started map[unsafe.Pointer]outcome // by the address of InitPlugin

	mu     sync.Mutex // never held while a plugin runs
	byType map[string]*Plugin
}{started: map[unsafe.Pointer]outcome{}, byType: map[string]*Plugin{}}

type mappedFile struct {
	info  fs.FileInfo
	entry unsafe.Pointer // InitPlugin, or nil
}

type outcome struct {
	plugin *Plugin
	err    error
}

func load(path string) (*Plugin, error) {
	info, err := os.Stat(path)
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return nil, pathErr.Err // the caller names the file
	}
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() {
		return nil, errors.New("it is not a regular file")
	}
	// Given a bare name, dlopen would search the library path.
	if path, err = filepath.Abs(path); err != nil {
		return nil, err
	}
	registry.loading.Lock()
	defer registry.loading.Unlock()
	entry, err := mapFile(path, info)
	if err != nil {
		return nil, err
	}
	if entry == nil {
		return nil, errors.New("it is no plugin: it does not export InitPlugin")
	}
	return start(entry, path)
}

// mapFile brings a library into the process and returns its InitPlugin.
func mapFile(path string, info fs.FileInfo) (unsafe.Pointer, error) {
	for _, file := range registry.files {
		// The time too, since an inode's number may be given out again.
		if os.SameFile(file.info, info) && file.info.ModTime().Equal(info.ModTime()) {
			return file.entry, nil
		}
	}
	if err := setFlags(); err != nil {
		return nil, err
	}
	if err := trial(path); err != nil {
		return nil, err
	}
	resolve, err := dl.Open(path)
	if err != nil {
		return nil, errors.New(printable(strings.TrimPrefix(err.Error(), path+": ")))
	}
	entry := resolve("InitPlugin")
	registry.files = append(registry.files, mappedFile{info, entry})
	return entry, nil
}

// trialVariable set to "off" is for a library whose SDK refuses use after a fork.
const trialVariable = "SLUICE_PLUGIN_TRIAL"

// trial reports whether loading a library would end the process.
func trial(path string) error {
	if os.Getenv(trialVariable) == "off" {
		return nil
	}
	cpath := C.CString(path)
	defer C.free(unsafe.Pointer(cpath))
	if fatal := C.sl_plugin_trial(cpath); fatal != nil {
		return fmt.Errorf("%s (in a forked trial; if the fork is the cause, set %s=off)", takeText(fatal), trialVariable)
	}
	return nil
}

// start runs an InitPlugin once. The path of a built-in plugin is empty.
func start(entry unsafe.Pointer, path string) (*Plugin, error) {
	o, ok := registry.started[entry]
	if !ok {
		o.plugin, o.err = register(entry, path)
		registry.started[entry] = o
	}
	return o.plugin, o.err
}

func register(entry unsafe.Pointer, path string) (*Plugin, error) {
	defer signals.Protect()()
	builtin := path == ""
	lib, err := newLibrary(entry, builtin)
	if err != nil {
		return nil, err
	}
	if other := registered(lib.deviceType); other != nil && other.path != "" {
		return nil, fmt.Errorf("its device type %q is taken by %s", lib.deviceType, printable(other.path))
	}
	if !builtin && builtinEntry(lib.deviceType) != nil {
		return nil, fmt.Errorf("its device type %q is taken by the simulator", lib.deviceType)
	}
	if err := checkFlags(lib.deviceType, entry); err != nil {
		return nil, err
	}
	// A slot that a remedy empties is not missing, so this comes first.
	p := &Plugin{deviceType: lib.deviceType, path: path, missing: lib.missing(), habits: habitsOf(lib.deviceType), lib: lib}
	lib.applyRemedies()
	if err := lib.initialize(); err != nil {
		return nil, err
	}
	registry.mu.Lock()
	defer registry.mu.Unlock()
	registry.byType[p.deviceType] = p
	return p, nil
}

var (
	wellFormedType = regexp.MustCompile(`^\w[\w.+-]{0,63}$`)
	reservedTypes  = []string{"cuda", "xpu", "host", "auto"}
)

func checkType(deviceType string) error {
	if !wellFormedType.MatchString(deviceType) {
		return fmt.Errorf("its device type %q cannot stand in a spec: use 1 to 64 letters, digits and _.+-, with none of .+- first", deviceType)
	}
	if slices.Contains(reservedTypes, strings.ToLower(deviceType)) {
		return fmt.Errorf("its device type %q is reserved", deviceType)
	}
	return nil
}

func registered(deviceType string) *Plugin {
	registry.mu.Lock()
	defer registry.mu.Unlock()
	return registry.byType[deviceType]
}

// lookup returns the loaded or built-in plugin of a type, or nil.
func lookup(deviceType string) (*Plugin, error) {
	if p := registered(deviceType); p != nil || checkType(deviceType) != nil {
		return p, nil
	}
	entry := builtinEntry(deviceType)
	if entry == nil {
		return nil, nil
	}
	registry.loading.Lock()
	defer registry.loading.Unlock()
	p, err := start(entry, "")
	if err != nil {
		return nil, fmt.Errorf("plugin %s: %w: %w", deviceType, device.ErrUnavailable, err)
	}
	return p, nil
}

// listed returns the loaded plugins, and the built-in ones that want listing.
func listed() ([]*Plugin, error) {
	var all []*Plugin
	var errs []error
	for _, deviceType := range builtinTypes() {
		if p, err := lookup(deviceType); err != nil {
			errs = append(errs, err)
		} else if p != nil {
			all = append(all, p)
		}
	}
	registry.mu.Lock()
	defer registry.mu.Unlock()
	for _, p := range registry.byType {
		if p.path != "" {
			all = append(all, p)
		}
	}
	return all, errors.Join(errs...)
}
