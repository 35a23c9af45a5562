//go:build fake

// The parts of a call that are the same for every vendor.
#include "face.h"

void *sim_lookup(const sim_symbol *const *tables, size_t n, const char *name) {
	for (size_t i = 0; i < n; i++)
		for (const sim_symbol *s = tables[i]; s->name; s++)
			if (!strcmp(s->name, name)) return (void *)s->function;
	return NULL;
}

int sim_end(sim_call *c, int code) {
	sim_call_end(c, code);
	sim_unlock();
	return code;
}

int sim_code(const sim_call *c, sim_status status) {
	const sim_face *face = c->device->face;
	switch (status) {
	case SIM_OK: return 0;
	case SIM_INVALID: return face->invalid;
	case SIM_NO_MEMORY: return c->record.kind == SIM_HOST_ALLOC ? face->no_pinned_memory : face->no_memory;
	case SIM_NOT_READY: return face->not_ready;
	default: return c->device->sticky;
	}
}

uint64_t sim_bind_time(void) {
	static _Thread_local uint64_t binds;
	return ++binds;
}

void sim_report_dead(sim_call *c, const char *what, uint64_t handle) {
	sim_report(c->device, SIM_DEAD_HANDLE, "%s names %#" PRIx64 ", which is no live %s", c->record.name, handle, what);
}

bool sim_misplaced(const sim_call *c, sim_handle_kind kind, const sim_device *current) {
	uint64_t handle = kind == SIM_STREAMS ? c->record.stream : c->record.event;
	sim_device *owner = sim_device_find(sim_handle_device(handle, kind));
	if (!owner || owner == current) return false;
	sim_report(owner, SIM_WRONG_DEVICE, "%s names its %s %#" PRIx64 " while the thread's device is %s", c->record.name,
		kind == SIM_STREAMS ? "stream" : "event", handle, current ? current->name : "unset");
	return true;
}

bool sim_foreign_address(const sim_call *c) {
	const sim_device *owner = sim_device_at(c->device->face, c->record.addr);
	if (!owner || owner == c->device) return false;
	sim_report(c->device, SIM_WRONG_DEVICE, "%s of %#" PRIx64 ", an address of %s", c->record.name, c->record.addr, owner->name);
	return true;
}

int sim_find_stream(sim_call *c, bool null_is_default, sim_stream **s) {
	uint64_t handle = c->record.stream;
	*s = !handle && null_is_default ? sim_stream_default(c->device) : sim_handle_get(c->device, SIM_STREAMS, handle);
	if (!*s) sim_report_dead(c, "stream", handle);
	return *s ? 0 : c->device->face->invalid;
}

int sim_find_event(sim_call *c, sim_event **e) {
	*e = sim_handle_get(c->device, SIM_EVENTS, c->record.event);
	if (!*e) sim_report_dead(c, "event", c->record.event);
	return *e ? 0 : c->device->face->invalid;
}

int sim_copy_on(sim_call *c, sim_stream *s, sim_place dst, sim_place src) {
	sim_status status = sim_copy(c, s, dst, src, c->record.size, s->direct);
	sim_stream_settle(s);
	return sim_code(c, status);
}

int sim_copy_direct(sim_call *c, sim_place dst, sim_place src) { return sim_copy_on(c, sim_stream_direct(c->device), dst, src); }

void sim_destroy_idle_stream(sim_call *c, sim_stream *s) {
	if (s->seen < s->tail) sim_report(c->device, SIM_MISUSE, "%s of %s before the host knows that its work has run", c->record.name, s->name);
	sim_stream_destroy(s);
}
