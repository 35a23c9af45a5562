package dlpack

// #include <stdlib.h>
//
// void sluiceDLPackDelete(void *self);
import "C"

import (
	"sync"
	"unsafe"
)

var (
	errNoCgo   error
	ourDeleter = uintptr(C.sluiceDLPackDelete)

	// exports is keyed by a struct's address and not by its manager_ctx, so one
	// deleter serves both layouts, and reads nothing that C could have changed.
	exports   = make(map[uintptr]openExport)
	exportsMu sync.Mutex
)

// openExport is what we know of an exported tensor until its deleter is called.
type openExport struct {
	spec    string // of the card that it lies on
	release func()
}

// newManaged returns zeroed C memory. Given that, ourDeleter calls release and frees it.
func newManaged(size uintptr, spec string, release func()) unsafe.Pointer {
	p := C.malloc(C.size_t(size)) // which never returns nil
	clear(unsafe.Slice((*byte)(p), size))
	exportsMu.Lock()
	defer exportsMu.Unlock()
	exports[uintptr(p)] = openExport{spec, release}
	return p
}

// exportedFrom returns the spec of the card that p lies on, or "" if p is not our export.
func exportedFrom(p unsafe.Pointer) string {
	exportsMu.Lock()
	defer exportsMu.Unlock()
	return exports[uintptr(p)].spec
}

//export sluiceDLPackDelete
func sluiceDLPackDelete(self unsafe.Pointer) {
	exportsMu.Lock()
	e, open := exports[uintptr(self)]
	delete(exports, uintptr(self))
	exportsMu.Unlock()
	if open {
		e.release()
		C.free(self)
	}
}
