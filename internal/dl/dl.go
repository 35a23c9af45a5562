//go:build cgo

// Package dl opens vendors' shared libraries at run time.
package dl

/*
#cgo CFLAGS: -D_GNU_SOURCE -Wall -Wextra -Wno-unused-parameter
#cgo LDFLAGS: -ldl
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

// dlerror is per thread, so it is read in the call that failed.
static void *sluice_dlopen(const char *name, char *why, size_t size) {
	void *library = dlopen(name, RTLD_NOW | RTLD_LOCAL);
	if (library == NULL) {
		const char *text = dlerror();
		snprintf(why, size, "%s", text != NULL ? text : "dlopen failed");
	}
	return library;
}

static const char *sluice_file_of(void *symbol) {
	Dl_info info;
	return dladdr(symbol, &info) != 0 ? info.dli_fname : NULL;
}
*/
import "C"

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"unsafe"

	"github.com/sluice/sluice/internal/signals"
)

// Resolver returns the address of a library's symbol, or nil if it has none.
type Resolver func(symbol string) unsafe.Pointer

// Open loads a library by path, or by name from the dynamic linker's search
// path. It is never unloaded, since drivers leave threads and handlers behind.
//
// The library's own dependencies are bound at once, so that a missing one is an
// error here and not a fatal one later. Its symbols stay private, so that two
// libraries may export the same names.
func Open(name string) (Resolver, error) {
	// dlopen would take an empty name for the program itself.
	if name == "" || strings.ContainsRune(name, 0) {
		return nil, fmt.Errorf("%q is not a library's name", name)
	}
	defer signals.Protect()() // against the library's static constructors
	cname := C.CString(name)
	defer C.free(unsafe.Pointer(cname))
	var why [1024]C.char
	library := C.sluice_dlopen(cname, &why[0], C.size_t(len(why)))
	if library == nil {
		return nil, errors.New(C.GoString(&why[0]))
	}
	return func(symbol string) unsafe.Pointer {
		csymbol := C.CString(symbol)
		defer C.free(unsafe.Pointer(csymbol))
		return C.dlsym(library, csymbol)
	}, nil
}

// FileOf returns the path from which a symbol's library was loaded, or "".
func FileOf(symbol unsafe.Pointer) string { return C.GoString(C.sluice_file_of(symbol)) }

// Directories returns the absolute paths that an environment variable lists. A
// program with raised privileges gets none, as from the dynamic linker.
func Directories(variable string) []string {
	name := C.CString(variable)
	defer C.free(unsafe.Pointer(name))
	dirs := filepath.SplitList(C.GoString(C.secure_getenv(name)))
	return slices.DeleteFunc(dirs, func(dir string) bool { return !filepath.IsAbs(dir) })
}
