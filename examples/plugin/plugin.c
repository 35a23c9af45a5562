/* A complete sluice plugin: two cards of 1 GiB, made of the host's memory.
 *
 *   cc -shared -fPIC -I customdevice -o libexample.so examples/plugin/plugin.c
 *   sluice smoke --plugin ./libexample.so
 *
 * It fills the required slots, and the two that tell the pool about memory. Its
 * work is done when a call returns, so events have nothing to remember. For a
 * real card, replace each body with the SDK's call and add the slots that smoke
 * reports missing.
 */
#define _POSIX_C_SOURCE 200112L

#include <stdlib.h>
#include <string.h>

#include "sluice_plugin.h"

enum { CARDS = 2, CAPACITY = 1 << 30, ALIGNMENT = 256 };

/* Slots run on many threads at once. */
static __thread int current = -1;
static size_t used[CARDS];

static sluice_status get_device_count(size_t *count) {
	*count = CARDS;
	return SLUICE_SUCCESS;
}

static sluice_status get_device_list(size_t *ids) {
	for (size_t i = 0; i < CARDS; i++)
		ids[i] = i;
	return SLUICE_SUCCESS;
}

static sluice_status set_device(sluice_device *device) {
	if (device->id < 0 || device->id >= CARDS)
		return SLUICE_ERROR;
	current = device->id;
	return SLUICE_SUCCESS;
}

static sluice_status get_device(sluice_device *device) {
	device->id = current;
	return SLUICE_SUCCESS;
}

static sluice_status allocate(sluice_device *device, void **memory, size_t size) {
	size_t *taken = &used[device->id];
	size_t before = __atomic_load_n(taken, __ATOMIC_RELAXED);
	do {
		if (size > CAPACITY - before)
			return SLUICE_FAILED; /* the pool gives back its cache and tries again */
	} while (!__atomic_compare_exchange_n(taken, &before, before + size, 0, __ATOMIC_RELAXED, __ATOMIC_RELAXED));
	if (posix_memalign(memory, ALIGNMENT, size) == 0)
		return SLUICE_SUCCESS;
	__atomic_sub_fetch(taken, size, __ATOMIC_RELAXED);
	return SLUICE_FAILED;
}

static sluice_status deallocate(sluice_device *device, void *memory, size_t size) {
	free(memory);
	__atomic_sub_fetch(&used[device->id], size, __ATOMIC_RELAXED);
	return SLUICE_SUCCESS;
}

static sluice_status memory_stats(sluice_device *device, size_t *total, size_t *available) {
	*total = CAPACITY;
	*available = CAPACITY - __atomic_load_n(&used[device->id], __ATOMIC_RELAXED);
	return SLUICE_SUCCESS;
}

static sluice_status min_chunk_size(sluice_device *device, size_t *size) {
	(void)device;
	*size = ALIGNMENT;
	return SLUICE_SUCCESS;
}

static sluice_status copy(sluice_device *device, void *dst, const void *src, size_t size) {
	(void)device;
	memcpy(dst, src, size);
	return SLUICE_SUCCESS;
}

static sluice_status create_event(sluice_device *device, sluice_event *event) {
	(void)device;
	*event = NULL;
	return SLUICE_SUCCESS;
}

static sluice_status record_event(sluice_device *device, sluice_stream stream, sluice_event event) {
	(void)device, (void)stream, (void)event;
	return SLUICE_SUCCESS;
}

static sluice_status event_is_done(sluice_device *device, sluice_event event) {
	(void)device, (void)event;
	return SLUICE_SUCCESS;
}

void InitPlugin(sluice_plugin_params *params) {
	sluice_plugin_table *table = sluice_plugin_begin(params, "example");
	if (table == NULL)
		return;
	table->get_device_count = get_device_count;
	table->get_device_list = get_device_list;
	table->set_device = set_device;
	table->get_device = get_device;

	table->device_memory_allocate = allocate;
	table->device_memory_deallocate = deallocate;
	table->device_memory_stats = memory_stats;
	table->device_min_chunk_size = min_chunk_size;

	table->memory_copy_h2d = copy;
	table->memory_copy_d2h = copy;
	table->memory_copy_d2d = copy;

	table->create_event = create_event;
	table->record_event = record_event;
	table->synchronize_event = event_is_done;
	table->destroy_event = event_is_done;
}
