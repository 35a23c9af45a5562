// The operations that Go calls, one cgo call each. None lets an exception out.
//
// Handles and device addresses cross as integers, which Go's runtime never
// inspects. Results come back by value, so that a call allocates nothing.
#ifndef SLUICE_CUSTOMDEVICE_CALLS_H
#define SLUICE_CUSTOMDEVICE_CALLS_H

#include <stdbool.h>
#include <stdint.h>

#include "sluice_plugin.h"

#ifdef __cplusplus
extern "C" {
#endif

// The slots that are ever called.
#define SL_SLOTS(X) \
	X(initialize) X(init_device) X(set_device) X(get_device) \
	X(create_stream) X(destroy_stream) X(query_stream) \
	X(create_event) X(record_event) X(destroy_event) X(query_event) \
	X(synchronize_device) X(synchronize_stream) X(synchronize_event) X(stream_wait_event) \
	X(device_memory_allocate) X(device_memory_deallocate) X(device_memory_set) \
	X(host_memory_allocate) X(host_memory_deallocate) \
	X(memory_copy_h2d) X(memory_copy_d2h) X(memory_copy_d2d) X(memory_copy_p2p) \
	X(async_memory_copy_h2d) X(async_memory_copy_d2h) X(async_memory_copy_d2d) X(async_memory_copy_p2p) \
	X(get_device_count) X(get_device_list) X(device_memory_stats) \
	X(device_min_chunk_size) X(device_max_alloc_size) X(device_extra_padding_size)

#define SL_INDEX(slot) SL_##slot,
enum { SL_InitPlugin, SL_SLOTS(SL_INDEX) };

// The statuses that stand for an exception.
enum { SL_THREW = -1, SL_THREW_BAD_ALLOC = -2 };

// A binding holds the thread's own earlier device, or says that the current
// device is shared by the process.
#define SL_BINDING_DEVICE 0x0ffffffff
#define SL_BINDING_OWN 0x100000000
#define SL_BINDING_SHARED 0x200000000

typedef struct sl_plugin sl_plugin; // a library; like its cards, never freed
typedef struct sl_plugin_card sl_plugin_card;

typedef struct {
	int status; // SLUICE_SUCCESS if nothing failed
	int slot;
	bool threw;
	char *what; // an exception's text, if any; the caller frees it
} sl_failure;

typedef struct {
	sl_failure failed;     // the first failure up to the end of the operation
	sl_failure unrestored; // the failure to make earlier the current device again
	int earlier;           // negative if the thread had no device
	uint64_t value, second;
	void *memory;
} sl_outcome;

// trial.cc: loads a library in a child process. Returns why that was fatal,
// which the caller frees, or NULL.
char *sl_plugin_trial(const char *path);

// handshake.cc
sl_outcome sl_plugin_handshake(void *entry); // memory is the sl_plugin
const sluice_plugin_params *sl_plugin_params(const sl_plugin *p);
bool sl_plugin_has(const sl_plugin *p, int slot);
void sl_plugin_clear(sl_plugin *p, int slot); // empties the slot
const char *sl_plugin_slot_name(int slot);
sl_outcome sl_plugin_initialize(sl_plugin *p);
sl_outcome sl_plugin_count(sl_plugin *p);
sl_outcome sl_plugin_list(sl_plugin *p, size_t *ids);

// current.cc
void sl_plugin_set_before_get(sl_plugin *p); // before any card is initialised
sl_outcome sl_plugin_init_card(sl_plugin *p, int id); // memory is the card, value its new id
sl_outcome sl_plugin_bind(sl_plugin_card *c);         // value is the binding
sl_outcome sl_plugin_unbind(sl_plugin_card *c, uint64_t binding);

// calls.cc: each makes the card current, acts and restores the earlier device.
sl_outcome sl_plugin_size(sl_plugin_card *c, int slot);
sl_outcome sl_plugin_stats(sl_plugin_card *c); // total, free
sl_outcome sl_plugin_alloc(sl_plugin_card *c, size_t size);
sl_outcome sl_plugin_free(sl_plugin_card *c, uintptr_t addr, size_t size);
sl_outcome sl_plugin_alloc_pinned(sl_plugin_card *c, size_t size);
sl_outcome sl_plugin_free_pinned(sl_plugin_card *c, uint8_t *memory, size_t size);

sl_outcome sl_plugin_fill(sl_plugin_card *c, uintptr_t dst, uint8_t value, size_t size);
sl_outcome sl_plugin_upload(sl_plugin_card *c, uintptr_t dst, const uint8_t *src, size_t size);
sl_outcome sl_plugin_download(sl_plugin_card *c, uint8_t *dst, uintptr_t src, size_t size);
sl_outcome sl_plugin_copy(sl_plugin_card *c, uintptr_t dst, uintptr_t src, size_t size);
sl_outcome sl_plugin_peer_copy(sl_plugin_card *c, sl_plugin_card *to, sl_plugin_card *from, uintptr_t dst, uintptr_t src, size_t size);
sl_outcome sl_plugin_queue_upload(sl_plugin_card *c, uintptr_t stream, uintptr_t dst, const uint8_t *src, size_t size);
sl_outcome sl_plugin_queue_download(sl_plugin_card *c, uintptr_t stream, uint8_t *dst, uintptr_t src, size_t size);
sl_outcome sl_plugin_queue_copy(sl_plugin_card *c, uintptr_t stream, uintptr_t dst, uintptr_t src, size_t size);
sl_outcome sl_plugin_queue_peer_copy(sl_plugin_card *c, uintptr_t stream, sl_plugin_card *to, sl_plugin_card *from, uintptr_t dst, uintptr_t src, size_t size);

sl_outcome sl_plugin_new_stream(sl_plugin_card *c);
sl_outcome sl_plugin_destroy_stream(sl_plugin_card *c, uintptr_t stream);
sl_outcome sl_plugin_wait_device(sl_plugin_card *c);
sl_outcome sl_plugin_wait_stream(sl_plugin_card *c, uintptr_t stream);
sl_outcome sl_plugin_query_stream(sl_plugin_card *c, uintptr_t stream);
sl_outcome sl_plugin_stream_wait_event(sl_plugin_card *c, uintptr_t stream, uintptr_t event);
sl_outcome sl_plugin_new_event(sl_plugin_card *c);
sl_outcome sl_plugin_destroy_event(sl_plugin_card *c, uintptr_t event);
sl_outcome sl_plugin_record_event(sl_plugin_card *c, uintptr_t event, uintptr_t stream);
sl_outcome sl_plugin_wait_event(sl_plugin_card *c, uintptr_t event);
sl_outcome sl_plugin_query_event(sl_plugin_card *c, uintptr_t event);

#ifdef __cplusplus
}
#endif

#endif
