// A plugin with custom_cpu's habits: one current device for the process, any id
// accepted, handles never written, nothing queued, malloc's alignment, half of
// the host's free memory as its own, and a line on stdout. Unlike custom_cpu it
// notices when the current device is not the one that a call is for.
#include "harness.h"

#include <sched.h>
#include <sys/sysinfo.h>

static volatile int current;

#define ON(slot, device) \
	sched_yield(); \
	EXPECT(*(device) == current); \
	ENTER(slot)

static int initialize(void) {
	ENTER(INITIALIZE);
	puts("the quirky test plugin says hello");
	return fflush(stdout) == 0 ? SUCCESS : FAILED;
}

static int nothing(void) { return SUCCESS; }
static int set_device(int *d) { SET(last_set, current = *d); return SUCCESS; }
static int get_device(int *d) { *d = current; return SUCCESS; }
static int count(size_t *n) { *n = 2; return SUCCESS; }
static int list(size_t *ids) { ids[0] = 0, ids[1] = 1; return SUCCESS; }
static int on_device(int *d) { ON(SYNC_DEVICE, d); return SUCCESS; }
static int on_handle(int *d, void *handle) { ON(SYNC_EVENT, d); EXPECT(handle == NULL); return SUCCESS; }
static int on_handles(int *d, void *s, void *e) { ON(RECORD_EVENT, d); EXPECT(s == NULL && e == NULL); return SUCCESS; }
static int create(int *d, void **handle) { ON(CREATE_EVENT, d); (void)handle; return SUCCESS; }
static int min_chunk(int *d, size_t *n) { ON(MIN_CHUNK, d); *n = 512; return SUCCESS; }
static int deallocate(int *d, void *p, size_t n) { ON(DEALLOCATE, d); (void)n; free(p); ADD(live, -1); return SUCCESS; }
static int copy(int *d, void *dst, const void *src, size_t n) { ON(D2D, d); memcpy(dst, src, n); return SUCCESS; }
static int async_copy(int *d, void *s, void *dst, const void *src, size_t n) { EXPECT(s == NULL); return copy(d, dst, src, n); }

static int peer_copy(int *to, int *from, void *dst, const void *src, size_t n) {
	return copy(*to == current ? to : from, dst, src, n);
}

static int async_peer_copy(int *to, int *from, void *s, void *dst, const void *src, size_t n) {
	EXPECT(s == NULL);
	return peer_copy(to, from, dst, src, n);
}

static int allocate(int *d, void **p, size_t n) {
	ON(ALLOCATE, d);
	*p = malloc(n);
	ADD(live, *p != NULL);
	return *p != NULL ? SUCCESS : FAILED;
}

static int stats(int *d, size_t *total, size_t *available) {
	ON(STATS, d);
#ifdef CRASHING_STATS
	total = (size_t *)(uintptr_t)GET(repeat); // NULL, as after an overrun that reaches a saved register
#endif
	struct sysinfo host;
	sysinfo(&host);
	*total = host.totalram * host.mem_unit;
	*available = GET(used) != 0 ? 0 : host.freeram * host.mem_unit / 2;
	return SUCCESS;
}

void InitPlugin(void *params) {
	slot_fn *table = begin(params, TYPE);
	if (table == NULL)
		return;
	PUT(INITIALIZE, initialize), PUT(FINALIZE, nothing), PUT(INIT_DEVICE, set_device), PUT(DEINIT_DEVICE, on_device);
	PUT(SET_DEVICE, set_device), PUT(GET_DEVICE, get_device), PUT(DEVICE_COUNT, count), PUT(DEVICE_LIST, list);
	PUT(CREATE_STREAM, create), PUT(DESTROY_STREAM, on_handle), PUT(CREATE_EVENT, create), PUT(DESTROY_EVENT, on_handle);
	PUT(RECORD_EVENT, on_handles), PUT(STREAM_WAIT_EVENT, on_handles);
	PUT(SYNC_DEVICE, on_device), PUT(SYNC_STREAM, on_handle), PUT(SYNC_EVENT, on_handle);
	PUT(ALLOCATE, allocate), PUT(HOST_ALLOCATE, allocate), PUT(UNIFIED_ALLOCATE, allocate);
	PUT(DEALLOCATE, deallocate), PUT(HOST_DEALLOCATE, deallocate), PUT(UNIFIED_DEALLOCATE, deallocate);
	PUT(H2D, copy), PUT(D2H, copy), PUT(D2D, copy), PUT(P2P, peer_copy);
	PUT(ASYNC_H2D, async_copy), PUT(ASYNC_D2H, async_copy), PUT(ASYNC_D2D, async_copy), PUT(ASYNC_P2P, async_peer_copy);
	PUT(STATS, stats), PUT(MIN_CHUNK, min_chunk);
}
