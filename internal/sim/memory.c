//go:build fake

// Addresses, mappings, and plain and pinned allocation.
#include "core.h"

// Pinned memory is backed lazily too, so nothing else would refuse a request
// that no real host could meet.
#define MAX_PINNED (INT64_C(256) << 30)

sim_spans sim_pinned;

int64_t sim_memory_available(const sim_device *d) {
	int64_t handles = (d->ledger.streams + d->ledger.events) * d->config.handle_bytes;
	return SIM_MAX(0, d->config.memory - d->ledger.bytes - d->occupied - handles);
}

static void account(const sim_block *b, int64_t change) {
	sim_ledger *l = &b->device->ledger;
	*(b->kind == SIM_PINNED ? &l->pinned_bytes : b->l3 ? &l->l3_bytes : &l->bytes) += change;
	l->peak_bytes = SIM_MAX(l->peak_bytes, l->bytes);
	l->peak_l3_bytes = SIM_MAX(l->peak_l3_bytes, l->l3_bytes);
}

static sim_block *take(sim_device *d, sim_block_kind kind, bool l3, uint64_t size) {
	if (kind != SIM_PINNED) sim_grab_signal(d->face->driver, SIGINT);
	sim_block *b = sim_block_new(kind, d, size);
	b->owners = 1;
	b->l3 = l3;
	account(b, (int64_t)size);
	return b;
}

sim_block *sim_memory_take(sim_device *d, sim_block_kind kind, uint64_t size) {
	int64_t room = kind == SIM_PINNED ? SIM_MAX(0, MAX_PINNED - d->ledger.pinned_bytes) : sim_memory_available(d);
	return size > (uint64_t)room ? NULL : take(d, kind, false, size);
}

void sim_memory_disown(sim_block *b) {
	if (!--b->owners) account(b, -(int64_t)b->size);
	sim_block_unref(b);
}

sim_arena sim_main_arena(const sim_device *d) {
	uint64_t lo = sim_first_address(d);
	return (sim_arena){.lo = lo, .hi = lo + SIM_WINDOW, .page = (uint64_t)d->config.alignment};
}

static uint64_t first_start(sim_arena a, uint64_t from, uint64_t size, uint64_t alignment) {
	uint64_t at = sim_round_up(from, alignment);
	return a.border && at % a.border + size > a.border ? sim_round_up(at, a.border) : at;
}

// The lowest address that fits, so that a freed one comes straight back.
static bool fit(sim_device *d, sim_arena a, uint64_t size, uint64_t alignment, uint64_t *addr) {
	if (size > SIM_WINDOW || alignment > SIM_WINDOW) return false;
	size = sim_round_up(size + a.skew, a.page);
	if (a.border && size > a.border) return false;
	uint64_t from = a.l3 ? a.lo : d->packed, at = first_start(a, from, size, alignment);
	for (size_t i = sim_spans_seek(&d->regions, from); i < d->regions.n && at < a.hi; i++) {
		sim_span r = d->regions.at[i];
		if (at + size <= r.lo) break;
		if (r.lo == d->packed) d->packed = r.hi;
		at = first_start(a, SIM_MAX(at, r.hi), size, alignment);
	}
	if (at + size > a.hi) return false;
	sim_spans_add(&d->regions, (sim_span){.lo = at, .hi = at + size});
	*addr = at + a.skew;
	return true;
}

bool sim_region_add(sim_device *d, uint64_t size, uint64_t alignment, uint64_t *addr) {
	return fit(d, sim_main_arena(d), size, alignment, addr);
}

void sim_region_remove(sim_device *d, uint64_t addr) {
	size_t i = sim_spans_seek(&d->regions, addr);
	uint64_t lo = d->regions.at[i].lo;
	sim_spans_erase(&d->regions, i, i + 1);
	if (lo >= sim_first_address(d)) d->packed = SIM_MIN(d->packed, lo);
}

// The mapping takes over one ownership of b.
sim_mapping *sim_mapping_add(sim_spans *space, uint64_t addr, uint64_t size, sim_block *b) {
	sim_mapping *m = sim_new(sizeof *m);
	*m = (sim_mapping){.addr = addr, .size = size, .block = b};
	sim_spans_add(space, (sim_span){.lo = addr, .hi = addr + size, .item = m});
	return m;
}

void sim_mapping_remove(sim_spans *space, sim_mapping *m) {
	size_t i = sim_spans_seek(space, m->addr);
	sim_spans_erase(space, i, i + 1);
	sim_history_free(m->users);
	sim_memory_disown(m->block);
	sim_delete(m->grants.at);
	sim_delete(m);
}

void sim_mapping_grant(sim_mapping *m, const sim_device *d, sim_right right) {
	size_t i = 0;
	while (i < m->grants.n && m->grants.at[i].device != d->id) i++;
	if (i == m->grants.n) {
		SIM_GROW(&m->grants);
		m->grants.at[m->grants.n++].device = d->id;
	}
	m->grants.at[i].right = right;
}

sim_right sim_mapping_right(const sim_mapping *m, const sim_device *d) {
	if (m->block->kind == SIM_PINNED) return SIM_READ_WRITE;
	for (size_t i = 0; i < m->grants.n; i++)
		if (m->grants.at[i].device == d->id) return m->grants.at[i].right;
	return SIM_NO_ACCESS;
}

sim_status sim_before_free(sim_call *c) {
	return c->device->config.blocking_free ? sim_device_wait(c->device) : SIM_OK;
}

sim_status sim_malloc(sim_call *c, sim_arena arena, uint64_t size, uint64_t *addr) {
	sim_device *d = c->device;
	if (!size) return SIM_INVALID;
	int64_t room = arena.l3 ? d->config.l3 - d->ledger.l3_bytes : sim_memory_available(d);
	if (size > (uint64_t)room || !fit(d, arena, size, arena.page, addr)) return SIM_NO_MEMORY;
	sim_mapping *m = sim_mapping_add(&d->mappings, *addr, size, take(d, SIM_ALLOCATED, arena.l3, size));
	sim_mapping_grant(m, d, SIM_READ_WRITE);
	sim_spans_find(&d->regions, *addr)->item = m;
	c->record.addr = *addr;
	return SIM_OK;
}

bool sim_pinned_for(const sim_block *b, const sim_device *d) {
	return b->device == d || (d->face->portable_pinned && b->device->face == d->face);
}

static sim_status free_from(sim_call *c, sim_spans *space, sim_block_kind kind, bool registered, uint64_t addr) {
	sim_status status = sim_before_free(c);
	if (status) return status;
	sim_span *span = sim_spans_find(space, addr);
	sim_mapping *m = span ? span->item : NULL;
	if (!m || m->addr != addr || m->block->kind != kind || m->block->registered != registered) {
		sim_report(c->device, SIM_BAD_ADDRESS, "%s of %#" PRIx64 ", where no live allocation starts", c->record.name, addr);
		return SIM_INVALID;
	}
	if (kind == SIM_PINNED && !sim_pinned_for(m->block, c->device)) {
		sim_report(m->block->device, SIM_WRONG_DEVICE, "%s of its pinned memory %#" PRIx64 " while the thread's device is %s",
			c->record.name, addr, c->device->name);
		return SIM_INVALID;
	}
	c->record.size = m->size;
	sim_judge_free(c, m);
	sim_mapping_remove(space, m);
	return SIM_OK;
}

sim_status sim_free(sim_call *c, uint64_t addr) {
	sim_status status = free_from(c, &c->device->mappings, SIM_ALLOCATED, false, addr);
	if (!status) sim_region_remove(c->device, addr);
	return status;
}

sim_status sim_host_alloc(sim_call *c, uint64_t size, void **p) {
	if (!size) return SIM_INVALID;
	sim_block *b = sim_memory_take(c->device, SIM_PINNED, size);
	if (!b) return SIM_NO_MEMORY;
	if (!sim_block_back(b)) {
		sim_memory_disown(b);
		return SIM_NO_MEMORY;
	}
	*p = sim_block_expose(b, 0, size);
	c->record.addr = (uintptr_t)*p;
	sim_mapping_add(&sim_pinned, (uintptr_t)*p, size, b);
	return SIM_OK;
}

sim_status sim_host_free(sim_call *c, uint64_t addr) { return free_from(c, &sim_pinned, SIM_PINNED, false, addr); }

bool sim_host_register(sim_call *c, void *p, uint64_t size) {
	size_t i = sim_spans_seek(&sim_pinned, (uintptr_t)p);
	if (i < sim_pinned.n && sim_pinned.at[i].lo < (uintptr_t)p + size) return false;
	sim_block *b = take(c->device, SIM_PINNED, false, size);
	sim_spans_clear(&b->fills); // it holds the caller's data, not junk
	b->bytes = p;
	b->registered = true;
	sim_mapping_add(&sim_pinned, (uintptr_t)p, size, b);
	return true;
}

sim_status sim_host_unregister(sim_call *c, uint64_t addr) { return free_from(c, &sim_pinned, SIM_PINNED, true, addr); }

void sim_memory_reset(sim_device *d) {
	for (size_t i = d->regions.n; i-- > 0;) {
		sim_span r = d->regions.at[i];
		if (!r.item) continue;
		sim_mapping_remove(&d->mappings, r.item);
		sim_region_remove(d, r.lo);
	}
	for (size_t i = sim_pinned.n; i-- > 0 && d->ledger.pinned_bytes;) {
		sim_mapping *m = sim_pinned.at[i].item;
		if (m->block->device == d) sim_mapping_remove(&sim_pinned, m);
	}
}
