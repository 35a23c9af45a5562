// A plugin with every slot, in C or C++. It has a current device per thread,
// renames its cards, runs queued copies only when made to, counts misuse, and
// exits when memory runs out. Like real plugins it exports its slots' functions.
//
// TYPE is its device type, DROP lists slots to leave empty, and FAIL_SLOT with
// FAIL_WITH makes one fail from the start.
#include "harness.h"

enum { PHYSICAL = 10, MOST_CARDS = 1024, MOST_QUEUED = 64 };

static __thread int current; // at first 0, which is no card's physical id
static int *ready[MOST_CARDS]; // the struct that init_device was given

static int is_ready(int id) {
	return id >= PHYSICAL && id < PHYSICAL + MOST_CARDS && __atomic_load_n(&ready[id - PHYSICAL], __ATOMIC_SEQ_CST);
}

// Paddle passes one struct per card for good, so a plugin may keep the pointer.
static int is_kept(int *d) { return is_ready(*d) && __atomic_load_n(&ready[*d - PHYSICAL], __ATOMIC_SEQ_CST) == d; }

#define ON(slot, device) \
	EXPECT(is_kept(device) && *(device) == current); \
	ENTER(slot)

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct {
	void *dst;
	const void *src;
	size_t size;
} queue[MOST_QUEUED];
static int queued;

static void run_queue(void) {
	for (int i = 0; i < queued; i++)
		memcpy(queue[i].dst, queue[i].src, queue[i].size);
	queued = 0;
}

// Reports whether there was anything to run.
static int drain(void) {
	pthread_mutex_lock(&mutex);
	int any = queued > 0;
	run_queue();
	pthread_mutex_unlock(&mutex);
	return any;
}

static int enqueue(void *dst, const void *src, size_t size) {
	pthread_mutex_lock(&mutex);
	if (queued == MOST_QUEUED)
		run_queue();
	queue[queued].dst = dst;
	queue[queued].src = src;
	queue[queued++].size = size;
	pthread_mutex_unlock(&mutex);
	return SUCCESS;
}

#ifdef __cplusplus
extern "C"
#endif
void __lsan_ignore_object(void *) __attribute__((weak));

// Memory, streams and events are blocks that know their size and their kind.
static int make(void **out, size_t size, size_t kind) {
	size_t *block = (size_t *)malloc(size + 16);
	if (__lsan_ignore_object != NULL) // the tests count what is live, and one leaves an event on purpose
		__lsan_ignore_object(block);
	block[0] = size;
	block[1] = kind;
	*out = block + 2;
	ADD(live, 1);
	return SUCCESS;
}

static int is(void *handle, size_t kind) { return handle != NULL && ((size_t *)handle)[-1] == kind; }

static int unmake(void *handle, size_t size, size_t kind) {
	EXPECT(is(handle, kind) && ((size_t *)handle)[-2] == size);
	((size_t *)handle)[-1] = 0;
	free((size_t *)handle - 2);
	ADD(live, -1);
	return SUCCESS;
}

static int has_streams;
#define STREAM(s) EXPECT(has_streams ? is(s, CREATE_STREAM) : (s) == NULL)
#define EVENT(e) EXPECT(is(e, CREATE_EVENT))

EXPORT int Initialize(void) { ENTER(INITIALIZE); return SUCCESS; }
EXPORT int Finalize(void) { ENTER(FINALIZE); return SUCCESS; }
EXPORT int DeinitDevice(int *d) { ON(DEINIT_DEVICE, d); return SUCCESS; }

EXPORT int InitDevice(int *d) {
	ENTER(INIT_DEVICE);
	EXPECT(GET(calls[INITIALIZE / 8]) == 1 && !__atomic_exchange_n(&ready[*d], d, __ATOMIC_SEQ_CST));
	current = *d += PHYSICAL;
	return SUCCESS;
}

EXPORT int SetDevice(int *d) {
	ENTER(SET_DEVICE);
	EXPECT(is_kept(d)); // some plugins exit
	if (!is_ready(*d) || *d == GET(refused_id))
		return ERROR;
	SET(last_set, current = *d);
	return SUCCESS;
}

EXPORT int GetDevice(int *d) { ENTER(GET_DEVICE); *d = current; return SUCCESS; }
EXPORT int GetCount(size_t *n) { ENTER(DEVICE_COUNT); *n = GET(cards); return SUCCESS; }

EXPORT int GetList(size_t *ids) {
	ENTER(DEVICE_LIST);
	for (int64_t i = 0; i < GET(cards) + GET(uncounted); i++)
		ids[i] = i;
	return SUCCESS;
}

EXPORT int CreateStream(int *d, void **s) { ON(CREATE_STREAM, d); return make(s, 1, CREATE_STREAM); }
EXPORT int DestroyStream(int *d, void *s) { ON(DESTROY_STREAM, d); return unmake(s, 1, CREATE_STREAM); }
EXPORT int QueryStream(int *d, void *s) { ON(QUERY_STREAM, d); STREAM(s); return drain() ? FAILED : SUCCESS; }
EXPORT int CreateEvent(int *d, void **e) { ON(CREATE_EVENT, d); return make(e, 1, CREATE_EVENT); }
EXPORT int RecordEvent(int *d, void *s, void *e) { ON(RECORD_EVENT, d); STREAM(s); EVENT(e); return SUCCESS; }
EXPORT int DestroyEvent(int *d, void *e) { ON(DESTROY_EVENT, d); return unmake(e, 1, CREATE_EVENT); }
EXPORT int QueryEvent(int *d, void *e) { ON(QUERY_EVENT, d); EVENT(e); return drain() ? FAILED : SUCCESS; }
EXPORT int SyncDevice(int *d) { ON(SYNC_DEVICE, d); drain(); return SUCCESS; }
EXPORT int SyncStream(int *d, void *s) { ON(SYNC_STREAM, d); STREAM(s); drain(); return SUCCESS; }
EXPORT int SyncEvent(int *d, void *e) { ON(SYNC_EVENT, d); EVENT(e); drain(); return SUCCESS; }
EXPORT int StreamWaitEvent(int *d, void *s, void *e) { ON(STREAM_WAIT_EVENT, d); STREAM(s); EVENT(e); return SUCCESS; }

EXPORT int Allocate(int *d, void **p, size_t n) {
	ON(ALLOCATE, d);
	if (GET(repeat) != 0) {
		*p = (void *)GET(repeat);
		return SUCCESS;
	}
	if (ADD(used, n) > GET(capacity) || (GET(max_alloc) > 0 && (int64_t)n > GET(max_alloc))) {
		ADD(used, -n);
#if defined(__cplusplus)
		throw std::runtime_error("the card is full");
#elif defined(SURVIVES)
		return FAILED;
#else
		exit(-1);
#endif
	}
	return make(p, n, ALLOCATE);
}

EXPORT int Deallocate(int *d, void *p, size_t n) { ON(DEALLOCATE, d); unmake(p, n, ALLOCATE); ADD(used, -n); return SUCCESS; }
EXPORT int HostAllocate(int *d, void **p, size_t n) { ON(HOST_ALLOCATE, d); return make(p, n, HOST_ALLOCATE); }
EXPORT int HostDeallocate(int *d, void *p, size_t n) { ON(HOST_DEALLOCATE, d); return unmake(p, n, HOST_ALLOCATE); }
EXPORT int MemorySet(int *d, void *p, unsigned char v, size_t n) { ON(MEMORY_SET, d); memset(p, v, n); return SUCCESS; }

#define COPIES(name, slot, async_slot) \
	EXPORT int name(int *d, void *dst, const void *src, size_t n) { ON(slot, d); memcpy(dst, src, n); return SUCCESS; } \
	EXPORT int Async##name(int *d, void *s, void *dst, const void *src, size_t n) { \
		ON(async_slot, d); \
		EXPECT(is(s, CREATE_STREAM)); \
		return enqueue(dst, src, n); \
	}
COPIES(Upload, H2D, ASYNC_H2D)
COPIES(Download, D2H, ASYNC_D2H)
COPIES(Copy, D2D, ASYNC_D2D)

EXPORT int PeerCopy(int *to, int *from, void *dst, const void *src, size_t n) {
	ENTER(P2P);
	EXPECT(is_ready(*to) && is_ready(*from) && *to != *from);
	memcpy(dst, src, n);
	return SUCCESS;
}

EXPORT int AsyncPeerCopy(int *to, int *from, void *s, void *dst, const void *src, size_t n) {
	ENTER(ASYNC_P2P);
	EXPECT(is_ready(*to) && is_ready(*from) && *to != *from && is(s, CREATE_STREAM));
	return enqueue(dst, src, n);
}

EXPORT int Stats(int *d, size_t *total, size_t *available) {
	ON(STATS, d);
	*total = GET(capacity);
	*available = GET(capacity) - GET(used);
	return SUCCESS;
}

EXPORT int MinChunk(int *d, size_t *n) { ON(MIN_CHUNK, d); *n = GET(min_chunk); return SUCCESS; }
EXPORT int MaxAlloc(int *d, size_t *n) { ON(MAX_ALLOC, d); *n = GET(max_alloc); return SUCCESS; }
EXPORT int Padding(int *d, size_t *n) { ON(PADDING, d); *n = GET(padding); return SUCCESS; }

EXPORT void InitPlugin(void *params) {
	slot_fn *table = begin(params, TYPE);
	if (table == NULL)
		return;
	PUT(INITIALIZE, Initialize), PUT(FINALIZE, Finalize), PUT(INIT_DEVICE, InitDevice), PUT(DEINIT_DEVICE, DeinitDevice);
	PUT(SET_DEVICE, SetDevice), PUT(GET_DEVICE, GetDevice), PUT(DEVICE_COUNT, GetCount), PUT(DEVICE_LIST, GetList);
	PUT(CREATE_STREAM, CreateStream), PUT(DESTROY_STREAM, DestroyStream), PUT(QUERY_STREAM, QueryStream);
	PUT(CREATE_EVENT, CreateEvent), PUT(RECORD_EVENT, RecordEvent), PUT(DESTROY_EVENT, DestroyEvent), PUT(QUERY_EVENT, QueryEvent);
	PUT(SYNC_DEVICE, SyncDevice), PUT(SYNC_STREAM, SyncStream), PUT(SYNC_EVENT, SyncEvent), PUT(STREAM_WAIT_EVENT, StreamWaitEvent);
	PUT(ALLOCATE, Allocate), PUT(DEALLOCATE, Deallocate), PUT(MEMORY_SET, MemorySet);
	PUT(HOST_ALLOCATE, HostAllocate), PUT(HOST_DEALLOCATE, HostDeallocate);
	PUT(H2D, Upload), PUT(D2H, Download), PUT(D2D, Copy), PUT(P2P, PeerCopy);
	PUT(ASYNC_H2D, AsyncUpload), PUT(ASYNC_D2H, AsyncDownload), PUT(ASYNC_D2D, AsyncCopy), PUT(ASYNC_P2P, AsyncPeerCopy);
	PUT(STATS, Stats), PUT(MIN_CHUNK, MinChunk), PUT(MAX_ALLOC, MaxAlloc), PUT(PADDING, Padding);
#ifdef DROP
	const int dropped[] = {DROP};
	for (size_t i = 0; i < sizeof dropped / sizeof *dropped; i++)
		PUT(dropped[i], NULL);
#endif
#ifdef FAIL_SLOT
	SET(fail_slot, FAIL_SLOT);
	SET(fail_with, FAIL_WITH);
#endif
	has_streams = table[CREATE_STREAM / 8] != NULL;
}
