//go:build fake

// What the driver says about an address. Asking about a bad one breaks no rule.
#include "cuda_face.h"

// An allocation or a reservation, and the mapping at the address, if any.
typedef struct {
	const sim_device *device; // NULL if the driver does not know the address
	const sim_mapping *mapping;
	uint64_t start, size;
} whereabouts;

static whereabouts locate(uint64_t addr) {
	const sim_device *d = sim_device_at(&sim_cu_face, addr);
	const sim_span *span = sim_spans_find(d ? &d->mappings : &sim_pinned, addr);
	const sim_span *region = d ? sim_spans_find(&d->regions, addr) : NULL;
	const sim_mapping *m = span ? span->item : NULL;
	if (region && !region->item) return (whereabouts){m ? m->block->device : d, m, region->lo, region->hi - region->lo};
	if (m && m->block->device->face == &sim_cu_face) return (whereabouts){m->block->device, m, m->addr, m->size};
	return (whereabouts){0};
}

static int answer(int attribute, void *data, whereabouts w) {
	const sim_block *b = w.mapping ? w.mapping->block : NULL;
	if (!data) return CU_INVALID_VALUE;
	switch (attribute) {
	// The type of a bare reservation is not documented, so here it does not give it away.
	case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
		*(unsigned *)data = !w.device ? 0 : b && b->kind == SIM_PINNED ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
		break;
	case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: *(int *)data = w.device ? (int)w.device->id : 0; break;
	case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR: *(uint64_t *)data = w.start; break;
	case CU_POINTER_ATTRIBUTE_RANGE_SIZE: *(size_t *)data = w.size; break;
	// Nor is the width of a boolean, and one byte catches a caller that did not clear more.
	case CU_POINTER_ATTRIBUTE_IS_MANAGED: *(bool *)data = false; break;
	case CU_POINTER_ATTRIBUTE_MAPPED: *(bool *)data = b; break;
	case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE: *(bool *)data = b && b->kind == SIM_ALLOCATED && !b->pooled; break;
	case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE: *(uint64_t *)data = b && b->pooled ? sim_handle_of(w.device->id, SIM_CONTEXT, 1) : 0; break;
	default: return CU_INVALID_VALUE;
	}
	return CU_SUCCESS;
}

// An unknown address succeeds, with null values.
API cuPointerGetAttributes(unsigned n, const int *attributes, void **data, uint64_t addr) {
	sim_call c = CALL(SIM_DESCRIBE, .addr = addr);
	sim_lock();
	int r = sim_cu_begin_current(&c);
	if (!r && (!n || !attributes || !data)) r = CU_INVALID_VALUE;
	for (unsigned i = 0; i < n && !r; i++) r = answer(attributes[i], data[i], locate(addr));
	return sim_end(&c, r);
}

// In virtual memory it gives one mapping, whatever lies beside that.
API cuMemGetAddressRange_v2(uint64_t *base, size_t *size, uint64_t addr) {
	sim_call c = CALL(SIM_DESCRIBE, .addr = addr);
	sim_lock();
	int r = sim_cu_begin_current(&c);
	const sim_mapping *m = locate(addr).mapping;
	if (!r && !m) r = CU_NOT_FOUND;
	if (!r && base) *base = m->addr;
	if (!r && size) *size = m->size;
	return sim_end(&c, r);
}

const sim_symbol sim_cu_pointer_symbols[] = {SYMBOL(cuPointerGetAttributes), SYMBOL(cuMemGetAddressRange_v2), {0}};
