//go:build fake

// A plugin's memory and copies. Only the async slots have an order with streams.
#include "plugin_face.h"

static sim_arena arena_of(const sim_device *d) {
	enum { SKEW = 16 };
	sim_arena a = sim_main_arena(d);
	if (d->config.misaligned) {
		a.page = SIM_MAX(a.page, 2 * SKEW);
		a.skew = SKEW;
	}
	return a;
}

// A synchronous plugin is malloc underneath, which has an address for size 0 too.
static size_t size_taken(const sim_device *d, size_t size) { return d->config.synchronous ? SIM_MAX(size, 1) : size; }

static int device_memory_allocate(plugin_card *card, uint64_t *addr, size_t size) {
	sim_call c = CALL(SIM_MALLOC, .size = size);
	int r = sim_plugin_begin(&c, addr ? card : NULL);
	if (r) return sim_end(&c, r);
	sim_device *d = c.device;
	if (d->config.overlapping && d->mappings.n && size) {
		d->config.overlapping = false;
		*addr = c.record.addr = d->mappings.at[0].lo;
		return sim_end(&c, PLUGIN_SUCCESS);
	}
	*addr = 0;
	return sim_end(&c, sim_code(&c, sim_malloc(&c, arena_of(d), size_taken(d, size), addr)));
}

// Where no allocation starts, the free itself has more to say.
static int check_size(sim_call *c, const sim_spans *space, size_t size) {
	const sim_span *span = sim_spans_find(space, c->record.addr);
	if (!span || span->lo != c->record.addr || span->hi - span->lo == size) return PLUGIN_SUCCESS;
	sim_report(c->device, SIM_MISUSE, "%s of %#" PRIx64 " with size %zu, which was allocated with size %" PRIu64, c->record.name, span->lo,
		size, span->hi - span->lo);
	return PLUGIN_ERROR;
}

static int device_memory_deallocate(plugin_card *card, uint64_t addr, size_t size) {
	sim_call c = CALL(SIM_FREE, .addr = addr, .size = size);
	int r = sim_plugin_begin(&c, card);
	if (!r && sim_foreign_address(&c)) r = PLUGIN_ERROR;
	if (!r) r = check_size(&c, &c.device->mappings, size_taken(c.device, size));
	return sim_end(&c, r ? r : sim_code(&c, sim_free(&c, addr)));
}

static sim_block *host_block(uint64_t addr) {
	const sim_span *span = sim_spans_find(&sim_pinned, addr);
	return span ? ((sim_mapping *)span->item)->block : NULL;
}

static int allocate_on_host(sim_call *c, plugin_card *card, void **p, bool unified) {
	int r = sim_plugin_begin(c, p ? card : NULL);
	if (!r) r = sim_code(c, sim_host_alloc(c, c->record.size, p));
	if (!r) host_block(c->record.addr)->unified = unified;
	return sim_end(c, r);
}

static int deallocate_on_host(sim_call *c, plugin_card *card, bool unified) {
	int r = sim_plugin_begin(c, card);
	const sim_block *b = host_block(c->record.addr);
	if (!r && b && b->unified != unified) {
		sim_report(c->device, SIM_BAD_ADDRESS, "%s of %#" PRIx64 ", which is another kind of memory", c->record.name, c->record.addr);
		r = PLUGIN_ERROR;
	}
	if (!r) r = check_size(c, &sim_pinned, c->record.size);
	return sim_end(c, r ? r : sim_code(c, sim_host_free(c, c->record.addr)));
}

static int host_memory_allocate(plugin_card *card, void **p, size_t size) {
	return allocate_on_host(&CALL(SIM_HOST_ALLOC, .size = size), card, p, false);
}

static int host_memory_deallocate(plugin_card *card, void *p, size_t size) {
	return deallocate_on_host(&CALL(SIM_HOST_FREE, .addr = (uintptr_t)p, .size = size), card, false);
}

// Unified memory is pinned memory that also passes for a device address.
static int unified_memory_allocate(plugin_card *card, void **p, size_t size) {
	return allocate_on_host(&CALL(SIM_HOST_ALLOC, .size = size), card, p, true);
}

static int unified_memory_deallocate(plugin_card *card, void *p, size_t size) {
	return deallocate_on_host(&CALL(SIM_HOST_FREE, .addr = (uintptr_t)p, .size = size), card, true);
}

static sim_place on_device(const sim_call *c, uint64_t addr) {
	sim_place place = sim_on_device(c->device, addr);
	const sim_block *b = host_block(addr);
	if (b && b->unified) place.space = NULL;
	return place;
}

static int device_memory_set(plugin_card *card, uint64_t addr, unsigned char value, size_t size) {
	sim_call c = CALL(SIM_FILL, .addr = addr, .size = size);
	int r = sim_plugin_begin(&c, card);
	if (r) return sim_end(&c, r);
	sim_stream *s = sim_stream_direct(c.device);
	r = sim_code(&c, sim_fill(&c, s, on_device(&c, addr), value, size));
	sim_stream_settle(s);
	return sim_end(&c, r);
}

static int copy(sim_call *c, bool queued, sim_place dst, sim_place src) {
	if (!queued) return sim_copy_direct(c, dst, src);
	sim_stream *s = NULL;
	int r = sim_plugin_stream(c, &s);
	return r ? r : sim_copy_on(c, s, dst, src);
}

static int upload(sim_call *c, plugin_card *card, bool queued, const void *src) {
	int r = sim_plugin_begin(c, card);
	return sim_end(c, r ? r : copy(c, queued, on_device(c, c->record.addr), sim_on_host(src)));
}

static int download(sim_call *c, plugin_card *card, bool queued, void *dst) {
	int r = sim_plugin_begin(c, card);
	return sim_end(c, r ? r : copy(c, queued, sim_on_host(dst), on_device(c, c->record.addr)));
}

static int within(sim_call *c, plugin_card *card, bool queued, uint64_t src) {
	int r = sim_plugin_begin(c, card);
	return sim_end(c, r ? r : copy(c, queued, on_device(c, c->record.addr), on_device(c, src)));
}

static int across(sim_call *c, plugin_card *to, plugin_card *from, bool queued, uint64_t src) {
	sim_place target = {.addr = c->record.addr}, source = {.addr = src};
	int r = sim_plugin_begin_peers(c, to, from, &target, &source);
	return sim_end(c, r ? r : copy(c, queued, target, source));
}

#define COPY(at, on) (&CALL(SIM_COPY, .stream = on, .addr = at, .size = size))

static int memory_copy_h2d(plugin_card *card, uint64_t dst, const void *src, size_t size) { return upload(COPY(dst, 0), card, false, src); }

static int memory_copy_d2h(plugin_card *card, void *dst, uint64_t src, size_t size) { return download(COPY(src, 0), card, false, dst); }

static int memory_copy_d2d(plugin_card *card, uint64_t dst, uint64_t src, size_t size) { return within(COPY(dst, 0), card, false, src); }

static int memory_copy_p2p(plugin_card *to, plugin_card *from, uint64_t dst, uint64_t src, size_t size) {
	return across(COPY(dst, 0), to, from, false, src);
}

static int async_memory_copy_h2d(plugin_card *card, uint64_t stream, uint64_t dst, const void *src, size_t size) {
	return upload(COPY(dst, stream), card, true, src);
}

static int async_memory_copy_d2h(plugin_card *card, uint64_t stream, void *dst, uint64_t src, size_t size) {
	return download(COPY(src, stream), card, true, dst);
}

static int async_memory_copy_d2d(plugin_card *card, uint64_t stream, uint64_t dst, uint64_t src, size_t size) {
	return within(COPY(dst, stream), card, true, src);
}

static int async_memory_copy_p2p(plugin_card *to, plugin_card *from, uint64_t stream, uint64_t dst, uint64_t src, size_t size) {
	return across(COPY(dst, stream), to, from, true, src);
}

void sim_plugin_memory_slots(plugin_table *t) {
	t->device_memory_allocate = device_memory_allocate;
	t->device_memory_deallocate = device_memory_deallocate;
	t->device_memory_set = device_memory_set;
	t->host_memory_allocate = host_memory_allocate;
	t->host_memory_deallocate = host_memory_deallocate;
	t->unified_memory_allocate = unified_memory_allocate;
	t->unified_memory_deallocate = unified_memory_deallocate;
	t->memory_copy_h2d = memory_copy_h2d;
	t->memory_copy_d2h = memory_copy_d2h;
	t->memory_copy_d2d = memory_copy_d2d;
	t->memory_copy_p2p = memory_copy_p2p;
	t->async_memory_copy_h2d = async_memory_copy_h2d;
	t->async_memory_copy_d2h = async_memory_copy_d2h;
	t->async_memory_copy_d2d = async_memory_copy_d2d;
	t->async_memory_copy_p2p = async_memory_copy_p2p;
}
