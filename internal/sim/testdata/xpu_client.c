// Usage: xpu_client LIBRARY. Allocates and frees, and says what the library has,
// whether it replaced SIGTERM's handler, and SIGINT's before and after the
// allocation, and how many of the two signals still reach the program.
#define _POSIX_C_SOURCE 200809L
#include <dlfcn.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>

static volatile sig_atomic_t handled;

static void handle(int number) { handled += number == SIGTERM || number == SIGINT; }

static int replaced(int number) {
	struct sigaction now;
	return !sigaction(number, NULL, &now) && now.sa_handler != handle;
}

int main(int argc, char **argv) {
	struct sigaction own = {.sa_handler = handle};
	void *library = argc == 2 ? dlopen(argv[1], RTLD_NOW) : NULL;
	if (!library || sigaction(SIGTERM, &own, NULL) || sigaction(SIGINT, &own, NULL)) return 2;
	int (*version)(uint32_t *, uint32_t *) = dlsym(library, "xpu_get_runtime_version");
	int (*alloc)(void **, uint64_t, int) = dlsym(library, "xpu_malloc");
	int (*release)(void *) = dlsym(library, "xpu_free");
	uint32_t major, minor;
	void *addr;
	if (version(&major, &minor)) return 3;
	int term = replaced(SIGTERM), early = replaced(SIGINT);
	if (alloc(&addr, 64, 0) || release(addr) || raise(SIGTERM) || raise(SIGINT)) return 4;
	printf("XRE %u, query %d, async %d, replaced %d %d %d, handled %d\n", major, !!dlsym(library, "xpu_event_query"),
		!!dlsym(library, "xpu_memcpy_async"), term, early, replaced(SIGINT), handled);
	return 0;
}
