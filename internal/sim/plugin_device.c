//go:build fake

// A plugin's life, its devices and the thread's current one.
#include "plugin_face.h"

// init_device adds this to a private device's id, and slots then want that id.
// A minimal plugin has neither that slot nor initialize, and needs neither.
enum { PHYSICAL = 1 << 30, MIN_CHUNK = 512, PADDING = 32 };

static int initialised[SIM_PLUGIN_TYPES];

// Id 0, where a thread starts, is no device in a private type.
static _Thread_local struct {
	int id;
	uint64_t since;
} thread[SIM_PLUGIN_TYPES];

static sim_device *with_id(int id) {
	return sim_device_numbered(&sim_plugin_face, id > PHYSICAL ? id - PHYSICAL : id, (sim_config){0});
}

static sim_device *named(const plugin_card *card) { return card ? with_id(card->id) : NULL; }

static int id_in_use(const sim_device *d) { return d->private && d->opens ? d->ordinal + PHYSICAL : d->ordinal; }

static sim_device *current(int type) { return type && !thread[type].id ? NULL : with_id(thread[type].id); }

// The default plugin is left out: every thread has its device, and it has no null stream.
static sim_device *current_since(uint64_t *since) {
	sim_device *latest = NULL;
	for (int type = 1; type < SIM_PLUGIN_TYPES; type++) {
		sim_device *d = current(type);
		if (!d || (latest && thread[type].since < *since)) continue;
		latest = d;
		*since = thread[type].since;
	}
	return latest;
}

static int misuse(sim_device *d, const char *call, const char *why) {
	sim_report(d, SIM_MISUSE, "%s %s", call, why);
	return PLUGIN_ERROR;
}

static int check_id(const sim_call *c, sim_device *d, int id) {
	return id == id_in_use(d) ? PLUGIN_SUCCESS : misuse(d, c->record.name, "has the id that init_device replaced");
}

static int check_ready(const sim_call *c, sim_device *d, int id) {
	return d->opens || d->config.minimal ? check_id(c, d, id) : misuse(d, c->record.name, "on a device that init_device has not prepared");
}

// A real slot would act on the thread's device, whichever one it was given.
static int begin_on(sim_call *c, sim_device *d, int id) {
	if (!d) return PLUGIN_ERROR;
	const sim_device *now = current(sim_plugin_type(d));
	if (now != d) {
		sim_report(d, SIM_WRONG_DEVICE, "%s while the thread's device is %s", c->record.name, now ? now->name : "unset");
		return PLUGIN_ERROR;
	}
	if (sim_misplaced(c, SIM_STREAMS, d) || sim_misplaced(c, SIM_EVENTS, d)) return PLUGIN_ERROR;
	int r = sim_call_begin(c, d);
	return r ? r : check_ready(c, d, id);
}

int sim_plugin_begin(sim_call *c, const plugin_card *card) {
	sim_lock();
	return card ? begin_on(c, named(card), card->id) : PLUGIN_ERROR;
}

int sim_plugin_begin_peers(sim_call *c, const plugin_card *to, const plugin_card *from, sim_place *dst, sim_place *src) {
	sim_lock();
	const sim_device *source = named(from);
	if (!source || !to) return PLUGIN_ERROR;
	const plugin_card *here = source == current(sim_plugin_type(source)) ? from : to;
	int r = begin_on(c, named(here), here->id);
	const plugin_card *cards[] = {to, from};
	sim_place *places[] = {dst, src};
	for (size_t i = 0; i < SIM_COUNT(cards) && !r; i++) {
		sim_device *d = named(cards[i]);
		if (!d || sim_plugin_type(d) != sim_plugin_type(c->device)) return PLUGIN_ERROR;
		r = d->sticky ? d->sticky : check_ready(c, d, cards[i]->id);
		*places[i] = sim_on_device(d, places[i]->addr);
	}
	return r;
}

static int begin_launch(sim_call *c, sim_stream **s) {
	uint64_t since = 0;
	sim_device *d = sim_device_find(sim_handle_device(c->record.stream, SIM_STREAMS));
	if (!d) d = current_since(&since);
	int r = begin_on(c, d, id_in_use(d));
	return r ? r : sim_plugin_stream(c, s);
}

static const char *explain(int code, sim_status *meaning) {
	if (code == PLUGIN_INTERNAL_ERROR) return "the plugin failed";
	if (*meaning == SIM_NO_MEMORY) return "out of resources";
	return *meaning == SIM_INVALID ? "the plugin refused the call" : "an unknown status";
}

const sim_face sim_plugin_face = {
	.name = "fake", .driver = SIM_PLUGIN, .default_devices = 1, .alignment = MIN_CHUNK,
	.first_address = UINT64_C(1) << 62, .stride = SIM_WINDOW,
	.invalid = PLUGIN_ERROR, .not_ready = PLUGIN_FAILED, .no_pinned_memory = PLUGIN_FAILED,
	.no_memory = PLUGIN_FAILED, .failed = PLUGIN_ERROR, .lost = PLUGIN_INTERNAL_ERROR,
	.current = current_since, .begin_launch = begin_launch, .explain = explain,
};

int sim_plugin_initialize(int type) {
	sim_lock();
	initialised[type]++;
	sim_grab_signal(SIM_PLUGIN, SIGTERM);
	sim_unlock();
	return PLUGIN_SUCCESS;
}

int sim_plugin_finalize(int type) {
	sim_lock();
	int r = initialised[type] ? PLUGIN_SUCCESS : misuse(NULL, "finalize", "has no initialize to match it");
	if (!r) initialised[type]--;
	sim_unlock();
	return r;
}

// The physical id stays good after deinit_device, as a thread may be restored to it.
int sim_plugin_set_device(int type, const plugin_card *card) {
	sim_call c = {.record = {.name = "set_device", .kind = SIM_BIND}};
	sim_lock();
	int r = card ? PLUGIN_SUCCESS : PLUGIN_ERROR;
	if (!r && (!type || card->id)) {
		sim_device *d = named(card);
		r = d && sim_plugin_type(d) == type ? sim_call_begin(&c, d) : PLUGIN_ERROR;
		if (!r && card->id < PHYSICAL) r = check_id(&c, d, card->id);
	}
	if (!r) {
		thread[type].id = card->id;
		thread[type].since = sim_bind_time();
	}
	return sim_end(&c, r);
}

int sim_plugin_get_device(int type, plugin_card *card) {
	if (!card) return PLUGIN_ERROR;
	card->id = thread[type].id;
	return PLUGIN_SUCCESS;
}

int sim_plugin_list(int type, size_t *count, size_t *ids) {
	if (!count && !ids) return PLUGIN_ERROR;
	size_t n = 0;
	sim_lock();
	with_id(0); // the default device is made on demand
	for (uint64_t slot = 0; slot < SIM_SLOTS; slot++) {
		const sim_device *d = sim_device_in_slot(slot);
		if (!d || d->face != &sim_plugin_face || sim_plugin_type(d) != type) continue;
		if (ids) ids[n] = (size_t)d->ordinal;
		n++;
	}
	sim_unlock();
	if (count) *count = n;
	return PLUGIN_SUCCESS;
}

// For the slots that need no current device.
static int begin_named(sim_call *c, const plugin_card *card) {
	sim_lock();
	sim_device *d = named(card);
	return d ? sim_call_begin(c, d) : PLUGIN_ERROR;
}

static int init_device(plugin_card *card) {
	sim_call c = CALL(SIM_OPEN);
	int r = begin_named(&c, card);
	sim_device *d = c.device;
	if (!r && !initialised[sim_plugin_type(d)]) r = misuse(d, __func__, "before initialize");
	if (!r && d->opens) r = misuse(d, __func__, "on a device that is prepared already");
	if (!r && card->id != d->ordinal) r = misuse(d, __func__, "has a physical id, not one from get_device_list");
	if (!r) {
		d->opens = 1;
		card->id = id_in_use(d);
	}
	return sim_end(&c, r);
}

static int deinit_device(plugin_card *card) {
	sim_call c = CALL(SIM_CLOSE);
	int r = begin_named(&c, card);
	if (!r) r = check_ready(&c, c.device, card->id);
	if (!r) {
		sim_device *d = c.device;
		d->opens = 0;
		sim_device_report_leaks(d, false, "when the device was closed");
		sim_device_reset(d);
		d->ledger.streams = d->ledger.events = 0; // null handles are only counted
	}
	return sim_end(&c, r);
}

static int device_memory_stats(plugin_card *card, size_t *total, size_t *available) {
	sim_call c = CALL(SIM_MEM_INFO);
	int r = sim_plugin_begin(&c, card);
	if (!r && !(total && available)) r = PLUGIN_ERROR;
	if (!r) {
		*total = (size_t)c.device->config.memory;
		*available = (size_t)sim_memory_available(c.device);
	}
	return sim_end(&c, r);
}

#define SIZE_SLOT(slot, value) \
	static int slot(plugin_card *card, size_t *size) { \
		sim_call c = CALL(SIM_DESCRIBE); \
		int r = begin_named(&c, size ? card : NULL); \
		const sim_config *config = r ? NULL : &c.device->config; \
		if (config) *size = (size_t)(value); \
		return sim_end(&c, r); \
	}
SIZE_SLOT(device_min_chunk_size, config->alignment)
SIZE_SLOT(device_extra_padding_size, config->padding ? config->padding : PADDING)
SIZE_SLOT(device_max_chunk_size, config->memory)
SIZE_SLOT(device_max_alloc_size, config->memory)
SIZE_SLOT(device_init_alloc_size, config->memory / 2)
SIZE_SLOT(device_realloc_size, config->memory / 4)

void sim_plugin_device_slots(plugin_table *t) {
	t->init_device = init_device;
	t->deinit_device = deinit_device;
	t->device_memory_stats = device_memory_stats;
	t->device_min_chunk_size = device_min_chunk_size;
	t->device_max_chunk_size = device_max_chunk_size;
	t->device_max_alloc_size = device_max_alloc_size;
	t->device_extra_padding_size = device_extra_padding_size;
	t->device_init_alloc_size = device_init_alloc_size;
	t->device_realloc_size = device_realloc_size;
}
