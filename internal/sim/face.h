//go:build fake

// What the faces have in common. A call takes the lock, goes through one of its
// face's begin functions, which sleep, and ends with sim_end whatever they return.
#ifndef SIM_FACE_H
#define SIM_FACE_H

#include "core.h"

// Compiled in, the functions must not clash with a real driver's.
#ifdef SIM_SHARED
#define API __attribute__((visibility("default"))) int
#else
#define API static int
#endif

#pragma GCC visibility push(hidden)

extern const sim_face sim_cu_face, sim_xpu_face, sim_plugin_face;

typedef struct {
	const char *name;
	void (*function)(void);
} sim_symbol;

#define SYMBOL(name) {#name, (void (*)(void))name}

// Each table ends with an empty entry.
void *sim_lookup(const sim_symbol *const *tables, size_t n, const char *name);

#define CALL(call, ...) ((sim_call){.record = {.name = __func__, .kind = call, __VA_ARGS__}})

int sim_end(sim_call *c, int code); // lets go of the lock
int sim_code(const sim_call *c, sim_status status);
uint64_t sim_bind_time(void); // rises with each call on one thread

void sim_report_dead(sim_call *c, const char *what, uint64_t handle);
// Reports it if the stream or event that c names is not of the current device.
bool sim_misplaced(const sim_call *c, sim_handle_kind kind, const sim_device *current);
// Reports it if the address that c names is plainly of another device than c.
bool sim_foreign_address(const sim_call *c);

// These return a vendor's code. The first two find what c names on its device.
int sim_find_stream(sim_call *c, bool null_is_default, sim_stream **s);
int sim_find_event(sim_call *c, sim_event **e);
// A copy that is complete when it returns, and ignores queued work.
int sim_copy_direct(sim_call *c, sim_place dst, sim_place src);
// A copy on s, which it settles.
int sim_copy_on(sim_call *c, sim_stream *s, sim_place dst, sim_place src);

// For drivers that do not promise to finish the work of a destroyed stream.
void sim_destroy_idle_stream(sim_call *c, sim_stream *s);

#pragma GCC visibility pop

#endif
