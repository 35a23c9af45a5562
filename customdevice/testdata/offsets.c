// Pins sluice_plugin.h to the ABI. It compiles as C99 and as C++.
#include "sluice_plugin.h"

// A static assertion that C99 understands.
#define PIN(name, condition) typedef char pinned_##name[(condition) ? 1 : -1];
#define SLOT(name, offset) PIN(name, offsetof(sluice_plugin_table, name) == (offset))
#define PARAM(name, offset) PIN(params_##name, offsetof(sluice_plugin_params, name) == (offset))

PIN(table_size, sizeof(sluice_plugin_table) == 472)
PIN(status_size, sizeof(sluice_status) == 4)
PIN(device_size, sizeof(sluice_device) == 4)
PIN(statuses, SLUICE_SUCCESS == 0 && SLUICE_WARNING == 1 && SLUICE_FAILED == 2 && SLUICE_ERROR == 3 && SLUICE_INTERNAL_ERROR == 4)

PARAM(size, 0) PARAM(table, 8) PARAM(major, 16) PARAM(minor, 24) PARAM(patch, 32)
PARAM(device_type, 40) PARAM(sub_device_type, 48)

SLOT(size, 0) SLOT(initialize, 8) SLOT(finalize, 16)
SLOT(init_device, 24) SLOT(set_device, 32) SLOT(get_device, 40) SLOT(deinit_device, 48)
SLOT(create_stream, 56) SLOT(destroy_stream, 64) SLOT(query_stream, 72) SLOT(stream_add_callback, 80)
SLOT(create_event, 88) SLOT(record_event, 96) SLOT(destroy_event, 104) SLOT(query_event, 112)
SLOT(synchronize_device, 120) SLOT(synchronize_stream, 128) SLOT(synchronize_event, 136) SLOT(stream_wait_event, 144)
SLOT(device_memory_allocate, 216) SLOT(device_memory_deallocate, 224) SLOT(device_memory_set, 232)
SLOT(host_memory_allocate, 240) SLOT(host_memory_deallocate, 248)
SLOT(unified_memory_allocate, 256) SLOT(unified_memory_deallocate, 264)
SLOT(memory_copy_h2d, 272) SLOT(memory_copy_d2h, 280) SLOT(memory_copy_d2d, 288) SLOT(memory_copy_p2p, 296)
SLOT(async_memory_copy_h2d, 304) SLOT(async_memory_copy_d2h, 312) SLOT(async_memory_copy_d2d, 320) SLOT(async_memory_copy_p2p, 328)
SLOT(get_device_count, 400) SLOT(get_device_list, 408) SLOT(device_memory_stats, 416)
SLOT(device_min_chunk_size, 424) SLOT(device_max_chunk_size, 432) SLOT(device_max_alloc_size, 440)
SLOT(device_extra_padding_size, 448) SLOT(device_init_alloc_size, 456) SLOT(device_realloc_size, 464)
