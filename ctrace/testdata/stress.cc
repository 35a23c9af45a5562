// The example plugin, with an allocator that does all that has hung profilers:
// it throws, after registering frames as a JIT does, and it loads a library.
#undef InitPlugin
#include <dlfcn.h>
#include <link.h>

#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <new>

#include "sluice_plugin.h"

extern "C" void example_init(sluice_plugin_params *params);
extern "C" void __register_frame(void *eh_frame);

static decltype(sluice_plugin_table::device_memory_allocate) example_allocate;

// Finds this library's .eh_frame, whose offset follows the four bytes that start its index.
static int register_own_frames(dl_phdr_info *object, size_t, void *base) {
	for (int i = 0; object->dlpi_addr == reinterpret_cast<uintptr_t>(base) && i < object->dlpi_phnum; i++) {
		if (object->dlpi_phdr[i].p_type == PT_GNU_EH_FRAME) {
			char *field = static_cast<char *>(base) + object->dlpi_phdr[i].p_vaddr + 4;
			int32_t offset;
			std::memcpy(&offset, field, sizeof offset);
			__register_frame(field + offset);
			return 1;
		}
	}
	return 0;
}

static sluice_status allocate(sluice_device *device, void **memory, size_t size) {
	void *library = dlopen(std::getenv("SPARE_LIBRARY"), RTLD_NOW);
	if (library == nullptr || dlclose(library) != 0) {
		std::abort();
	}
	for (int i = 0; i < 100; i++) {
		try {
			throw std::bad_alloc();
		} catch (const std::bad_alloc &) {
		}
	}
	return size > (4 << 20) ? SLUICE_FAILED : example_allocate(device, memory, size);
}

void InitPlugin(sluice_plugin_params *params) {
	example_init(params);
	if (params->device_type == nullptr || params->table->device_memory_allocate == allocate) {
		return;
	}
	example_allocate = params->table->device_memory_allocate;
	params->table->device_memory_allocate = allocate;

	Dl_info self;
	if (dladdr(reinterpret_cast<void *>(allocate), &self) == 0 || dl_iterate_phdr(register_own_frames, self.dli_fbase) == 0) {
		std::abort();
	}
}
