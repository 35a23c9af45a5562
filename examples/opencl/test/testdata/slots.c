/* Calls the example's slots directly, to see what no host can: the statuses that
 * a failing driver leads to, and references that are never given back. */
#define _POSIX_C_SOURCE 200809L
#define CL_TARGET_OPENCL_VERSION 200
#include <CL/cl.h>
#include <assert.h>

static int references; /* to events, held by the plugin */
static cl_int refusal; /* unless it is CL_SUCCESS, the driver refuses with this */

static cl_int counted(cl_int error, const cl_event *event) {
	references += error == CL_SUCCESS && event != NULL;
	return error;
}

/* A macro is not expanded within itself, so each of these wraps the real call. */
#define clRetainEvent(e) (references++, clRetainEvent(e))
#define clReleaseEvent(e) (references--, clReleaseEvent(e))
#define clSVMAlloc(...) (refusal ? NULL : clSVMAlloc(__VA_ARGS__))
#define clGetEventInfo(...) (refusal ? refusal : clGetEventInfo(__VA_ARGS__))
#define clEnqueueMarkerWithWaitList(q, n, list, e) counted(refusal ? refusal : clEnqueueMarkerWithWaitList(q, n, list, e), e)
#define clEnqueueSVMMemcpy(q, block, dst, src, size, n, list, e) counted(clEnqueueSVMMemcpy(q, block, dst, src, size, n, list, e), e)
#define clEnqueueSVMMemFill(q, dst, value, width, size, n, list, e) counted(clEnqueueSVMMemFill(q, dst, value, width, size, n, list, e), e)
#include "../../plugin.c"

static sluice_device first = {0};

static size_t available(void) {
	size_t total, bytes;
	assert(memory_stats(&first, &total, &bytes) == SLUICE_SUCCESS);
	return bytes;
}

static void out_of_memory_is_failed_and_costs_nothing(void) {
	size_t before = available();
	void *memory;
	assert(allocate(&first, &memory, before + 1) == SLUICE_FAILED);
	refusal = CL_OUT_OF_RESOURCES;
	assert(allocate(&first, &memory, 4096) == SLUICE_FAILED);
	assert(allocate_pinned(&first, &memory, 4096) == SLUICE_FAILED);
	refusal = CL_SUCCESS;
	assert(available() == before);
}

static void copies_and_fills_leave_nothing_behind(void) {
	size_t before = available();
	void *memory;
	char byte = 0;
	assert(allocate(&first, &memory, 4096) == SLUICE_SUCCESS && available() == before - 4096);
	assert(fill(&first, memory, 7, 4096) == SLUICE_SUCCESS);
	assert(copy(&first, &byte, memory, 1) == SLUICE_SUCCESS && byte == 7);
	assert(copy(&first, memory, (char *)memory + 1, 2) == SLUICE_ERROR); /* they overlap */
	assert(deallocate(&first, memory, 4096) == SLUICE_SUCCESS && available() == before);
	assert(references == 0);
}

static void an_event_follows_its_latest_record(void) {
	sluice_stream stream, other;
	sluice_event event;
	assert(create_stream(&first, &stream) == SLUICE_SUCCESS && create_stream(&first, &other) == SLUICE_SUCCESS);
	assert(create_event(&first, &event) == SLUICE_SUCCESS);
	assert(query_event(&first, event) == SLUICE_SUCCESS);
	assert(record_event(&first, stream, event) == SLUICE_SUCCESS && synchronize_event(&first, event) == SLUICE_SUCCESS);

	cl_event gate = clCreateUserEvent(cards[0].context, NULL);
	assert(clEnqueueBarrierWithWaitList(queue_of(stream), 1, &gate, NULL) == CL_SUCCESS);
	assert(record_event(&first, stream, event) == SLUICE_SUCCESS);
	assert(query_event(&first, event) == SLUICE_FAILED);

	refusal = CL_OUT_OF_HOST_MEMORY;
	assert(record_event(&first, other, event) == SLUICE_FAILED);
	assert(query_event(&first, event) == SLUICE_INTERNAL_ERROR); /* FAILED would have the host ask for ever */
	refusal = CL_SUCCESS;
	assert(query_event(&first, event) == SLUICE_FAILED); /* the refused record changed nothing */

	assert(stream_wait_event(&first, other, event) == SLUICE_SUCCESS);
	assert(clSetUserEventStatus(gate, CL_COMPLETE) == CL_SUCCESS);
	assert(synchronize_stream(&first, other) == SLUICE_SUCCESS && query_event(&first, event) == SLUICE_SUCCESS);
	assert(destroy_event(&first, event) == SLUICE_SUCCESS);
	assert(references == 0);
}

int main(void) {
	assert(initialize() == SLUICE_SUCCESS && init_device(&first) == SLUICE_SUCCESS);
	assert(set_device(&(sluice_device){(int)card_count}) == SLUICE_ERROR);
	out_of_memory_is_failed_and_costs_nothing();
	copies_and_fills_leave_nothing_behind();
	an_event_follows_its_latest_record();
	return 0;
}
