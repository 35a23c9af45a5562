// A runtime that does nothing but write down how it was called. Its functions
// are spelt out, so that they do not share a mistake with abi.h.
#include <stdint.h>

#include "recorder.h"

#define NOTE(format, ...) note(__func__, "(" format ")", ##__VA_ARGS__)
// Small numbers are the test's addresses and handles; a host pointer shows as -1.
#define N(pointer) ((uintptr_t)(pointer) < 4096 ? (int)(uintptr_t)(pointer) : -1)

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
