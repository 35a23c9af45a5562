// Usage: client LIBRARY FREE. Allocates, and frees with the function so named.
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>

int main(int argc, char **argv) {
	void *library = argc == 3 ? dlopen(argv[1], RTLD_NOW) : NULL;
	if (!library) return 2;
	int (*init)(unsigned) = dlsym(library, "cuInit");
	int (*retain)(void **, int) = dlsym(library, "cuDevicePrimaryCtxRetain");
	int (*bind)(void *) = dlsym(library, "cuCtxSetCurrent");
	int (*alloc)(uint64_t *, size_t) = dlsym(library, "cuMemAlloc_v2");
	int (*release)(uint64_t) = dlsym(library, argv[2]);
	void *context;
	uint64_t addr;
	if (init(0) || retain(&context, 0) || bind(context) || alloc(&addr, 64)) return 3;
	printf("cuMemMap %d, sim_lock %d, free %d\n", !!dlsym(library, "cuMemMap"), !!dlsym(library, "sim_lock"), release(addr));
	return 0;
}
