//go:build fake

// Virtual memory: reservations, physical handles and the mappings between them.
#include "core.h"

static bool granular(uint64_t addr, uint64_t size) {
	return size && size <= SIM_WINDOW && addr <= UINT64_MAX - size && (addr | size) % SIM_GRANULARITY == 0;
}

static sim_status refuse(sim_call *c, uint64_t addr, uint64_t size, const char *why) {
	sim_report(c->device, SIM_BAD_ADDRESS, "%s of %#" PRIx64 "+%" PRIu64 ", which %s", c->record.name, addr, size, why);
	return SIM_INVALID;
}

static bool overlaps_mapping(const sim_device *d, uint64_t addr, uint64_t size) {
	size_t i = sim_spans_seek(&d->mappings, addr);
	return i < d->mappings.n && d->mappings.at[i].lo < addr + size;
}

// Adjacent reservations act as one, which is how a range is grown in place.
static bool reserved(const sim_device *d, uint64_t addr, uint64_t size) {
	for (uint64_t at = addr; at < addr + size;) {
		const sim_span *r = sim_spans_find(&d->regions, at);
		if (!r || r->item) return false;
		at = r->hi;
	}
	return true;
}

static bool whole_mappings(const sim_device *d, uint64_t addr, uint64_t size) {
	uint64_t at = addr;
	while (at < addr + size) {
		const sim_span *m = sim_spans_find(&d->mappings, at);
		if (!m || m->lo != at) return false;
		at = m->hi;
	}
	return at == addr + size && reserved(d, addr, size);
}

// The driver edits its page tables once for each mapping, however many one call covers; sleeps.
static void pay_for_mappings(const sim_device *d, uint64_t addr, uint64_t size) {
	if (!d->config.mapping_ns) return;
	size_t n = sim_spans_seek(&d->mappings, addr + size) - sim_spans_seek(&d->mappings, addr);
	int64_t until = sim_now() + (int64_t)n * d->config.mapping_ns;
	while (sim_sleep_until(until)) continue;
}

sim_status sim_reserve(sim_call *c, uint64_t size, uint64_t alignment, uint64_t *addr) {
	sim_device *d = c->device;
	if (!size || size % SIM_GRANULARITY || alignment & (alignment - 1)) return SIM_INVALID;
	if (size > (uint64_t)(d->config.address_space - d->ledger.address_bytes)) return SIM_NO_MEMORY;
	if (!sim_region_add(d, size, SIM_MAX(alignment, SIM_GRANULARITY), addr)) return SIM_NO_MEMORY;
	d->ledger.reservations++;
	d->ledger.address_bytes += (int64_t)size;
	c->record.addr = *addr;
	return SIM_OK;
}

sim_status sim_unreserve(sim_call *c, uint64_t addr, uint64_t size) {
	sim_device *d = c->device;
	if (!granular(addr, size)) return SIM_INVALID;
	const sim_span *r = sim_spans_find(&d->regions, addr);
	if (!r || r->item || r->lo != addr || r->hi != addr + size) return refuse(c, addr, size, "is not exactly one reservation");
	if (overlaps_mapping(d, addr, size)) return refuse(c, addr, size, "still holds a mapping");
	sim_region_remove(d, addr);
	d->ledger.reservations--;
	d->ledger.address_bytes -= (int64_t)size;
	return SIM_OK;
}

sim_status sim_create(sim_call *c, uint64_t size, uint64_t *handle) {
	if (!size || size % SIM_GRANULARITY) return SIM_INVALID;
	sim_block *b = sim_memory_take(c->device, SIM_PHYSICAL, size);
	if (!b) return SIM_NO_MEMORY;
	*handle = b->handle = sim_handle_new(c->device, SIM_BLOCKS, b);
	c->device->ledger.handles++;
	return SIM_OK;
}

static sim_block *physical(sim_call *c, uint64_t handle) {
	sim_block *b = sim_handle_get(sim_device_find(sim_handle_device(handle, SIM_BLOCKS)), SIM_BLOCKS, handle);
	if (!b) sim_report(c->device, SIM_DEAD_HANDLE, "%s of %#" PRIx64 ", which is no live physical handle", c->record.name, handle);
	return b;
}

static void release(sim_block *b) {
	sim_handle_free(b->device, SIM_BLOCKS, b->handle);
	b->device->ledger.handles--;
	sim_memory_disown(b);
}

sim_status sim_release(sim_call *c, uint64_t handle) {
	sim_block *b = physical(c, handle);
	if (!b) return SIM_INVALID;
	c->record.size = b->size;
	release(b);
	return SIM_OK;
}

sim_status sim_map(sim_call *c, uint64_t addr, uint64_t size, uint64_t handle) {
	sim_device *d = c->device;
	if (!granular(addr, size)) return SIM_INVALID;
	sim_block *b = physical(c, handle);
	if (!b) return SIM_INVALID;
	if (size != b->size) return refuse(c, addr, size, "is not the size of the handle");
	if (!reserved(d, addr, size)) return refuse(c, addr, size, "is not reserved");
	if (overlaps_mapping(d, addr, size)) return refuse(c, addr, size, "is already mapped");
	b->owners++;
	b->refs++;
	sim_mapping_add(&d->mappings, addr, size, b);
	d->ledger.mappings++;
	d->ledger.peak_mappings = SIM_MAX(d->ledger.peak_mappings, d->ledger.mappings);
	return SIM_OK;
}

sim_status sim_set_access(sim_call *c, uint64_t addr, uint64_t size, const sim_device *to, sim_right right) {
	sim_spans *space = &c->device->mappings;
	if (!granular(addr, size)) return SIM_INVALID;
	pay_for_mappings(c->device, addr, size);
	if (!whole_mappings(c->device, addr, size)) return refuse(c, addr, size, "is not a run of whole mappings");
	size_t first = sim_spans_seek(space, addr), end = sim_spans_seek(space, addr + size);
	int64_t accessible = c->device->accessible;
	for (size_t i = first; i < end; i++) accessible += !((const sim_mapping *)space->at[i].item)->grants.n;
	if (accessible > c->device->config.max_mappings) return SIM_NO_MEMORY;
	c->device->accessible = accessible;
	for (size_t i = first; i < end; i++) {
		sim_mapping *m = space->at[i].item;
		if (right < sim_mapping_right(m, to)) sim_judge_free(c, m);
		sim_mapping_grant(m, to, right);
	}
	return SIM_OK;
}

sim_status sim_unmap(sim_call *c, uint64_t addr, uint64_t size) {
	sim_spans *space = &c->device->mappings;
	if (!granular(addr, size)) return SIM_INVALID;
	sim_status status = sim_before_free(c);
	if (status) return status;
	pay_for_mappings(c->device, addr, size);
	if (!whole_mappings(c->device, addr, size)) return refuse(c, addr, size, "is not a run of whole mappings");
	for (uint64_t at = addr; at < addr + size;) {
		sim_mapping *m = sim_spans_find(space, at)->item;
		at += m->size;
		sim_judge_free(c, m);
		c->device->ledger.mappings--;
		c->device->accessible -= m->grants.n > 0;
		sim_mapping_remove(space, m);
	}
	return SIM_OK;
}

void sim_virtual_reset(sim_device *d) {
	while (d->mappings.n) sim_mapping_remove(&d->mappings, d->mappings.at[d->mappings.n - 1].item);
	sim_table *t = &d->tables[SIM_BLOCKS];
	for (size_t i = 0; i < t->n; i++)
		if (t->at[i].object) release(t->at[i].object);
}
