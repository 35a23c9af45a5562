// A runtime that does nothing but write down how it was called. Its functions
// are spelt out, so that they do not share a mistake with abi.h.
#include <signal.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

// The test reads and writes this; recorder_test.go has the same layout.
struct {
	int status[2], skip; // calls of the function in failing return these, after skip successes
	int current;         // the one thread's device
	int signal;          // each call installs a handler for it, without SA_ONSTACK
	int null;            // whatever is made is NULL
	int lasting;         // the second status repeats for ever
	char failing[64];
	char trace[8192];
} recorder;

static void ignore(int number) {}

static int note(const char *name, const char *format, ...) {
	if (recorder.signal != 0)
		signal(recorder.signal, ignore);
	char details[128];
	va_list args;
	va_start(args, format);
	vsnprintf(details, sizeof details, format, args);
	va_end(args);
	size_t used = strlen(recorder.trace);
	snprintf(recorder.trace + used, sizeof recorder.trace - used, "%s(%s) ", name + strlen("xpu_"), details);
	if (strcmp(name, recorder.failing) != 0)
		return 0;
	int nth = -recorder.skip--;
	if (nth > 1 && recorder.lasting)
		nth = 1;
	return nth == 0 || nth == 1 ? recorder.status[nth] : 0;
}

#define NOTE(...) note(__func__, __VA_ARGS__)
// Small numbers are the test's addresses and handles; a host pointer shows as -1.
#define N(pointer) ((uintptr_t)(pointer) < 4096 ? (int)(uintptr_t)(pointer) : -1)

static int make(void **out, void *made, int status) {
	*out = recorder.null ? NULL : made;
	return status;
}

int xpu_get_runtime_version(uint32_t *major, uint32_t *minor) { *major = 5, *minor = 7; return NOTE(""); }
int xpu_get_driver_version(uint32_t *major, uint32_t *minor) { *major = 4, *minor = 33; return NOTE(""); }
int xpu_device_count(int *count) { *count = 2; return NOTE(""); }
// Numbers need not be dense, nor a card listed.
int xpu_device_list(int *ids) { ids[0] = 0, ids[1] = 3; return NOTE(""); }

int xpu_device_get_attr(uint64_t *value, int attribute, int id) {
	*value = attribute == 4 ? (id == 0 ? 2 : 300) : attribute == 5 ? 32ull << 30 : attribute == 6 && id != 0 ? 1 << 20 : 0;
	return id == 0 || id == 1 || id == 3 || id == 70 ? NOTE("%d,%d", attribute, id) : -701;
}

int xpu_current_device(int *id) { *id = recorder.current; return NOTE(""); }

int xpu_set_device(int id) {
	int status = NOTE("%d", id);
	if (status == 0)
		recorder.current = id;
	return status;
}

int xpu_malloc(void **addr, uint64_t size, int kind) { return make(addr, (void *)(size_t)(100 + kind), NOTE("%lu,%d", size, kind)); }
int xpu_free(void *addr) { return NOTE("%d", N(addr)); }
int xpu_host_alloc(void **memory, uint64_t size, unsigned flags) { static char pinned[8]; return make(memory, pinned, NOTE("%lu,%u", size, flags)); }
int xpu_host_free(void *memory) { return NOTE("%d", N(memory)); }

int xpu_memcpy(void *dst, const void *src, uint64_t size, int kind) { return NOTE("%d,%d,%lu,%d", N(dst), N(src), size, kind); }
int xpu_memcpy_peer(int to, void *dst, int from, const void *src, uint64_t size) { return NOTE("%d,%d,%d,%d,%lu", to, N(dst), from, N(src), size); }

int xpu_stream_create(void **stream) { return make(stream, (void *)7, NOTE("")); }
int xpu_stream_destroy(void *stream) { return NOTE("%d", N(stream)); }
int xpu_wait(void *stream) { return NOTE("%d", N(stream)); }
int xpu_stream_wait_event(void *stream, void *event) { return NOTE("%d,%d", N(stream), N(event)); }
int xpu_event_create(void **event) { return make(event, (void *)5, NOTE("")); }
int xpu_event_destroy(void *event) { return NOTE("%d", N(event)); }
int xpu_event_record(void *event, void *stream) { return NOTE("%d,%d", N(event), N(stream)); }
int xpu_event_wait(void *event) { return NOTE("%d", N(event)); }

int xpu_event_query(void *event) { return NOTE("%d", N(event)); }
int xpu_memcpy_async(void *dst, const void *src, uint64_t size, int kind, void *stream) {
	return NOTE("%d,%d,%lu,%d,%d", N(dst), N(src), size, kind, N(stream));
}
