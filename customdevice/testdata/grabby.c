/* The example plugin, with an SDK that takes signals whenever it gets the chance
 * and passes none of them on. */
#undef InitPlugin
#include <signal.h>

#include "sluice_plugin.h"

void example_init(sluice_plugin_params *params);

static sluice_plugin_table example;

static void swallow(int number) { (void)number; }

static void grab(int number, int flags) {
	struct sigaction action = {.sa_handler = swallow, .sa_flags = flags};
	sigaction(number, &action, NULL);
}

__attribute__((constructor)) static void on_load(void) { grab(SIGUSR1, SA_ONSTACK); }

static sluice_status initialize(void) {
	grab(SIGQUIT, 0);
	grab(SIGSEGV, SA_RESETHAND);
	return SLUICE_SUCCESS;
}

static sluice_status init_device(sluice_device *device) {
	(void)device;
	signal(SIGHUP, SIG_IGN);
	return SLUICE_SUCCESS;
}

static sluice_status allocate(sluice_device *device, void **memory, size_t size) {
	grab(SIGTERM, 0);
	return example.device_memory_allocate(device, memory, size);
}

void InitPlugin(sluice_plugin_params *params) {
	example_init(params);
	example = *params->table;
	params->table->initialize = initialize;
	params->table->init_device = init_device;
	params->table->device_memory_allocate = allocate;
}
