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

	// releases is keyed by a struct's address and not by its manager_ctx, so one
	// deleter serves both layouts, and reads nothing that C could have changed.
	releases   = make(map[uintptr]func())
	releasesMu sync.Mutex
)

// newManaged returns zeroed C memory. Given that, ourDeleter calls release and frees it.
func newManaged(size uintptr, release func()) unsafe.Pointer {
	p := C.malloc(C.size_t(size)) // which never returns nil
	clear(unsafe.Slice((*byte)(p), size))
	releasesMu.Lock()
	defer releasesMu.Unlock()
	releases[uintptr(p)] = release
	return p
}

//export sluiceDLPackDelete
func sluiceDLPackDelete(self unsafe.Pointer) {
	releasesMu.Lock()
	release := releases[uintptr(self)]
	delete(releases, uintptr(self))
	releasesMu.Unlock()
	if release != nil {
		release()
		C.free(self)
	}
}
