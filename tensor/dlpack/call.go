package dlpack

// #include <stdint.h>
//
// static void call_deleter(uintptr_t deleter, void *self) { ((void (*)(void *))deleter)(self); }
import "C"

import "unsafe"

// callDeleter is apart from managed.go, since a file that exports may define nothing in C.
func callDeleter(deleter uintptr, self unsafe.Pointer) {
	if deleter != 0 {
		C.call_deleter(C.uintptr_t(deleter), self)
	}
}
