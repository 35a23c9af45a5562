//go:build fake

// What surrounds every driver call: counting, logging, and a test's rules.
#include "core.h"

uint64_t sim_rule_add(sim_device *d, sim_rule_spec spec, sim_stream *s) {
	static uint64_t rules_made;
	sim_rule *r = sim_new(sizeof *r), **end = &d->rules;
	*r = (sim_rule){.number = ++rules_made, .spec = spec, .stream = s};
	while (*end) end = &(*end)->next;
	*end = r;
	if (s) {
		s->refs++;
		s->pauses++;
	}
	if (spec.kind == SIM_PAUSE) d->pauses++;
	d->occupied += spec.bytes;
	return r->number;
}

sim_rule *sim_rule_find(sim_device *d, uint64_t number) {
	sim_rule *r = d->rules;
	while (r && r->number != number) r = r->next;
	return r;
}

void sim_rule_remove(sim_device *d, uint64_t number) {
	sim_rule **link = &d->rules;
	while (*link && (*link)->number != number) link = &(*link)->next;
	sim_rule *r = *link;
	if (!r) return;
	*link = r->next;
	if (r->stream) {
		r->stream->pauses--;
		sim_stream_unref(r->stream);
	}
	if (r->spec.kind == SIM_PAUSE) d->pauses--;
	d->occupied -= r->spec.bytes;
	sim_delete(r);
	sim_wake();
	sim_run_due();
}

// A backend binds the device around each of its calls, which would drown the
// calls that matter; so "any call" leaves binding out.
static bool matches(const sim_rule *r, sim_rule_kind kind, sim_call_kind call) {
	return r->spec.kind == kind && (r->spec.call == call || (r->spec.call == SIM_ANY_CALL && call != SIM_BIND));
}

static void stall(sim_device *d, sim_call_kind call) {
	for (;;) {
		bool held = false;
		for (sim_rule *r = d->rules; r; r = r->next) {
			if (!matches(r, SIM_STALL, call)) continue;
			held = true;
			if (!r->matches++) sim_wake();
		}
		if (!held) return;
		sim_sleep();
	}
}

static bool strikes(sim_device *d, sim_rule *r) {
	r->matches++;
	if (r->spec.nth) return r->matches == r->spec.nth;
	return r->spec.chance == 0 || (double)(sim_random(&d->fault_random) >> 11) * 0x1p-53 < r->spec.chance;
}

static int code_of(const sim_face *face, const sim_rule_spec *fault, sim_call_kind call) {
	if (fault->code) return fault->code;
	if (fault->sticky) return face->lost;
	if (fault->delay_ns) return 0;
	if (call == SIM_HOST_ALLOC) return face->no_pinned_memory;
	bool allocates = call == SIM_MALLOC || call == SIM_CREATE || call == SIM_RESERVE;
	return allocates ? face->no_memory : face->failed;
}

// Every fault counts the call, even if an earlier one has already failed it.
static int inject(sim_device *d, sim_call_kind call) {
	int code = 0;
	bool sticky = false;
	int64_t delay = 0;
	uint64_t slow_rule = 0;
	for (sim_rule *r = d->rules; r; r = r->next) {
		if (!matches(r, SIM_FAULT, call) || !strikes(d, r)) continue;
		if (!code || (r->spec.sticky && !sticky)) {
			code = code_of(d->face, &r->spec, call);
			sticky = r->spec.sticky;
		}
		if (r->spec.delay_ns > delay) {
			delay = r->spec.delay_ns;
			slow_rule = r->number;
		}
	}
	if (delay) {
		int64_t until = sim_now() + SIM_MIN(delay, INT64_MAX / 2);
		while (sim_rule_find(d, slow_rule) && sim_sleep_until(until)) continue;
	}
	if (sticky) sim_device_kill(d, code);
	return code;
}

// A dead device can still be named, bound and let go of.
static bool outlives_device(sim_call_kind call) {
	return call == SIM_BIND || call == SIM_DESCRIBE || call == SIM_OPEN || call == SIM_CLOSE;
}

int sim_call_begin(sim_call *c, sim_device *d) {
	sim_call_kind call = c->record.kind;
	c->device = d;
	d->refs++;
	d->calls_inside++;
	d->ledger.calls[call]++;
	if (call != SIM_BIND) d->ledger.calls[SIM_ANY_CALL]++;
	stall(d, call);
	int code = inject(d, call);
	bool makes_handle = call == SIM_STREAM_CREATE || call == SIM_EVENT_CREATE;
	if (!code && makes_handle && sim_memory_available(d) < d->config.handle_bytes) code = d->face->no_memory;
	return d->sticky && !outlives_device(call) ? d->sticky : code;
}

static void log_call(sim_device *d, sim_record record) {
	if (d->log.n < SIM_LOG_SIZE) {
		SIM_GROW(&d->log);
		d->log.at[d->log.n++] = record;
		return;
	}
	d->log.at[d->log.oldest] = record;
	d->log.oldest = (d->log.oldest + 1) % SIM_LOG_SIZE;
}

void sim_call_end(sim_call *c, int code) {
	sim_device *d = c->device;
	if (!d) return;
	c->record.code = code;
	if (c->record.kind != SIM_BIND) log_call(d, c->record);
	d->calls_inside--;
	sim_device_unref(d);
}
