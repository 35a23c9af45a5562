package customdevice

// #cgo CFLAGS: -D_GNU_SOURCE
// #include <dlfcn.h>
// #include <stdlib.h>
//
// static void *sl_global_init_plugin(void) { return dlsym(RTLD_DEFAULT, "InitPlugin"); }
import "C"

import (
	"fmt"
	"os"
	"unsafe"
)

// flag is a variable that a plugin must find in the C environment. A static
// constructor may read it, before the plugin's type is known, so every flag is
// set for every library. Go's copy of the environment, which child processes
// get, is left alone.
type flag struct {
	name, value string

	// tooLateFor is the InitPlugin of a library that was loaded with the program,
	// and so may have read another value.
	tooLateFor unsafe.Pointer
}

// Adding a variable can free the array that getenv is reading on another thread,
// but replacing a value cannot. So the flags are added before drivers have threads.
func init() {
	for f := range allFlags {
		if os.Getenv(f.name) != f.value {
			f.tooLateFor = C.sl_global_init_plugin()
		}
	}
	_ = setFlags() // a load tries again, and reports a failure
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
		if f := h.flag; f != nil && f.tooLateFor == entry {
			return fmt.Errorf("it was linked or preloaded into the program, which must then be started with %s=%s; otherwise %s", f.name, f.value, h.Problem)
		}
	}
	return nil
}
