//go:build fake

// A plugin's streams and events. A synchronous plugin has none to keep: it only
// counts its null handles, and its slots find no object and have nothing to do.
#include "plugin_face.h"

static int check_null(sim_call *c, const char *what, uint64_t handle, int64_t live) {
	if (!handle && live) return PLUGIN_SUCCESS;
	sim_report_dead(c, what, handle);
	return PLUGIN_ERROR;
}

static int find_stream(sim_call *c, sim_stream **s) {
	const sim_device *d = c->device;
	if (d->config.synchronous) return check_null(c, "stream", c->record.stream, d->ledger.streams + d->config.minimal);
	return sim_find_stream(c, d->config.minimal, s);
}

static int find_event(sim_call *c, sim_event **e) {
	const sim_device *d = c->device;
	return d->config.synchronous ? check_null(c, "event", c->record.event, d->ledger.events) : sim_find_event(c, e);
}

int sim_plugin_stream(sim_call *c, sim_stream **s) {
	int r = find_stream(c, s);
	if (!r && !*s) *s = sim_stream_direct(c->device);
	return r;
}

// Finds whichever of the two is asked for.
static int begin(sim_call *c, plugin_card *card, sim_stream **s, sim_event **e) {
	int r = sim_plugin_begin(c, card);
	if (!r && s) r = find_stream(c, s);
	if (!r && e) r = find_event(c, e);
	return r;
}

static int create_stream(plugin_card *card, uint64_t *stream) {
	sim_call c = CALL(SIM_STREAM_CREATE);
	int r = sim_plugin_begin(&c, stream ? card : NULL);
	if (!r && c.device->config.synchronous) c.device->ledger.streams++;
	else if (!r) *stream = c.record.stream = sim_stream_new(c.device, false)->handle;
	return sim_end(&c, r);
}

static int destroy_stream(plugin_card *card, uint64_t stream) {
	sim_call c = CALL(SIM_STREAM_DESTROY, .stream = stream);
	sim_stream *s = NULL;
	int r = begin(&c, card, &s, NULL);
	if (s) sim_destroy_idle_stream(&c, s);
	else if (!r) c.device->ledger.streams--;
	return sim_end(&c, r);
}

static int ask_stream(sim_call *c, plugin_card *card, sim_status (*ask)(sim_stream *)) {
	sim_stream *s = NULL;
	int r = begin(c, card, &s, NULL);
	return sim_end(c, s ? sim_code(c, ask(s)) : r);
}

static int query_stream(plugin_card *card, uint64_t stream) {
	return ask_stream(&CALL(SIM_STREAM_QUERY, .stream = stream), card, sim_stream_query);
}

static int synchronize_stream(plugin_card *card, uint64_t stream) {
	return ask_stream(&CALL(SIM_STREAM_WAIT, .stream = stream), card, sim_stream_wait);
}

static int synchronize_device(plugin_card *card) {
	sim_call c = CALL(SIM_DEVICE_WAIT);
	int r = sim_plugin_begin(&c, card);
	return sim_end(&c, r ? r : sim_code(&c, sim_device_wait(c.device)));
}

typedef struct {
	plugin_callback function;
	plugin_card card;
	uint64_t stream;
	void *user;
} callback;

static void call_back(void *argument) {
	callback *k = argument;
	k->function(&k->card, k->stream, k->user, &(int){PLUGIN_SUCCESS});
}

static int stream_add_callback(plugin_card *card, uint64_t stream, plugin_callback function, void *user) {
	sim_call c = CALL(SIM_LAUNCH, .stream = stream);
	sim_stream *s = NULL;
	int r = sim_plugin_begin(&c, function ? card : NULL);
	if (!r) r = sim_plugin_stream(&c, &s);
	if (r) return sim_end(&c, r);
	callback *k = sim_new(sizeof *k);
	*k = (callback){function, *card, stream, user};
	sim_work *w = sim_work_new(SIM_DO_KERNEL, 0);
	w->callback = call_back;
	w->argument = k;
	sim_stream_submit(s, w);
	sim_relieve(s);
	sim_stream_settle(s);
	return sim_end(&c, r);
}

static int create_event(plugin_card *card, uint64_t *event) {
	sim_call c = CALL(SIM_EVENT_CREATE);
	int r = sim_plugin_begin(&c, event ? card : NULL);
	if (!r && c.device->config.synchronous) sim_event_count(c.device);
	else if (!r) *event = c.record.event = sim_event_new(c.device)->handle;
	return sim_end(&c, r);
}

static int destroy_event(plugin_card *card, uint64_t event) {
	sim_call c = CALL(SIM_EVENT_DESTROY, .event = event);
	sim_event *e = NULL;
	int r = begin(&c, card, NULL, &e);
	if (e && e->point.stream && e->point.stream->seen < e->point.seq)
		sim_report(c.device, SIM_MISUSE, "%s of %#" PRIx64 " before the host knows that %s has reached it", __func__, event, e->point.stream->name);
	if (e) sim_event_destroy(c.device, e);
	else if (!r) c.device->ledger.events--;
	return sim_end(&c, r);
}

static int record_event(plugin_card *card, uint64_t stream, uint64_t event) {
	sim_call c = CALL(SIM_EVENT_RECORD, .stream = stream, .event = event);
	sim_stream *s = NULL;
	sim_event *e = NULL;
	int r = begin(&c, card, &s, &e);
	if (e) sim_event_record(e, s);
	return sim_end(&c, r);
}

static int stream_wait_event(plugin_card *card, uint64_t stream, uint64_t event) {
	sim_call c = CALL(SIM_STREAM_WAIT_EVENT, .stream = stream, .event = event);
	sim_stream *s = NULL;
	sim_event *e = NULL;
	int r = begin(&c, card, &s, &e);
	if (e) sim_stream_wait_event(s, e);
	return sim_end(&c, r);
}

static int ask_event(sim_call *c, plugin_card *card, sim_status (*ask)(sim_device *, const sim_event *)) {
	sim_event *e = NULL;
	int r = begin(c, card, NULL, &e);
	return sim_end(c, e ? sim_code(c, ask(c->device, e)) : r);
}

static int query_event(plugin_card *card, uint64_t event) { return ask_event(&CALL(SIM_EVENT_QUERY, .event = event), card, sim_event_query); }

static int synchronize_event(plugin_card *card, uint64_t event) {
	return ask_event(&CALL(SIM_EVENT_WAIT, .event = event), card, sim_event_wait);
}

void sim_plugin_stream_slots(plugin_table *t) {
	t->create_stream = create_stream;
	t->destroy_stream = destroy_stream;
	t->query_stream = query_stream;
	t->stream_add_callback = stream_add_callback;
	t->create_event = create_event;
	t->record_event = record_event;
	t->destroy_event = destroy_event;
	t->query_event = query_event;
	t->synchronize_device = synchronize_device;
	t->synchronize_stream = synchronize_stream;
	t->synchronize_event = synchronize_event;
	t->stream_wait_event = stream_wait_event;
}
