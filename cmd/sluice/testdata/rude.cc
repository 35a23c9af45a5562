// The example plugin with the worst habits of real ones: it prints on standard
// output, does not tell its capacity, and exits when an allocation fails.
#undef InitPlugin
#include <cstdio>
#include <cstdlib>
#include <iostream>

#include "sluice_plugin.h"

extern "C" void example_init(sluice_plugin_params *params);

static sluice_plugin_table example;

static sluice_status initialize() {
	std::printf("hello from stdio\n");
	std::cout << "hello from iostream\n";
	return example.initialize != nullptr ? example.initialize() : SLUICE_SUCCESS;
}

static sluice_status allocate(sluice_device *device, void **memory, size_t size) {
	if (std::getenv("RUDE_CRASH") != nullptr) {
		std::abort();
	}
	if (size > (1 << 30) || example.device_memory_allocate(device, memory, size) != SLUICE_SUCCESS) {
		std::exit(-1);
	}
	return SLUICE_SUCCESS;
}

// Small buffers keep the tests quick.
static sluice_status max_alloc_size(sluice_device *, size_t *size) {
	*size = 128 << 10;
	return SLUICE_SUCCESS;
}

void InitPlugin(sluice_plugin_params *params) {
	example_init(params);
	if (params->device_type == nullptr) {
		return;
	}
	example = *params->table;
	params->device_type = "rude";
	params->table->initialize = initialize;
	params->table->device_memory_allocate = allocate;
	params->table->device_memory_stats = nullptr;
	params->table->query_event = nullptr;
	params->table->device_max_alloc_size = std::getenv("RUDE_CRAMPED") != nullptr ? max_alloc_size : nullptr;
}
