package guest

/*
#cgo LDFLAGS: -ldl -lpthread
#include <dlfcn.h>
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>

struct call { uintptr_t fn; void *arg, *result; };

static void *run_void(void *p) { struct call *c = p; ((void (*)(void *))c->fn)(c->arg); return NULL; }
static void *run(void *p) { struct call *c = p; c->result = ((void *(*)(void *))c->fn)(c->arg); return NULL; }

static void *on_thread(uintptr_t fn, void *arg, int returns) {
	struct call c = {fn, arg, NULL};
	pthread_t thread;
	if (pthread_create(&thread, NULL, returns ? run : run_void, &c) || pthread_join(thread, NULL))
		abort();
	return c.result;
}

static uintptr_t find(const char *path, const char *name) {
	void *library = dlopen(path, RTLD_NOW);
	return library ? (uintptr_t)dlsym(library, name) : 0;
}
*/
import "C"

import "unsafe"

// Delete calls a deleter from a new C thread.
func Delete(deleter uintptr, self unsafe.Pointer) { C.on_thread(C.uintptr_t(deleter), self, 0) }

// Call calls a void *(*)(void *) from a new C thread.
func Call(fn uintptr, arg unsafe.Pointer) unsafe.Pointer { return C.on_thread(C.uintptr_t(fn), arg, 1) }

// Find returns the address of a symbol in a shared library, or zero.
func Find(path, name string) uintptr {
	cPath, cName := C.CString(path), C.CString(name)
	defer C.free(unsafe.Pointer(cPath))
	defer C.free(unsafe.Pointer(cName))
	return uintptr(C.find(cPath, cName))
}
