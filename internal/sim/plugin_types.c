//go:build fake

// The compiled-in plugins: their names, entry points and tables.
#include "plugin_face.h"

// A private type is 1 + 2 * its slots + whether it is synchronous.
enum { NO_QUERY = 1, NO_ASYNC = 2, NO_WAIT = 4, MINIMAL = 8 };

#define TYPES(X) \
	X(0, "fake") \
	X(1, "fake_full") X(2, "fake_full_sync") \
	X(3, "fake_noquery") X(4, "fake_noquery_sync") \
	X(5, "fake_noasync") X(6, "fake_noasync_sync") \
	X(7, "fake_noquery_noasync") X(8, "fake_noquery_noasync_sync") \
	X(9, "fake_nowait") X(10, "fake_nowait_sync") \
	X(11, "fake_noquery_nowait") X(12, "fake_noquery_nowait_sync") \
	X(13, "fake_noasync_nowait") X(14, "fake_noasync_nowait_sync") \
	X(15, "fake_noquery_noasync_nowait") X(16, "fake_noquery_noasync_nowait_sync") \
	X(17, "fake_minimal") X(18, "fake_minimal_sync")

static int private_type(const sim_config *c) {
	int slots = c->minimal ? MINIMAL : c->no_event_query * NO_QUERY + c->no_async_copy * NO_ASYNC + c->no_stream_wait * NO_WAIT;
	return 1 + 2 * slots + c->synchronous;
}

int sim_plugin_type(const sim_device *d) { return d->private ? private_type(&d->config) : 0; }

static void leave_out(plugin_table *t, int slots) {
	if (slots & NO_QUERY) t->query_event = NULL;
	if (slots & NO_WAIT) t->stream_wait_event = NULL;
	if (slots & NO_ASYNC) {
		t->async_memory_copy_h2d = NULL;
		t->async_memory_copy_d2h = NULL;
		t->async_memory_copy_d2d = NULL;
		t->async_memory_copy_p2p = NULL;
	}
	if (!(slots & MINIMAL)) return;
#define KEEP(slot) .slot = all.slot
	const plugin_table all = *t;
	*t = (plugin_table){
		KEEP(set_device), KEEP(get_device), KEEP(get_device_count), KEEP(get_device_list),
		KEEP(create_event), KEEP(record_event), KEEP(destroy_event), KEEP(synchronize_event),
		KEEP(device_memory_allocate), KEEP(device_memory_deallocate),
		KEEP(memory_copy_h2d), KEEP(memory_copy_d2h), KEEP(memory_copy_d2d),
	};
}

// Like the real plugins, it settles for one matching size, and then writes a
// whole table of its own size, over the size field and past a smaller table.
static void init_plugin(plugin_params *params, int type, const char *name, plugin_table own) {
	if (params->size != sizeof *params && params->table->size != sizeof own) return;
	sim_plugin_device_slots(&own);
	sim_plugin_memory_slots(&own);
	sim_plugin_stream_slots(&own);
	leave_out(&own, type ? (type - 1) / 2 : 0);
	*params->table = own;
	params->major = 0;
	params->minor = params->patch = 1;
	params->device_type = name;
	params->sub_device_type = "Sluice simulated plugin";
}

// No argument tells these slots which plugin they are in, so each type has its own.
#define DEFINE(n, name) \
	static int initialize_##n(void) { return sim_plugin_initialize(n); } \
	static int finalize_##n(void) { return sim_plugin_finalize(n); } \
	static int set_##n(plugin_card *card) { return sim_plugin_set_device(n, card); } \
	static int get_##n(plugin_card *card) { return sim_plugin_get_device(n, card); } \
	static int count_##n(size_t *count) { return sim_plugin_list(n, count, NULL); } \
	static int list_##n(size_t *ids) { return sim_plugin_list(n, NULL, ids); } \
	static void init_##n(plugin_params *params) { \
		init_plugin(params, n, name, (plugin_table){ \
			.initialize = initialize_##n, .finalize = finalize_##n, .set_device = set_##n, .get_device = get_##n, \
			.get_device_count = count_##n, .get_device_list = list_##n, \
		}); \
	}
TYPES(DEFINE)

#define LIST(n, name) [n] = {name, (void (*)(void))init_##n},
static const sim_symbol types[] = {TYPES(LIST){0}};
_Static_assert(SIM_COUNT(types) == SIM_PLUGIN_TYPES + 1, "the number of types");

void *sim_plugin_lookup(const char *type) { return sim_lookup(&(const sim_symbol *){types}, 1, type); }

uint32_t sim_ctl_new_plugin(sim_config config) { return sim_device_claim(&sim_plugin_face, types[private_type(&config)].name, config); }
