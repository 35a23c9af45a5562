// A plugin with two cards and real queues, which has the vendors' habits that
// HABITS names. A habit that strikes does its harm: the process exits, crashes,
// spins or gets wrong bytes.
#include "harness.h"
#include "queues.h"

enum {
	GET_EXITS = 1 << 0,        // get_device exits on a thread with no device
	GET_SELECTS = 1 << 1,      // there it selects card 0
	STAGED_UPLOADS = 1 << 2,   // an upload spins on another one's unfinished staging entry
	STALE_EVENTS = 1 << 3,     // an event once seen done stays so, unless FLAG is 0 at load time
	UNLOCKED_TABLES = 1 << 4,  // of streams and events, which a stream wait writes and a recording reads
	UNLOCKED_SETS = 1 << 5,    // the same, but only making and destroying touch them
	UNLOCKED_LIST = 1 << 6,    // of streams, which allocations, copies and waits read
	DEVICE_PINNED = 1 << 7,    // host allocations are device memory
	HOST_PEER_COPY = 1 << 8,   // a peer copy is the host's memcpy
	IDLE_EVENTS = 1 << 9,      // the event slots do nothing
	EIGHTH_FREE = 1 << 10,     // the free figure is an eighth of the truth
	ONE_CARD = 1 << 11,        // selecting a card releases the other
	SHARED_STAGING = 1 << 12,  // all uploads and downloads pass through one buffer
	ERROR_WHEN_FULL = 1 << 13, // and there are no statistics
	PEER_STUB = 1 << 14,       // the peer slots always answer ERROR
	RECORD_WAITS = 1 << 15,    // record_event waits for the stream
	NO_QUERY = 1 << 16,

	NPU = GET_EXITS | STAGED_UPLOADS | UNLOCKED_TABLES,
	MLU = STAGED_UPLOADS | STALE_EVENTS,
	METAX = ERROR_WHEN_FULL | PEER_STUB | NO_QUERY,
	INTEL_GPU = UNLOCKED_LIST | DEVICE_PINNED | HOST_PEER_COPY | IDLE_EVENTS | EIGHTH_FREE | NO_QUERY,
	INTEL_HPU = ONE_CARD | SHARED_STAGING | UNLOCKED_SETS | NO_QUERY,
};
#define HAS(habit) (((HABITS) & (habit)) != 0)

#ifndef FLAG
#define FLAG "FLAGS_mlu_reuse_event"
#endif
#ifndef CAPACITY
#define CAPACITY (60 << 20)
#endif

enum { CARDS = 2 };

typedef struct staging {
	void *bytes;
	event *uploaded; // NULL until the upload is queued
	struct staging *next;
} staging;

static struct card {
	int initialised, allocating;
	size_t used;
	pthread_mutex_t staging_mutex;
	staging *staged;
} cards[CARDS] = {{.staging_mutex = PTHREAD_MUTEX_INITIALIZER}, {.staging_mutex = PTHREAD_MUTEX_INITIALIZER}};

static __thread int current = -1;
int reuse_events;

__attribute__((constructor)) static void read_flag(void) {
	const char *value = getenv(FLAG);
	reuse_events = HAS(STALE_EVENTS) && (value == NULL || strcmp(value, "0") != 0);
}

static void die(const char *why) {
	fprintf(stderr, "%s\n", why);
	_exit(255);
}

#define ATOMIC_ADD(variable, n) __atomic_add_fetch(&(variable), n, __ATOMIC_SEQ_CST)

// The host cannot touch a device address. This goes to one from the host's, and back.
static void *flip(const void *p) { return (void *)((uintptr_t)p ^ (uintptr_t)1 << 55); }

// Who is in the unlocked table: each reader counts 1, and each writer WRITER.
enum { READER = 1, WRITER = 1 << 16 };
static int table_users;

static int enter_table(int applies, int as) {
	if (!applies)
		return 0;
	int users = ATOMIC_ADD(table_users, as);
	if (users >= WRITER && users != WRITER)
		die("a lookup missed in a table that was being changed");
	usleep(20);
	return as;
}

static void leave_table(int *as) { ATOMIC_ADD(table_users, -*as); }

// Uses the table until the slot returns.
#define USE_TABLE(applies, as) __attribute__((cleanup(leave_table))) int table_use = enter_table(applies, as)

// Allocations and blocking copies use the list's first stream, and add one if there is none.
static int streams, has_default_stream;
static int first_stream_use(void) {
	if (ATOMIC_ADD(streams, 0) > 0)
		return READER;
	return __atomic_exchange_n(&has_default_stream, 1, __ATOMIC_SEQ_CST) ? READER : WRITER;
}

#define ON(slot, device) \
	EXPECT(cards[*(device)].initialised && *(device) == current); \
	ENTER(slot)

static int select_card(int id) {
	static int held = -1;
	int earlier = __atomic_exchange_n(&held, id, __ATOMIC_SEQ_CST);
	if (HAS(ONE_CARD) && earlier >= 0 && earlier != id)
		die("the card that the process held was released");
	if (!cards[id].initialised)
		die("a card that nobody opened was selected");
	SET(last_set, current = id);
	return SUCCESS;
}

stream *foreign_stream; // for the tests: one that sluice did not make

static int initialize(void) { foreign_stream = stream_new(); return SUCCESS; }
static int init_device(int *d) { cards[*d].initialised = 1; return select_card(*d); }
static int set_device(int *d) { return select_card(*d); }
static int count(size_t *n) { *n = CARDS; return SUCCESS; }
static int list(size_t *ids) { ids[0] = 0, ids[1] = 1; return SUCCESS; }
static int min_chunk(int *d, size_t *n) { ON(MIN_CHUNK, d); *n = 512; return SUCCESS; }

static int get_device(int *d) {
	if (current < 0 && HAS(GET_EXITS))
		die("get_device on a thread with no device");
	if (current < 0 && HAS(GET_SELECTS))
		select_card(0);
	*d = current < 0 ? 0 : current;
	return SUCCESS;
}

static int stats(int *d, size_t *total, size_t *available) {
	ON(STATS, d);
	*total = CAPACITY;
	*available = (CAPACITY - ATOMIC_ADD(cards[*d].used, 0)) / (HAS(EIGHTH_FREE) ? 8 : 1);
	return SUCCESS;
}

static size_t count_memory(struct card *card, size_t change) {
	if (HAS(UNLOCKED_LIST)) {
		if (ATOMIC_ADD(card->allocating, 1) > 1)
			die("the count of memory lost an update");
		usleep(20);
		ATOMIC_ADD(card->allocating, -1);
	}
	return ATOMIC_ADD(card->used, change);
}

static int allocate(int *d, void **p, size_t n) {
	USE_TABLE(HAS(UNLOCKED_LIST), first_stream_use());
	ON(ALLOCATE, d);
	if (count_memory(&cards[*d], n) > CAPACITY) {
		count_memory(&cards[*d], -n);
		return HAS(ERROR_WHEN_FULL) ? ERROR : FAILED;
	}
	*p = flip(malloc(n));
	ADD(live, 1);
	return SUCCESS;
}

static int deallocate(int *d, void *p, size_t n) {
	USE_TABLE(HAS(UNLOCKED_LIST), first_stream_use());
	ON(DEALLOCATE, d);
	free(flip(p));
	count_memory(&cards[*d], -n);
	ADD(live, -1);
	return SUCCESS;
}

static int host_allocate(int *d, void **p, size_t n) { ON(HOST_ALLOCATE, d); *p = malloc(n); ADD(live, 1); return SUCCESS; }
static int host_deallocate(int *d, void *p, size_t n) { ON(HOST_DEALLOCATE, d); (void)n; free(p); ADD(live, -1); return SUCCESS; }

static int create_stream(int *d, stream **s) {
	USE_TABLE(HAS(UNLOCKED_TABLES | UNLOCKED_SETS | UNLOCKED_LIST), WRITER);
	ON(CREATE_STREAM, d);
	*s = stream_new();
	ATOMIC_ADD(streams, 1);
	ADD(live, 1);
	return SUCCESS;
}

static int destroy_stream(int *d, stream *s) {
	USE_TABLE(HAS(UNLOCKED_TABLES | UNLOCKED_SETS | UNLOCKED_LIST), WRITER);
	ON(DESTROY_STREAM, d);
	stream_delete(s);
	ATOMIC_ADD(streams, -1);
	ADD(live, -1);
	return SUCCESS;
}

static int sync_stream(int *d, stream *s) {
	USE_TABLE(HAS(UNLOCKED_LIST), READER);
	ON(SYNC_STREAM, d);
	stream_sync(s);
	return SUCCESS;
}

static int create_event(int *d, event **e) {
	USE_TABLE(HAS(UNLOCKED_TABLES | UNLOCKED_SETS), WRITER);
	ON(CREATE_EVENT, d);
	*e = event_new();
	ADD(live, 1);
	return SUCCESS;
}

static int destroy_event(int *d, event *e) {
	USE_TABLE(HAS(UNLOCKED_TABLES | UNLOCKED_SETS), WRITER);
	ON(DESTROY_EVENT, d);
	event_delete(e);
	ADD(live, -1);
	return SUCCESS;
}

static int record_event(int *d, stream *s, event *e) {
	USE_TABLE(HAS(UNLOCKED_TABLES), READER);
	ON(RECORD_EVENT, d);
	stream_push(s, (work){.kind = REACH, .event = e});
	if (HAS(RECORD_WAITS))
		stream_sync(s);
	return SUCCESS;
}

static int is_done(event *e) {
	lock();
	int done = e->seen_done = e->reached == e->recorded || (reuse_events && e->seen_done);
	unlock();
	return done;
}

static int query_event(int *d, event *e) {
	USE_TABLE(HAS(UNLOCKED_TABLES), READER);
	ON(QUERY_EVENT, d);
	return is_done(e) ? SUCCESS : FAILED;
}

static int sync_event(int *d, event *e) { ON(SYNC_EVENT, d); event_sync(e); return SUCCESS; }

static int stream_wait_event(int *d, stream *s, event *e) {
	USE_TABLE(HAS(UNLOCKED_TABLES), WRITER);
	ON(STREAM_WAIT_EVENT, d);
	stream_push(s, (work){.kind = AWAIT, .event = e});
	return SUCCESS;
}

static int nothing(void) { return SUCCESS; }
static int refuse(void) { ADD(calls[P2P / 8], 1); return ERROR; }

static char shared_staging[HAS(SHARED_STAGING) ? CAPACITY : 1];

static int blocking_copy(int *d, int slot, void *dst, const void *src, size_t n) {
	USE_TABLE(HAS(UNLOCKED_LIST), first_stream_use());
	ON(slot, d);
	if (HAS(SHARED_STAGING) && slot != D2D) {
		src = memcpy(shared_staging, src, n);
		usleep(20);
	}
	memcpy(dst, src, n);
	return SUCCESS;
}

static int upload(int *d, void *dst, const void *src, size_t n) { return blocking_copy(d, H2D, flip(dst), src, n); }
static int download(int *d, void *dst, const void *src, size_t n) { return blocking_copy(d, D2H, dst, flip(src), n); }
static int copy(int *d, void *dst, const void *src, size_t n) { return blocking_copy(d, D2D, flip(dst), flip(src), n); }

static int queue_copy(int *d, int slot, stream *s, void *dst, const void *src, size_t n) {
	USE_TABLE(HAS(UNLOCKED_LIST) || (HAS(UNLOCKED_TABLES) && slot == ASYNC_H2D), READER);
	ON(slot, d);
	stream_copy(s, dst, src, n);
	return SUCCESS;
}

// Frees the staging of finished uploads, and adds an entry that is not complete yet.
static staging *stage(struct card *card, size_t n) {
	pthread_mutex_lock(&card->staging_mutex);
	for (staging **link = &card->staged; *link != NULL;) {
		staging *entry = *link;
		if (entry->uploaded == NULL) {
			fputs("spinning for ever\n", stderr);
			for (;;)
				sched_yield();
		} else if (is_done(entry->uploaded)) {
			*link = entry->next;
			event_delete(entry->uploaded);
			free(entry->bytes);
			free(entry);
		} else {
			link = &entry->next;
		}
	}
	staging *entry = malloc(sizeof *entry);
	*entry = (staging){malloc(n), NULL, card->staged};
	card->staged = entry;
	pthread_mutex_unlock(&card->staging_mutex);
	return entry;
}

static int async_upload(int *d, stream *s, void *dst, const void *src, size_t n) {
	if (HAS(SHARED_STAGING))
		src = memcpy(shared_staging, src, n);
	if (!HAS(STAGED_UPLOADS))
		return queue_copy(d, ASYNC_H2D, s, flip(dst), src, n);
	staging *entry = stage(&cards[*d], n);
	usleep(20);
	int status = queue_copy(d, ASYNC_H2D, s, flip(dst), memcpy(entry->bytes, src, n), n);
	event *uploaded = event_new();
	stream_push(s, (work){.kind = REACH, .event = uploaded});
	pthread_mutex_lock(&cards[*d].staging_mutex);
	entry->uploaded = uploaded;
	pthread_mutex_unlock(&cards[*d].staging_mutex);
	return status;
}

static int async_download(int *d, stream *s, void *dst, const void *src, size_t n) { return queue_copy(d, ASYNC_D2H, s, dst, flip(src), n); }
static int async_copy(int *d, stream *s, void *dst, const void *src, size_t n) { return queue_copy(d, ASYNC_D2D, s, flip(dst), flip(src), n); }

static int host_peer_copy(int *to, int *from, void *dst, const void *src, size_t n) {
	(void)to, (void)from;
	memcpy(dst, src, n);
	return SUCCESS;
}

static int async_host_peer_copy(int *to, int *from, stream *s, void *dst, const void *src, size_t n) {
	(void)s;
	return host_peer_copy(to, from, dst, src, n);
}

void InitPlugin(void *params) {
	slot_fn *table = begin(params, TYPE);
	if (table == NULL)
		return;
	PUT(INITIALIZE, initialize), PUT(INIT_DEVICE, init_device), PUT(SET_DEVICE, set_device), PUT(GET_DEVICE, get_device);
	PUT(DEVICE_COUNT, count), PUT(DEVICE_LIST, list), PUT(MIN_CHUNK, min_chunk);
	PUT(CREATE_STREAM, create_stream), PUT(DESTROY_STREAM, destroy_stream), PUT(SYNC_STREAM, sync_stream);
	PUT(CREATE_EVENT, create_event), PUT(DESTROY_EVENT, destroy_event), PUT(RECORD_EVENT, record_event);
	PUT(SYNC_EVENT, sync_event), PUT(STREAM_WAIT_EVENT, stream_wait_event);
	PUT(ALLOCATE, allocate), PUT(DEALLOCATE, deallocate), PUT(HOST_ALLOCATE, host_allocate), PUT(HOST_DEALLOCATE, host_deallocate);
	PUT(H2D, upload), PUT(D2H, download), PUT(D2D, copy);
	PUT(ASYNC_H2D, async_upload), PUT(ASYNC_D2H, async_download), PUT(ASYNC_D2D, async_copy);
	if (!HAS(NO_QUERY))
		PUT(QUERY_EVENT, query_event);
	if (!HAS(ERROR_WHEN_FULL))
		PUT(STATS, stats);
	if (HAS(DEVICE_PINNED))
		PUT(HOST_ALLOCATE, allocate), PUT(HOST_DEALLOCATE, deallocate);
	if (HAS(HOST_PEER_COPY))
		PUT(P2P, host_peer_copy), PUT(ASYNC_P2P, async_host_peer_copy);
	if (HAS(PEER_STUB))
		PUT(P2P, refuse), PUT(ASYNC_P2P, refuse);
	if (HAS(IDLE_EVENTS)) {
		PUT(CREATE_EVENT, nothing), PUT(DESTROY_EVENT, nothing), PUT(RECORD_EVENT, nothing);
		PUT(SYNC_EVENT, nothing), PUT(STREAM_WAIT_EVENT, nothing);
	}
#ifdef DROP
	PUT(DROP, NULL);
#endif
}
