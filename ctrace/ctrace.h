#ifndef SLUICE_CTRACE_H
#define SLUICE_CTRACE_H

#include <stdbool.h>
#include <stdint.h>

// The arguments of the two hooks, laid out as runtime.SetCgoTraceback says.
struct ctrace_stack {
	uintptr_t context;
	uintptr_t signal_context;
	uintptr_t *pcs;
	uintptr_t max;
};

struct ctrace_symbol {
	uintptr_t pc;
	const char *file;
	uintptr_t line;
	const char *function;
	uintptr_t entry;
	uintptr_t more;
	uintptr_t data;
};

void sluice_ctrace_init(bool unwind);

// The hooks. Both may run in a signal handler, after a crash inside malloc.
void sluice_ctrace_collect(struct ctrace_stack *stack);
void sluice_ctrace_describe(struct ctrace_symbol *symbol);

// Says that the frames to be described next are those of a crash.
void sluice_ctrace_expect_crash(void);

#endif
