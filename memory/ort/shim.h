// The OrtAllocator, which passes ONNX Runtime's calls on to a hook's handler.
#ifndef SLUICE_ORT_SHIM_H
#define SLUICE_ORT_SHIM_H

#include <stddef.h>
#include <stdint.h>

#include "api.h"

#ifdef __cplusplus
extern "C" {
#endif

// Laid out as hook.Handler is.
typedef struct {
	void *ctx;
	int (*alloc)(void *ctx, void **ptr, size_t size, void *stream);
	int (*free)(void *ctx, void *ptr, size_t size, void *stream);
	char name[64];
} sluice_ort_handler;

typedef struct {
	const sluice_ort_api *api;
	const sluice_ort_memory_info *info;
	uintptr_t owner; // the cgo.Handle of the Allocator
	uintptr_t stream;
	int cuda;
} sluice_ort_config;

// Where Go writes the text of a refusal.
typedef struct {
	char text[2048];
} sluice_ort_refusal;

// The figures of an allocator's overdraft; see Overdraft in Go.
typedef struct {
	int64_t blocks, live, peak;
} sluice_ort_overdraft;

// Returns NULL if the C heap is exhausted. An allocator is never freed.
sluice_ort_allocator *sluice_ort_new_allocator(sluice_ort_config config, const sluice_ort_handler *handler);

sluice_ort_overdraft sluice_ort_overdraft_of(sluice_ort_allocator *allocator);

// No allocation is under way between these calls, which one thread makes.
void sluice_ort_pause(sluice_ort_allocator *allocator);
void sluice_ort_resume(sluice_ort_allocator *allocator);

// Written in Go; see callbacks.go.
void sluiceOrtNoteRefusal(uintptr_t owner);
void sluiceOrtDeliverRefusal(uintptr_t owner, sluice_ort_refusal *refusal);
void sluiceOrtFreeFailed(uintptr_t owner);
void sluiceOrtWrongStream(uintptr_t owner, uintptr_t stream, sluice_ort_refusal *refusal);
int sluiceOrtWait(uintptr_t owner, sluice_ort_refusal *refusal);

#ifdef __cplusplus
}
#endif
#endif
