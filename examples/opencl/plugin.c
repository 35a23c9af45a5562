/* A sluice plugin for OpenCL devices with fine-grained shared virtual memory.
 *
 *   cc -O2 -shared -fPIC -pthread -I customdevice -o libopencl_plugin.so examples/opencl/plugin.c -lOpenCL
 *   sluice smoke --plugin ./libopencl_plugin.so
 *
 * A card is an OpenCL device with a context of its own, an address is an SVM
 * pointer, and a stream is an in-order cl_command_queue. README.md says which
 * slots stay empty, and why.
 */
#define _POSIX_C_SOURCE 200809L
#define CL_TARGET_OPENCL_VERSION 200

#include <CL/cl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>

#include "sluice_plugin.h"

enum { MAX_PLATFORMS = 16, MAX_CARDS = 64 };

/* Only initialize and init_device write a card, before any slot that reads it
 * can run. The one exception is allocated, which is atomic. */
struct card {
	cl_device_id device;
	size_t capacity, max_alloc, alignment;
	cl_context context;
	cl_command_queue sync_queue; /* for the synchronous slots, which have no stream */
	atomic_size_t allocated;
};

static struct card cards[MAX_CARDS];
static size_t card_count;

/* OpenCL has no current device, but the host expects to read back what it set. */
static _Thread_local int current_id = -1;

/* Statuses */

static sluice_status status_of(cl_int error) {
	switch (error) {
	case CL_SUCCESS:
		return SLUICE_SUCCESS;
	case CL_OUT_OF_RESOURCES:
	case CL_OUT_OF_HOST_MEMORY:
	case CL_MEM_OBJECT_ALLOCATION_FAILURE:
	case CL_DEVICE_NOT_AVAILABLE:
		return SLUICE_FAILED;
	case CL_MEM_COPY_OVERLAP:
		return SLUICE_ERROR;
	default:
		/* The CL_INVALID_* codes count down from CL_INVALID_VALUE. */
		if (error <= CL_INVALID_VALUE && error >= CL_INVALID_DEVICE_QUEUE)
			return SLUICE_ERROR;
		return SLUICE_INTERNAL_ERROR;
	}
}

/* Cards */

static bool read_info(cl_device_id device, cl_device_info name, void *value, size_t size) {
	return clGetDeviceInfo(device, name, size, value, NULL) == CL_SUCCESS;
}

/* Pinned memory must be usable by the host with no map call, which takes
 * fine-grained buffers. A device from before OpenCL 2.0 fails the first query. */
static void add_card_if_suitable(cl_device_id device) {
	cl_device_svm_capabilities svm;
	cl_ulong capacity, max_alloc;
	cl_uint alignment_bits;
	if (!read_info(device, CL_DEVICE_SVM_CAPABILITIES, &svm, sizeof svm) ||
	    !(svm & CL_DEVICE_SVM_FINE_GRAIN_BUFFER) ||
	    !read_info(device, CL_DEVICE_GLOBAL_MEM_SIZE, &capacity, sizeof capacity) ||
	    !read_info(device, CL_DEVICE_MAX_MEM_ALLOC_SIZE, &max_alloc, sizeof max_alloc) ||
	    !read_info(device, CL_DEVICE_MEM_BASE_ADDR_ALIGN, &alignment_bits, sizeof alignment_bits))
		return;
	struct card *card = &cards[card_count++];
	card->device = device;
	card->capacity = capacity;
	card->max_alloc = max_alloc;
	card->alignment = alignment_bits / 8;
}

/* A platform that cannot list its devices has none, and does not hide the others. */
static void find_cards(void) {
	cl_platform_id platforms[MAX_PLATFORMS];
	cl_uint platform_count;
	if (clGetPlatformIDs(MAX_PLATFORMS, platforms, &platform_count) != CL_SUCCESS)
		return;
	for (cl_uint p = 0; p < platform_count && p < MAX_PLATFORMS; p++) {
		cl_device_id devices[MAX_CARDS];
		cl_uint device_count;
		if (clGetDeviceIDs(platforms[p], CL_DEVICE_TYPE_ALL, MAX_CARDS, devices, &device_count) != CL_SUCCESS)
			continue;
		for (cl_uint d = 0; d < device_count && d < MAX_CARDS && card_count < MAX_CARDS; d++)
			add_card_if_suitable(devices[d]);
	}
}

static sluice_status initialize(void) {
	find_cards();
	return SLUICE_SUCCESS;
}

static sluice_status get_device_count(size_t *count) {
	*count = card_count;
	return SLUICE_SUCCESS;
}

static sluice_status get_device_list(size_t *ids) {
	for (size_t id = 0; id < card_count; id++)
		ids[id] = id;
	return SLUICE_SUCCESS;
}

static bool exists(const sluice_device *device) { return device->id >= 0 && (size_t)device->id < card_count; }

/* Every slot but init_device and set_device gets a device that those accepted. */
static struct card *card_of(const sluice_device *device) { return &cards[device->id]; }

static sluice_status init_device(sluice_device *device) {
	if (!exists(device))
		return SLUICE_ERROR;
	struct card *card = card_of(device);
	cl_platform_id platform;
	cl_int error = clGetDeviceInfo(card->device, CL_DEVICE_PLATFORM, sizeof platform, &platform, NULL);
	if (error != CL_SUCCESS)
		return status_of(error);
	const cl_context_properties properties[] = {CL_CONTEXT_PLATFORM, (cl_context_properties)platform, 0};
	cl_context context = clCreateContext(properties, 1, &card->device, NULL, NULL, &error);
	if (error != CL_SUCCESS)
		return status_of(error);
	cl_command_queue queue = clCreateCommandQueueWithProperties(context, card->device, NULL, &error);
	if (error != CL_SUCCESS) {
		clReleaseContext(context);
		return status_of(error);
	}
	card->context = context;
	card->sync_queue = queue;
	return SLUICE_SUCCESS;
}

static sluice_status set_device(sluice_device *device) {
	if (!exists(device))
		return SLUICE_ERROR;
	current_id = device->id;
	return SLUICE_SUCCESS;
}

static sluice_status get_device(sluice_device *device) {
	device->id = current_id;
	return SLUICE_SUCCESS;
}

/* Memory */

/* Many drivers commit memory only when it is first used, so that clSVMAlloc
 * succeeds on a full card. Counting the bytes makes it fail while the pool can
 * still give back its cache and try again. */
static sluice_status allocate(sluice_device *device, void **memory, size_t size) {
	struct card *card = card_of(device);
	size_t before = atomic_load(&card->allocated);
	do {
		if (size > card->capacity - before)
			return SLUICE_FAILED;
	} while (!atomic_compare_exchange_weak(&card->allocated, &before, before + size));
	/* Coarse-grained memory is the kind that a discrete card keeps on board. */
	*memory = clSVMAlloc(card->context, CL_MEM_READ_WRITE, size, 0);
	if (*memory != NULL)
		return SLUICE_SUCCESS;
	atomic_fetch_sub(&card->allocated, size);
	return SLUICE_FAILED;
}

/* clSVMFree does not wait for queued work. The pool frees only idle memory. */
static sluice_status deallocate(sluice_device *device, void *memory, size_t size) {
	struct card *card = card_of(device);
	clSVMFree(card->context, memory);
	atomic_fetch_sub(&card->allocated, size);
	return SLUICE_SUCCESS;
}

static sluice_status allocate_pinned(sluice_device *device, void **memory, size_t size) {
	*memory = clSVMAlloc(card_of(device)->context, CL_MEM_READ_WRITE | CL_MEM_SVM_FINE_GRAIN_BUFFER, size, 0);
	return *memory != NULL ? SLUICE_SUCCESS : SLUICE_FAILED;
}

static sluice_status deallocate_pinned(sluice_device *device, void *memory, size_t size) {
	(void)size;
	clSVMFree(card_of(device)->context, memory);
	return SLUICE_SUCCESS;
}

/* OpenCL cannot say what is free, so this leaves out what others have taken. */
static sluice_status memory_stats(sluice_device *device, size_t *total, size_t *available) {
	struct card *card = card_of(device);
	*total = card->capacity;
	*available = card->capacity - atomic_load(&card->allocated);
	return SLUICE_SUCCESS;
}

static sluice_status min_chunk_size(sluice_device *device, size_t *size) {
	*size = card_of(device)->alignment;
	return SLUICE_SUCCESS;
}

static sluice_status max_alloc_size(sluice_device *device, size_t *size) {
	*size = card_of(device)->max_alloc;
	return SLUICE_SUCCESS;
}

/* Streams */

static cl_command_queue queue_of(sluice_stream stream) { return (cl_command_queue)stream; }

/* A driver may hold commands back until a flush. A query of them, or another
 * queue's wait for them, would then never end. */
static sluice_status submit(sluice_stream stream, cl_int enqueue_error) {
	if (enqueue_error != CL_SUCCESS)
		return status_of(enqueue_error);
	/* The command cannot be taken back, so the host must not go on as if it had been refused. */
	return clFlush(queue_of(stream)) == CL_SUCCESS ? SLUICE_SUCCESS : SLUICE_INTERNAL_ERROR;
}

static sluice_status create_stream(sluice_device *device, sluice_stream *stream) {
	struct card *card = card_of(device);
	cl_int error;
	*stream = (sluice_stream)clCreateCommandQueueWithProperties(card->context, card->device, NULL, &error);
	return status_of(error);
}

static sluice_status destroy_stream(sluice_device *device, sluice_stream stream) {
	(void)device;
	return status_of(clReleaseCommandQueue(queue_of(stream)));
}

static sluice_status synchronize_stream(sluice_device *device, sluice_stream stream) {
	(void)device;
	return status_of(clFinish(queue_of(stream)));
}

/* Copies and fills. SVM calls take host and device pointers alike, so one
 * function serves all three directions. */

static sluice_status copy_async(sluice_device *device, sluice_stream stream, void *dst, const void *src, size_t size) {
	(void)device;
	return submit(stream, clEnqueueSVMMemcpy(queue_of(stream), CL_FALSE, dst, src, size, 0, NULL, NULL));
}

/* Waits for a command, and gives up the reference to its event. If the wait
 * fails, the command has either failed or may still be running. */
static sluice_status await_and_release(cl_event event) {
	cl_int error = clWaitForEvents(1, &event);
	clReleaseEvent(event);
	return error == CL_SUCCESS ? SLUICE_SUCCESS : SLUICE_INTERNAL_ERROR;
}

static sluice_status copy(sluice_device *device, void *dst, const void *src, size_t size) {
	cl_event done;
	cl_int error = clEnqueueSVMMemcpy(card_of(device)->sync_queue, CL_FALSE, dst, src, size, 0, NULL, &done);
	return error == CL_SUCCESS ? await_and_release(done) : status_of(error);
}

static sluice_status fill(sluice_device *device, void *memory, unsigned char value, size_t size) {
	cl_event done;
	cl_int error = clEnqueueSVMMemFill(card_of(device)->sync_queue, memory, &value, sizeof value, size, 0, NULL, &done);
	return error == CL_SUCCESS ? await_and_release(done) : status_of(error);
}

/* Events. The host records an event many times, but a cl_event belongs to one
 * command. So a handle is a box that holds the marker of the latest record. */

struct sluice_event_st {
	pthread_mutex_t lock;
	cl_event marker; /* NULL until the first record; such an event counts as done */
};

/* Returns the marker, or NULL. The caller's own reference keeps it alive if
 * another thread records the event again, so no wait needs to hold the lock. */
static cl_event retain_marker(sluice_event event) {
	pthread_mutex_lock(&event->lock);
	cl_event marker = event->marker;
	if (marker != NULL)
		clRetainEvent(marker);
	pthread_mutex_unlock(&event->lock);
	return marker;
}

/* Takes over the caller's reference to the new marker, which may be NULL. */
static void replace_marker(sluice_event event, cl_event marker) {
	pthread_mutex_lock(&event->lock);
	cl_event earlier = event->marker;
	event->marker = marker;
	pthread_mutex_unlock(&event->lock);
	if (earlier != NULL)
		clReleaseEvent(earlier);
}

static sluice_status create_event(sluice_device *device, sluice_event *event) {
	(void)device;
	sluice_event box = calloc(1, sizeof *box);
	if (box == NULL || pthread_mutex_init(&box->lock, NULL) != 0) {
		free(box);
		return SLUICE_FAILED;
	}
	*event = box;
	return SLUICE_SUCCESS;
}

static sluice_status destroy_event(sluice_device *device, sluice_event event) {
	(void)device;
	replace_marker(event, NULL);
	pthread_mutex_destroy(&event->lock);
	free(event);
	return SLUICE_SUCCESS;
}

static sluice_status record_event(sluice_device *device, sluice_stream stream, sluice_event event) {
	(void)device;
	cl_event marker;
	cl_int error = clEnqueueMarkerWithWaitList(queue_of(stream), 0, NULL, &marker);
	sluice_status status = submit(stream, error);
	if (error == CL_SUCCESS)
		replace_marker(event, marker);
	return status;
}

/* Here FAILED means "not yet", so no real failure may be reported that way. */
static sluice_status query_event(sluice_device *device, sluice_event event) {
	(void)device;
	cl_event marker = retain_marker(event);
	if (marker == NULL)
		return SLUICE_SUCCESS;
	cl_int state;
	cl_int error = clGetEventInfo(marker, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof state, &state, NULL);
	clReleaseEvent(marker);
	if (error != CL_SUCCESS || state < 0) /* a negative state is the error that ended the command */
		return SLUICE_INTERNAL_ERROR;
	return state == CL_COMPLETE ? SLUICE_SUCCESS : SLUICE_FAILED;
}

static sluice_status synchronize_event(sluice_device *device, sluice_event event) {
	(void)device;
	cl_event marker = retain_marker(event);
	return marker != NULL ? await_and_release(marker) : SLUICE_SUCCESS;
}

static sluice_status stream_wait_event(sluice_device *device, sluice_stream stream, sluice_event event) {
	(void)device;
	cl_event marker = retain_marker(event);
	if (marker == NULL)
		return SLUICE_SUCCESS;
	cl_int error = clEnqueueBarrierWithWaitList(queue_of(stream), 1, &marker, NULL);
	clReleaseEvent(marker);
	return submit(stream, error);
}

void InitPlugin(sluice_plugin_params *params) {
	sluice_plugin_table *table = sluice_plugin_begin(params, "opencl");
	if (table == NULL)
		return;
	table->initialize = initialize;
	table->get_device_count = get_device_count;
	table->get_device_list = get_device_list;
	table->init_device = init_device;
	table->set_device = set_device;
	table->get_device = get_device;

	table->device_memory_allocate = allocate;
	table->device_memory_deallocate = deallocate;
	table->host_memory_allocate = allocate_pinned;
	table->host_memory_deallocate = deallocate_pinned;
	table->device_memory_stats = memory_stats;
	table->device_min_chunk_size = min_chunk_size;
	table->device_max_alloc_size = max_alloc_size;

	table->create_stream = create_stream;
	table->destroy_stream = destroy_stream;
	table->synchronize_stream = synchronize_stream;

	table->memory_copy_h2d = copy;
	table->memory_copy_d2h = copy;
	table->memory_copy_d2d = copy;
	table->async_memory_copy_h2d = copy_async;
	table->async_memory_copy_d2h = copy_async;
	table->async_memory_copy_d2d = copy_async;
	table->device_memory_set = fill;

	table->create_event = create_event;
	table->destroy_event = destroy_event;
	table->record_event = record_event;
	table->query_event = query_event;
	table->synchronize_event = synchronize_event;
	table->stream_wait_event = stream_wait_event;
}
