#ifndef SLUICE_GUEST_H
#define SLUICE_GUEST_H

#include <stdint.h>

// Go's build cache does not watch this header or sluice_xdnn.hpp from here. Test
// with -a after changing either.
#include "../../sluice_hook.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
	int status;
	uint64_t addr;
} guest_result;

// These call a hook from a thread of their own.
guest_result guest_alloc(const void *handler, uint64_t size, uintptr_t stream, int no_result);
int guest_free(const void *handler, uint64_t addr, uint64_t size, uintptr_t stream);
int guest_save(const sluice_scratch *scratch);
guest_result guest_scratch_alloc(const sluice_scratch *scratch, uint64_t size, uint64_t level);
int guest_scratch_free(const sluice_scratch *scratch, uintptr_t stream);
int guest_pairs(const void *handler, uintptr_t stream, const int64_t *sizes, int count, int64_t n);
void guest_empty_pairs(int64_t n);

void *xdnn_new(const sluice_scratch *scratch, int copies_first);
void xdnn_set_stream(void *context, uintptr_t stream);
int xdnn_layer(void *context, uint64_t unit, uintptr_t kernels, int on_own_thread);
uint64_t xdnn_arena(void *context);
void xdnn_delete(void *context);

#ifdef __cplusplus
}
#endif

#endif
