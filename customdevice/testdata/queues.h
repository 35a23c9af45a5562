// Streams and events that are really asynchronous: each stream is a thread that
// runs its queue in order, and is slow enough for a missing wait to show.
#include <unistd.h>

typedef struct event {
	uint64_t recorded, reached; // counts of its recordings
	int seen_done;              // for the plugin's own use
	struct event *next;         // among the destroyed
} event;

typedef struct work {
	enum { COPY, REACH, AWAIT } kind;
	void *dst;
	const void *src;
	size_t size;
	event *event;
	uint64_t count;
	struct work *next;
} work;

typedef struct {
	pthread_t thread;
	work *first, **last;
	uint64_t queued, finished;
	int closing;
} stream;

static pthread_mutex_t queues = PTHREAD_MUTEX_INITIALIZER; // guards all of the above
static pthread_cond_t progress = PTHREAD_COND_INITIALIZER;
static event *destroyed_events;

static void lock(void) { pthread_mutex_lock(&queues); }
static void await_progress(void) { pthread_cond_wait(&progress, &queues); }
static void unlock(void) { pthread_mutex_unlock(&queues); }

static void *serve(void *arg) {
	stream *s = arg;
	lock();
	while (s->first != NULL || !s->closing) {
		work *w = s->first;
		if (w == NULL || (w->kind == AWAIT && w->event->reached < w->count)) {
			await_progress();
			continue;
		}
		if (w->kind == COPY) {
			unlock();
			usleep(200);
			memcpy(w->dst, w->src, w->size);
			lock();
		} else if (w->kind == REACH && w->event->reached < w->count) {
			w->event->reached = w->count;
		}
		if ((s->first = w->next) == NULL)
			s->last = &s->first;
		free(w);
		s->finished++;
		pthread_cond_broadcast(&progress);
	}
	unlock();
	return NULL;
}

static stream *stream_new(void) {
	stream *s = calloc(1, sizeof *s);
	s->last = &s->first;
	if (pthread_create(&s->thread, NULL, serve, s) != 0)
		abort();
	return s;
}

static void stream_delete(stream *s) {
	lock();
	s->closing = 1;
	pthread_cond_broadcast(&progress);
	unlock();
	pthread_join(s->thread, NULL);
	free(s);
}

static void stream_push(stream *s, work w) {
	work *queued = malloc(sizeof w);
	lock();
	if (w.kind != COPY)
		w.count = w.event->recorded += w.kind == REACH;
	*queued = w;
	*s->last = queued;
	s->last = &queued->next;
	s->queued++;
	pthread_cond_broadcast(&progress);
	unlock();
}

static void stream_copy(stream *s, void *dst, const void *src, size_t size) {
	stream_push(s, (work){.kind = COPY, .dst = dst, .src = src, .size = size});
}

static void stream_sync(stream *s) {
	lock();
	for (uint64_t queued = s->queued; s->finished < queued;)
		await_progress();
	unlock();
}

// Events are recycled as they are and never freed, since a stream may still name one.
static event *event_new(void) {
	lock();
	event *e = destroyed_events;
	if (e != NULL)
		destroyed_events = e->next;
	unlock();
	return e != NULL ? e : calloc(1, sizeof *e);
}

static void event_delete(event *e) {
	lock();
	e->next = destroyed_events;
	destroyed_events = e;
	unlock();
}

static void event_sync(event *e) {
	lock();
	for (uint64_t recorded = e->recorded; e->reached < recorded;)
		await_progress();
	unlock();
}
