//go:build fake

// CUDA's virtual memory. SIM_NO_VMM builds a driver from before it existed.
#include "cuda_face.h"

#ifdef SIM_NO_VMM

const sim_symbol sim_cu_virtual_symbols[] = {{0}};

#else

typedef struct {
	int type, id;
} location;

typedef struct {
	int type, handle_types;
	location location;
	void *win32_metadata;
	unsigned char compression, rdma, other_flags[6];
} properties;

typedef struct {
	location location;
	int flags;
} grant;

enum { TYPE_PINNED = 1, LOCATION_DEVICE = 1, ACCESS_NONE = 0, ACCESS_READ = 1, ACCESS_READ_WRITE = 3 };

static int supported(const sim_call *c, int r) { return r || !c->device->config.no_virtual_memory ? r : CU_NOT_SUPPORTED; }

// These calls belong to no context; each finds its device in its arguments.
static int begin(sim_call *c, sim_device *d) {
	int r = supported(c, sim_cu_begin_on(c, d));
	return r ? r : sim_cu_unsafe(c);
}

static int begin_with(sim_call *c, const properties *p, const void *out) {
	if (!p || !out || p->type != TYPE_PINNED || p->location.type != LOCATION_DEVICE || p->win32_metadata) return CU_INVALID_VALUE;
	int r = supported(c, sim_cu_begin(c, sim_cu_device(p->location.id)));
	if (r) return r;
	int offered = 0;
	if (sim_cu_attribute(c->device, CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED)) offered |= CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
	if (sim_cu_attribute(c->device, CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_FABRIC_SUPPORTED)) offered |= CU_MEM_HANDLE_TYPE_FABRIC;
	bool rdma = sim_cu_attribute(c->device, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED);
	return p->handle_types & ~offered || (p->rdma && !rdma) ? CU_NOT_SUPPORTED : CU_SUCCESS;
}

API cuMemGetAllocationGranularity(size_t *size, const properties *p, unsigned option) {
	enum { RECOMMENDED = 1 };
	sim_call c = CALL(SIM_DESCRIBE);
	sim_lock();
	int r = begin_with(&c, p, size);
	if (!r && option > RECOMMENDED) r = CU_INVALID_VALUE;
	if (!r) *size = SIM_GRANULARITY;
	return sim_end(&c, r);
}

// The hint is ignored, as the driver may do.
API cuMemAddressReserve(uint64_t *addr, size_t size, size_t alignment, uint64_t hint, unsigned long long flags) {
	sim_call c = CALL(SIM_RESERVE, .size = size);
	sim_lock();
	sim_device *current = sim_cu_current();
	int r = begin(&c, current ? current : sim_cu_device(0));
	if (!r && (!addr || flags || hint % 4096)) r = CU_INVALID_VALUE;
	if (!r) r = sim_code(&c, sim_reserve(&c, size, alignment, addr));
	return sim_end(&c, r);
}

API cuMemAddressFree(uint64_t addr, size_t size) {
	sim_call c = CALL(SIM_UNRESERVE, .addr = addr, .size = size);
	sim_lock();
	int r = begin(&c, sim_device_at(&sim_cu_face, addr));
	if (!r) r = sim_code(&c, sim_unreserve(&c, addr, size));
	return sim_end(&c, r);
}

API cuMemCreate(uint64_t *handle, size_t size, const properties *p, unsigned long long flags) {
	sim_call c = CALL(SIM_CREATE, .size = size);
	sim_lock();
	int r = begin_with(&c, p, handle);
	if (!r) r = flags ? CU_INVALID_VALUE : sim_cu_unsafe(&c);
	if (!r && p->handle_types & CU_MEM_HANDLE_TYPE_FABRIC && c.device->config.sharing == SIM_SHARE_FABRIC_DENIED) r = CU_NOT_PERMITTED;
	if (!r) r = sim_code(&c, sim_create(&c, size, handle));
	if (!r) {
		sim_block *b = sim_handle_get(c.device, SIM_BLOCKS, *handle);
		b->handle_types = p->handle_types;
		b->rdma = p->rdma;
	}
	return sim_end(&c, r);
}

API cuMemGetAllocationPropertiesFromHandle(properties *p, uint64_t handle) {
	sim_call c = CALL(SIM_DESCRIBE);
	sim_lock();
	int r = sim_cu_begin_on(&c, sim_device_find(sim_handle_device(handle, SIM_BLOCKS)));
	const sim_block *b = r ? NULL : sim_handle_get(c.device, SIM_BLOCKS, handle);
	if (!r && (!p || !b)) r = CU_INVALID_VALUE;
	if (!r) *p = (properties){.type = TYPE_PINNED, .handle_types = b->handle_types, .location = {LOCATION_DEVICE, c.device->ordinal}, .rdma = b->rdma};
	return sim_end(&c, r);
}

API cuMemRelease(uint64_t handle) {
	sim_call c = CALL(SIM_RELEASE);
	sim_lock();
	int r = begin(&c, sim_device_find(sim_handle_device(handle, SIM_BLOCKS)));
	if (!r) r = sim_code(&c, sim_release(&c, handle));
	return sim_end(&c, r);
}

API cuMemMap(uint64_t addr, size_t size, size_t offset, uint64_t handle, unsigned long long flags) {
	sim_call c = CALL(SIM_MAP, .addr = addr, .size = size);
	sim_lock();
	int r = begin(&c, sim_device_at(&sim_cu_face, addr));
	if (!r && (offset || flags)) r = CU_INVALID_VALUE;
	if (!r) r = sim_code(&c, sim_map(&c, addr, size, handle));
	return sim_end(&c, r);
}

static int check_access(const sim_device *owner, const grant *a) {
	bool known = a->flags == ACCESS_NONE || a->flags == ACCESS_READ || a->flags == ACCESS_READ_WRITE;
	if (!known || a->location.type != LOCATION_DEVICE) return CU_INVALID_VALUE;
	const sim_device *user = sim_cu_device(a->location.id);
	return user && (user == owner || sim_cu_can_reach(user, owner)) ? CU_SUCCESS : CU_INVALID_DEVICE;
}

static bool has_broken_rdma(const sim_device *d, uint64_t addr, uint64_t size) {
	if (d->config.sharing != SIM_SHARE_BROKEN_RDMA) return false;
	for (size_t i = sim_spans_seek(&d->mappings, addr); i < d->mappings.n && d->mappings.at[i].lo < addr + size; i++)
		if (((const sim_mapping *)d->mappings.at[i].item)->block->rdma) return true;
	return false;
}

API cuMemSetAccess(uint64_t addr, size_t size, const grant *list, size_t n) {
	sim_call c = CALL(SIM_SET_ACCESS, .addr = addr, .size = size);
	sim_lock();
	int r = begin(&c, sim_device_at(&sim_cu_face, addr));
	if (!r && (!list || !n)) r = CU_INVALID_VALUE;
	for (size_t i = 0; i < n && !r; i++) r = check_access(c.device, &list[i]);
	if (!r && has_broken_rdma(c.device, addr, size)) r = CU_UNKNOWN;
	for (size_t i = 0; i < n && !r; i++) {
		int flags = list[i].flags;
		sim_right right = flags == ACCESS_READ_WRITE ? SIM_READ_WRITE : flags == ACCESS_READ ? SIM_READ_ONLY : SIM_NO_ACCESS;
		sim_device *user = sim_cu_device(list[i].location.id); // it may have been dropped while the last grant slept
		if (!user) {
			r = CU_INVALID_DEVICE;
			break;
		}
		user->refs++;
		r = sim_code(&c, sim_set_access(&c, addr, size, user, right));
		sim_device_unref(user);
	}
	return sim_end(&c, r);
}

API cuMemUnmap(uint64_t addr, size_t size) {
	sim_call c = CALL(SIM_UNMAP, .addr = addr, .size = size);
	sim_lock();
	int r = begin(&c, sim_device_at(&sim_cu_face, addr));
	if (!r) r = sim_code(&c, sim_unmap(&c, addr, size));
	return sim_end(&c, r);
}

const sim_symbol sim_cu_virtual_symbols[] = {
	SYMBOL(cuMemGetAllocationGranularity), SYMBOL(cuMemAddressReserve), SYMBOL(cuMemAddressFree),
	SYMBOL(cuMemCreate), SYMBOL(cuMemRelease), SYMBOL(cuMemMap), SYMBOL(cuMemSetAccess), SYMBOL(cuMemUnmap),
	SYMBOL(cuMemGetAllocationPropertiesFromHandle),
	{0},
};

#endif
