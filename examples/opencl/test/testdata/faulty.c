/* The example plugin with slow copies, and with the fault that $PLANTED_FAULT names. */
#define InitPlugin example_init
#include "../../plugin.c"
#undef InitPlugin

#include <string.h>
#include <time.h>

static void CL_CALLBACK sleep_briefly(void *unused) {
	(void)unused;
	nanosleep(&(struct timespec){.tv_nsec = 3 * 1000 * 1000}, NULL);
}

/* A copy that waits behind a sleep is still pending long after the call returns,
 * and takes no CPU meanwhile. So a missing wait shows on a busy machine too. */
static sluice_status slow_copy(sluice_device *device, sluice_stream stream, void *dst, const void *src, size_t size) {
	cl_int error = clEnqueueNativeKernel(queue_of(stream), sleep_briefly, NULL, 0, 0, NULL, NULL, 0, NULL, NULL);
	return error == CL_SUCCESS ? copy_async(device, stream, dst, src, size) : status_of(error);
}

static sluice_status ignore_stream_wait(sluice_device *device, sluice_stream stream, sluice_event event) {
	(void)device, (void)stream, (void)event;
	return SLUICE_SUCCESS;
}

static sluice_status claim_done(sluice_device *device, sluice_event event) {
	(void)device, (void)event;
	return SLUICE_SUCCESS;
}

static bool planted(const char *fault) {
	const char *chosen = getenv("PLANTED_FAULT");
	return chosen != NULL && strcmp(chosen, fault) == 0;
}

void InitPlugin(sluice_plugin_params *params) {
	example_init(params);
	if (params->device_type == NULL)
		return;
	sluice_plugin_table *table = params->table;
	table->async_memory_copy_h2d = slow_copy;
	table->async_memory_copy_d2h = slow_copy;
	table->async_memory_copy_d2d = slow_copy;
	if (planted("stream_wait_event"))
		table->stream_wait_event = ignore_stream_wait;
	if (planted("query_event"))
		table->query_event = claim_done;
	if (planted("synchronize_event"))
		table->synchronize_event = claim_done;
}
