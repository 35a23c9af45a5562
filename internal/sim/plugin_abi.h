//go:build fake

// PaddlePaddle's custom-device ABI as far as all of its layouts agree, with the
// sizes of the 3.0 layout. It is declared apart from the binding in package
// customdevice, so that the two check each other.
//
// Handles and device addresses are integers here; the C ABI passes them just
// as it does pointers.
#ifndef SIM_PLUGIN_ABI_H
#define SIM_PLUGIN_ABI_H

#include <stddef.h>
#include <stdint.h>

enum { PLUGIN_SUCCESS, PLUGIN_WARNING, PLUGIN_FAILED, PLUGIN_ERROR, PLUGIN_INTERNAL_ERROR };

typedef struct {
	int id;
} plugin_card;

typedef void (*plugin_callback)(plugin_card *, uint64_t stream, void *user, int *status);

typedef struct {
	size_t size;

	int (*initialize)(void);
	int (*finalize)(void);
	int (*init_device)(plugin_card *);
	int (*set_device)(plugin_card *);
	int (*get_device)(plugin_card *);
	int (*deinit_device)(plugin_card *);
	int (*create_stream)(plugin_card *, uint64_t *stream);
	int (*destroy_stream)(plugin_card *, uint64_t stream);
	int (*query_stream)(plugin_card *, uint64_t stream);
	int (*stream_add_callback)(plugin_card *, uint64_t stream, plugin_callback, void *user);
	int (*create_event)(plugin_card *, uint64_t *event);
	int (*record_event)(plugin_card *, uint64_t stream, uint64_t event);
	int (*destroy_event)(plugin_card *, uint64_t event);
	int (*query_event)(plugin_card *, uint64_t event);
	int (*synchronize_device)(plugin_card *);
	int (*synchronize_stream)(plugin_card *, uint64_t stream);
	int (*synchronize_event)(plugin_card *, uint64_t event);
	int (*stream_wait_event)(plugin_card *, uint64_t stream, uint64_t event);
	void *spare_after_streams[8];

	int (*device_memory_allocate)(plugin_card *, uint64_t *addr, size_t);
	int (*device_memory_deallocate)(plugin_card *, uint64_t addr, size_t);
	int (*device_memory_set)(plugin_card *, uint64_t addr, unsigned char, size_t);
	int (*host_memory_allocate)(plugin_card *, void **, size_t);
	int (*host_memory_deallocate)(plugin_card *, void *, size_t);
	int (*unified_memory_allocate)(plugin_card *, void **, size_t);
	int (*unified_memory_deallocate)(plugin_card *, void *, size_t);
	int (*memory_copy_h2d)(plugin_card *, uint64_t dst, const void *src, size_t);
	int (*memory_copy_d2h)(plugin_card *, void *dst, uint64_t src, size_t);
	int (*memory_copy_d2d)(plugin_card *, uint64_t dst, uint64_t src, size_t);
	int (*memory_copy_p2p)(plugin_card *to, plugin_card *from, uint64_t dst, uint64_t src, size_t);
	int (*async_memory_copy_h2d)(plugin_card *, uint64_t stream, uint64_t dst, const void *src, size_t);
	int (*async_memory_copy_d2h)(plugin_card *, uint64_t stream, void *dst, uint64_t src, size_t);
	int (*async_memory_copy_d2d)(plugin_card *, uint64_t stream, uint64_t dst, uint64_t src, size_t);
	int (*async_memory_copy_p2p)(plugin_card *to, plugin_card *from, uint64_t stream, uint64_t dst, uint64_t src, size_t);
	void *spare_after_memory[8];

	int (*get_device_count)(size_t *);
	int (*get_device_list)(size_t *);
	int (*device_memory_stats)(plugin_card *, size_t *total, size_t *available);
	int (*device_min_chunk_size)(plugin_card *, size_t *);
	int (*device_max_chunk_size)(plugin_card *, size_t *);
	int (*device_max_alloc_size)(plugin_card *, size_t *);
	int (*device_extra_padding_size)(plugin_card *, size_t *);
	int (*device_init_alloc_size)(plugin_card *, size_t *);
	int (*device_realloc_size)(plugin_card *, size_t *);

	void *unstable[56];
} plugin_table;

typedef struct {
	size_t size;
	plugin_table *table;
	size_t major, minor, patch;
	const char *device_type, *sub_device_type;
	void *passes;
	char spare[32];
} plugin_params;

_Static_assert(offsetof(plugin_table, device_memory_allocate) == 216, "the memory slots");
_Static_assert(offsetof(plugin_table, get_device_count) == 400, "the describing slots");
_Static_assert(offsetof(plugin_table, unstable) == 472, "the stable prefix");
_Static_assert(sizeof(plugin_table) == 920 && sizeof(plugin_params) == 96, "the 3.0 layout");

#endif
