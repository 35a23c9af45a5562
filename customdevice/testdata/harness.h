// What the test plugins share. They declare the ABI by its byte offsets and not
// with sluice_plugin.h, so that a mistake in that header cannot hide.
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef __cplusplus
#include <stdexcept>
#define EXPORT extern "C"
#else
#define EXPORT
#endif

enum { SUCCESS, WARNING, FAILED, ERROR, INTERNAL_ERROR };

enum {
	INITIALIZE = 8, FINALIZE = 16, INIT_DEVICE = 24, SET_DEVICE = 32, GET_DEVICE = 40, DEINIT_DEVICE = 48,
	CREATE_STREAM = 56, DESTROY_STREAM = 64, QUERY_STREAM = 72,
	CREATE_EVENT = 88, RECORD_EVENT = 96, DESTROY_EVENT = 104, QUERY_EVENT = 112,
	SYNC_DEVICE = 120, SYNC_STREAM = 128, SYNC_EVENT = 136, STREAM_WAIT_EVENT = 144,
	ALLOCATE = 216, DEALLOCATE = 224, MEMORY_SET = 232, HOST_ALLOCATE = 240, HOST_DEALLOCATE = 248,
	UNIFIED_ALLOCATE = 256, UNIFIED_DEALLOCATE = 264,
	H2D = 272, D2H = 280, D2D = 288, P2P = 296, ASYNC_H2D = 304, ASYNC_D2H = 312, ASYNC_D2D = 320, ASYNC_P2P = 328,
	DEVICE_COUNT = 400, DEVICE_LIST = 408, STATS = 416, MIN_CHUNK = 424, MAX_ALLOC = 440, PADDING = 448,
	TAIL = 472,
};

#ifndef PARAMS_SIZE
#define PARAMS_SIZE 96
#define TABLE_SIZE 920
#endif
#ifndef MINOR
#define MINOR 1
#endif

// The tests read and write this directly; control in rig_test.go mirrors it.
struct control {
	int64_t fail_slot, fail_with; // that slot does this instead of its work
	int64_t misuse, last_set, live;
	int64_t capacity, used, min_chunk, padding, max_alloc;
	int64_t cards, uncounted; // the list has both, the count only the first
	int64_t repeat;           // if set, what every allocation returns
	int64_t refused_id;       // a card that set_device turns down
	int64_t held_slot;        // that slot does not start until this changes
	int64_t signal;           // each slot installs a handler for it, without SA_ONSTACK
	int64_t calls[TAIL / 8];
};
enum { THROW_ERROR = 100, THROW_BAD_ALLOC, THROW_INT };

struct control control = {0, 0, 0, -1, 0, 256 << 20, 0, 512, 32, 0, 2, 0, 0, 0, 0, 0, {0}};

#define GET(field) __atomic_load_n(&control.field, __ATOMIC_SEQ_CST)
#define ADD(field, n) __atomic_add_fetch(&control.field, (int64_t)(n), __ATOMIC_SEQ_CST)
#define SET(field, n) __atomic_store_n(&control.field, (int64_t)(n), __ATOMIC_SEQ_CST)
#define EXPECT(condition) ADD(misuse, !(condition))

static inline int injected(void) {
#ifdef __cplusplus
	switch (GET(fail_with)) {
	case THROW_ERROR:
		throw std::runtime_error("100%s broken\n\x1b[2J");
	case THROW_BAD_ALLOC:
		throw std::bad_alloc();
	case THROW_INT:
		throw 7;
	}
#endif
	return (int)GET(fail_with);
}

static void ignore(int number) { (void)number; }

static inline void arrive(int slot) {
	ADD(calls[slot / 8], 1);
	if (GET(signal) != 0)
		signal((int)GET(signal), ignore);
	while (GET(held_slot) == slot)
		sched_yield();
}

#define ENTER(slot) \
	arrive(slot); \
	if (GET(fail_slot) == (slot)) \
	return injected()

typedef void (*slot_fn)(void);
#define PUT(slot, function) (table[(slot) / 8] = (slot_fn)(function))

static void trap(void) { abort(); }

// Checks the sizes as Paddle's macro does, and returns the cleared table with a
// trap in every slot that moves between layouts.
static inline slot_fn *begin(void *params, const char *type) {
	size_t *words = (size_t *)params;
	slot_fn *table = ((slot_fn **)params)[1];
	if (words[0] != PARAMS_SIZE && *(size_t *)table != TABLE_SIZE)
		return NULL;
	memset(words + 2, 0, PARAMS_SIZE - 16);
	words[3] = MINOR;
	words[4] = 1;
	((const char **)params)[5] = type;
	((const char **)params)[6] = "v0.1";
	memset(table, 0, TABLE_SIZE);
	for (int slot = TAIL; slot < TABLE_SIZE; slot += 8)
		PUT(slot, trap);
	return table;
}
