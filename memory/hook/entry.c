//go:build cgo

// Contexts, pointers and streams cross into Go as integers, since the runtime must
// not take them for pointers of its own.
#include <stdint.h>

#include "entry.h"

// Defined in callbacks.go.
int sluiceHookAlloc(uintptr_t ctx, uint64_t *addr, uint64_t size, uintptr_t stream);
int sluiceHookFree(uintptr_t ctx, uint64_t addr, uint64_t size, uintptr_t stream);
int sluiceScratchSave(uintptr_t ctx);
int sluiceScratchAlloc(uintptr_t ctx, uint64_t *addr, uint64_t size, uintptr_t stream, uint64_t level);
int sluiceScratchFree(uintptr_t ctx, uintptr_t stream);

static int handler_alloc(void *ctx, void **ptr, size_t size, void *stream) {
	uint64_t addr = 0;
	int status = sluiceHookAlloc((uintptr_t)ctx, ptr ? &addr : NULL, size, (uintptr_t)stream);
	if (ptr)
		*ptr = (void *)(uintptr_t)addr;
	return status;
}

static int handler_free(void *ctx, void *ptr, size_t size, void *stream) {
	return sluiceHookFree((uintptr_t)ctx, (uintptr_t)ptr, size, (uintptr_t)stream);
}

static int scratch_save(void *ctx) { return sluiceScratchSave((uintptr_t)ctx); }

static int scratch_alloc(void *ctx, void **ptr, size_t size, void *stream, size_t level) {
	uint64_t addr = 0;
	int status = sluiceScratchAlloc((uintptr_t)ctx, ptr ? &addr : NULL, size, (uintptr_t)stream, level);
	if (ptr)
		*ptr = (void *)(uintptr_t)addr;
	return status;
}

static int scratch_free(void *ctx, void *stream) { return sluiceScratchFree((uintptr_t)ctx, (uintptr_t)stream); }

const sluice_handler sluice_hook_handler = {.alloc = handler_alloc, .free = handler_free};
const sluice_scratch sluice_hook_scratch = {.save = scratch_save, .alloc = scratch_alloc, .free = scratch_free};
