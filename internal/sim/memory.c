//go:build fake

// Addresses, mappings, and plain and pinned allocation.
#include "core.h"

// Pinned memory is backed lazily too, so nothing else would refuse a request
// that no real host could meet.
#define MAX_PINNED (INT64_C(256) << 30)

sim_spans sim_pinned;

int64_t sim_memory_available(const sim_device *d) {
	return SIM_MAX(0, d->config.memory - d->ledger.bytes - d->occupied);
}

sim_block *sim_memory_take(sim_device *d, sim_block_kind kind, uint64_t size) {
	sim_ledger *l = &d->ledger;
	bool pinned = kind == SIM_PINNED;
	if (size > (uint64_t)(pinned ? MAX_PINNED - l->pinned_bytes : sim_memory_available(d))) return NULL;
	*(pinned ? &l->pinned_bytes : &l->bytes) += (int64_t)size;
	l->peak_bytes = SIM_MAX(l->peak_bytes, l->bytes);
	sim_block *b = sim_block_new(kind, d, size);
	b->owners = 1;
	return b;
}

void sim_memory_disown(sim_block *b) {
	sim_ledger *l = &b->device->ledger;
	if (!--b->owners) *(b->kind == SIM_PINNED ? &l->pinned_bytes : &l->bytes) -= (int64_t)b->size;
	sim_block_unref(b);
}

// The lowest address that fits, so that a freed one comes straight back.
bool sim_region_add(sim_device *d, uint64_t size, uint64_t alignment, uint64_t *addr) {
	if (size > SIM_WINDOW || alignment > SIM_WINDOW) return false;
	size = sim_round_up(size, d->face->alignment);
	uint64_t at = sim_round_up(d->packed, alignment);
	for (size_t i = sim_spans_seek(&d->regions, d->packed); i < d->regions.n; i++) {
		sim_span r = d->regions.at[i];
		if (at + size <= r.lo) break;
		if (r.lo == d->packed) d->packed = r.hi;
		at = sim_round_up(r.hi, alignment);
	}
	if (at + size > d->face->first_address(d->id) + SIM_WINDOW) return false;
	sim_spans_add(&d->regions, (sim_span){.lo = at, .hi = at + size});
	*addr = at;
	return true;
}

void sim_region_remove(sim_device *d, uint64_t addr) {
	size_t i = sim_spans_seek(&d->regions, addr);
	sim_spans_erase(&d->regions, i, i + 1);
	d->packed = SIM_MIN(d->packed, addr);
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

sim_status sim_malloc(sim_call *c, uint64_t size, uint64_t *addr) {
	sim_device *d = c->device;
	if (!size) return SIM_INVALID;
	if (size > (uint64_t)sim_memory_available(d) || !sim_region_add(d, size, d->face->alignment, addr)) return SIM_NO_MEMORY;
	sim_mapping *m = sim_mapping_add(&d->mappings, *addr, size, sim_memory_take(d, SIM_ALLOCATED, size));
	sim_mapping_grant(m, d, SIM_READ_WRITE);
	sim_spans_find(&d->regions, *addr)->item = m;
	c->record.addr = *addr;
	return SIM_OK;
}

static sim_status free_from(sim_call *c, sim_spans *space, sim_block_kind kind, uint64_t addr) {
	sim_status status = sim_before_free(c);
	if (status) return status;
	sim_span *span = sim_spans_find(space, addr);
	sim_mapping *m = span ? span->item : NULL;
	if (!m || m->addr != addr || m->block->kind != kind) {
		sim_report(c->device, SIM_BAD_ADDRESS, "%s of %#" PRIx64 ", where no live allocation starts", c->record.name, addr);
		return SIM_INVALID;
	}
	c->record.size = m->size;
	sim_judge_free(c, m);
	sim_mapping_remove(space, m);
	return SIM_OK;
}

sim_status sim_free(sim_call *c, uint64_t addr) {
	sim_status status = free_from(c, &c->device->mappings, SIM_ALLOCATED, addr);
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

sim_status sim_host_free(sim_call *c, uint64_t addr) { return free_from(c, &sim_pinned, SIM_PINNED, addr); }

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
