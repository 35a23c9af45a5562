//go:build fake

// The record of broken rules.
#include "core.h"

#include <stdarg.h>
#include <unistd.h>

// One bug in a loop must not fill the host's memory.
enum { KEPT = 100 };

sim_violations sim_default_violations;

void sim_report(sim_device *d, const char *kind, const char *format, ...) {
	sim_violation v = {.kind = kind};
	int prefix = d ? snprintf(v.text, sizeof v.text, "%s: ", d->name) : 0;
	va_list args;
	va_start(args, format);
	vsnprintf(v.text + prefix, sizeof v.text - (size_t)prefix, format, args);
	va_end(args);
#ifdef SIM_SHARED
	// At once, because a Go program runs no C exit handlers.
	fprintf(stderr, "sluice-sim: %s: %s\n", v.kind, v.text);
	_exit(70);
#endif
	sim_violations *list = d && d->private ? &d->violations : &sim_default_violations;
	if (list->n >= KEPT) return;
	SIM_GROW(list);
	list->at[list->n++] = v;
}
