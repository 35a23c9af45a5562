package customdevice

// #cgo CFLAGS: -D_GNU_SOURCE
// #include <link.h>
// #include <stdlib.h>
//
// typedef struct { int skip; const char *name; } sl_search;
//
// static int sl_visit_library(struct dl_phdr_info *library, size_t size, void *data) {
// 	sl_search *search = data;
// 	if (search->skip-- == 0) search->name = library->dlpi_name;
// 	return search->name != NULL;
// }
//
// static const char *sl_loaded_library(int index) {
// 	sl_search search = {index, NULL};
// 	dl_iterate_phdr(sl_visit_library, &search);
// 	return search.name;
// }
import "C"

import (
	"fmt"
	"os"
	"slices"
	"unsafe"

	"github.com/sluice/sluice/internal/dl"
)

// flag is a variable that a plugin must find in the C environment. A static
// constructor may read it, before the plugin's type is known, so every flag is
// set for every library. Go's copy of the environment, which child processes
// get, is left alone.
type flag struct {
	name, value string

	// tooLateFor is the libraries that were loaded before this package started,
	// and so may have read another value.
	tooLateFor []string
}

// Adding a variable can free the array that getenv is reading on another thread,
// but replacing a value cannot. So the flags are added before drivers have threads.
func init() {
	for f := range allFlags {
		if os.Getenv(f.name) != f.value {
			f.tooLateFor = loadedLibraries()
		}
	}
	_ = setFlags() // a load tries again, and reports a failure
}

func loadedLibraries() (paths []string) {
	for {
		path := C.sl_loaded_library(C.int(len(paths)))
		if path == nil {
			return paths
		}
		paths = append(paths, C.GoString(path))
	}
}

func allFlags(yield func(*flag) bool) {
	for _, habits := range habitsByType {
		for _, h := range habits {
			if h.flag != nil && !yield(h.flag) {
				return
			}
		}
	}
}

// setFlags overrides whatever the user or the program has set.
func setFlags() error {
	for f := range allFlags {
		if err := f.set(); err != nil {
			return err
		}
	}
	return nil
}

func (f *flag) set() error {
	name, value := C.CString(f.name), C.CString(f.value)
	defer C.free(unsafe.Pointer(name))
	defer C.free(unsafe.Pointer(value))
	if status, err := C.setenv(name, value, 1); status != 0 {
		return fmt.Errorf("setting %s: %w", f.name, err)
	}
	return nil
}

// checkFlags refuses a plugin that was loaded before its flags were set.
func checkFlags(deviceType string, entry unsafe.Pointer) error {
	for _, h := range habitsByType[deviceType] {
		if f := h.flag; f != nil && slices.Contains(f.tooLateFor, dl.FileOf(entry)) {
			return fmt.Errorf("it was loaded before sluice started, so the program must be started with %s=%s; otherwise %s", f.name, f.value, h.Problem)
		}
	}
	return nil
}
