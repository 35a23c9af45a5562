// The example plugin, with an allocator that crashes as $CRASH says.
#undef InitPlugin
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unwind.h>

#include "sluice_plugin.h"

#define OWN_FRAME __attribute__((noinline))

void example_init(sluice_plugin_params *params);

static int *volatile nowhere;
static void (*volatile bad_function)(void);

static inline __attribute__((always_inline)) void poke(void) {
	*nowhere = 1; // poke
}

static OWN_FRAME void write_nowhere(void) {
	poke(); // write_nowhere
}

static OWN_FRAME void call_nowhere(uintptr_t address) {
	bad_function = (void (*)(void))address;
	bad_function(); // call_nowhere
}

static OWN_FRAME void smash_stack(void) {
	((volatile uintptr_t *)__builtin_frame_address(0))[1] = 0x1234; // the return address
	*nowhere = 1; // smash_stack
}

static OWN_FRAME void free_twice(void) {
	void *volatile block = malloc(5000), *volatile neighbour = malloc(5000);
	free(block);
	free(block); // free_twice
	free(neighbour);
}

void __register_frame(void *table);

static _Unwind_Reason_Code next_frame(struct _Unwind_Context *frame, void *unused) {
	(void)frame, (void)unused;
	return _URC_NO_REASON;
}

// The unwinder reads a JIT compiler's tables under a lock, and this one is gone by then.
static OWN_FRAME void crash_in_unwinder(void) {
	uint32_t *table = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	table[0] = 12; // the length of its one entry
	__register_frame(table);
	mprotect(table, 4096, PROT_NONE);
	_Unwind_Backtrace(next_frame, NULL);
	*nowhere = 1; // for an unwinder that did not read the table
}

struct hook_argument {
	uintptr_t context, signal_context, *pcs;
};

// A traceback hook that finds no frames.
void other_hook(struct hook_argument *stack) { stack->pcs[0] = 0; }

OWN_FRAME void crash_as_told(const char *how) {
	if (strcmp(how, "write") == 0) {
		write_nowhere(); // crash_as_told
	} else if (strcmp(how, "null call") == 0) {
		call_nowhere(0);
	} else if (strcmp(how, "wild call") == 0) {
		call_nowhere(0x1234);
	} else if (strcmp(how, "smash") == 0) {
		smash_stack();
	} else if (strcmp(how, "double free") == 0) {
		free_twice();
	} else if (strcmp(how, "in the unwinder") == 0) {
		crash_in_unwinder();
	}
}

static sluice_status allocate(sluice_device *device, void **memory, size_t size) {
	(void)device, (void)memory, (void)size;
	crash_as_told(getenv("CRASH")); // allocate
	return SLUICE_FAILED;
}

void InitPlugin(sluice_plugin_params *params) {
	example_init(params);
	params->table->device_memory_allocate = allocate;
}
