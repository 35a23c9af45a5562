//go:build fake

// Graph capture, as far as it restricts other calls. Captured work is dropped,
// no graph is made, and a capture cannot spread to a second stream.
#include "cuda_face.h"

enum { GLOBAL, THREAD_LOCAL, RELAXED };

typedef struct {
	uint64_t number;
	uint32_t device;
	uint64_t stream; // its serial
	uint64_t thread;
	int mode;
	bool blocking, ruined;
} capture;

static struct {
	capture *at;
	size_t n, cap;
} captures;

static _Thread_local int thread_mode;

#define EACH(k) for (capture *k = captures.at; k && k < captures.at + captures.n; k++)

static capture *capture_of(const sim_stream *s) {
	EACH(k) if (k->stream == s->serial) return k;
	return NULL;
}

static capture *numbered(uint64_t number) {
	EACH(k) if (k->number == number) return k;
	return NULL;
}

static uint64_t add(const sim_stream *s, int mode, uint64_t thread) {
	static uint64_t made;
	SIM_GROW(&captures);
	captures.at[captures.n++] = (capture){++made, s->device->id, s->serial, thread, mode, s->blocking, false};
	return made;
}

static void end(capture *k) { *k = captures.at[--captures.n]; }

static int ruin(sim_call *c, capture *k, int code, const char *why) {
	if (k) k->ruined = true;
	sim_report(c->device, SIM_BROKEN_CAPTURE, "%s %s", c->record.name, why);
	return code;
}

// A real capture restricts the whole process. A private device stands for a
// process of its own, or parallel tests would ruin each other's captures.
static bool same_process(const capture *k, const sim_device *d) {
	const sim_device *home = sim_device_find(k->device);
	return home && (home == d || (!home->private && !d->private));
}

int sim_cu_unsafe(sim_call *c) {
	if (thread_mode == RELAXED) return CU_SUCCESS;
	EACH(k) {
		bool bars = k->thread == sim_thread() ? k->mode != RELAXED : k->mode == GLOBAL && thread_mode == GLOBAL;
		if (bars && same_process(k, c->device))
			return ruin(c, k, CU_STREAM_CAPTURE_UNSUPPORTED, "during a capture, from a thread that is not in relaxed mode");
	}
	return CU_SUCCESS;
}

// The capture that makes s unusable, if s is the legacy stream.
static capture *blocking_capture(const sim_stream *s) {
	EACH(k) if (s == s->device->default_stream && k->blocking && k->device == s->device->id) return k;
	return NULL;
}

static int check_legacy(sim_call *c, const sim_stream *s) {
	capture *k = blocking_capture(s);
	return k ? ruin(c, k, CU_STREAM_CAPTURE_IMPLICIT, "uses the default stream while a blocking stream captures") : CU_SUCCESS;
}

int sim_cu_capture_work(sim_call *c, sim_stream *s, uint64_t *number) {
	const capture *k = capture_of(s);
	if (!k) return check_legacy(c, s);
	*number = k->number;
	return k->ruined ? CU_STREAM_CAPTURE_INVALIDATED : CU_SUCCESS;
}

int sim_cu_capture_wait(sim_call *c, sim_stream *s) {
	EACH(k) {
		if (s ? k->stream == s->serial : k->device == c->device->id)
			return ruin(c, k, CU_STREAM_CAPTURE_UNSUPPORTED, "asks about a stream that is capturing");
	}
	int r = s ? check_legacy(c, s) : CU_SUCCESS;
	return r ? r : sim_cu_unsafe(c);
}

// NVIDIA's own code avoids such questions, and cuStreamGetDevice is known to ruin a capture.
int sim_cu_capture_query(sim_call *c, const sim_stream *s) {
	capture *k = capture_of(s);
	return k ? ruin(c, k, CU_STREAM_CAPTURE_UNSUPPORTED, "asks about a stream that is capturing") : CU_SUCCESS;
}

int sim_cu_capture_event(sim_call *c, const sim_event *e) {
	if (!e->capture) return sim_cu_unsafe(c);
	return ruin(c, numbered(e->capture), CU_CAPTURED_EVENT, "asks about an event that was last recorded in a capture");
}

int sim_cu_capture_isolation(sim_call *c, uint64_t of_stream, uint64_t of_event) {
	if (of_stream == of_event) return CU_SUCCESS;
	return ruin(c, numbered(of_stream ? of_stream : of_event), CU_STREAM_CAPTURE_ISOLATION, "crosses the edge of a capture");
}

void sim_cu_capture_forget(const sim_device *d, const sim_stream *s) {
	for (size_t i = captures.n; i-- > 0;)
		if (s ? captures.at[i].stream == s->serial : captures.at[i].device == d->id) end(&captures.at[i]);
}

API cuThreadExchangeStreamCaptureMode(int *mode) {
	if (!mode || *mode < GLOBAL || *mode > RELAXED) return CU_INVALID_VALUE;
	int earlier = thread_mode;
	thread_mode = *mode;
	*mode = earlier;
	return CU_SUCCESS;
}

API cuStreamBeginCapture_v2(uint64_t stream, int mode) {
	sim_call c = CALL(SIM_CAPTURE, .stream = stream);
	sim_stream *s = NULL;
	sim_lock();
	int r = sim_cu_begin_stream(&c, &s);
	if (!r && (mode < GLOBAL || mode > RELAXED)) r = CU_INVALID_VALUE;
	if (!r && s == c.device->default_stream) r = CU_STREAM_CAPTURE_UNSUPPORTED;
	if (!r && capture_of(s)) r = CU_ILLEGAL_STATE;
	if (!r) add(s, mode, sim_thread());
	return sim_end(&c, r);
}

API cuStreamEndCapture(uint64_t stream, uint64_t *graph) {
	sim_call c = CALL(SIM_CAPTURE, .stream = stream);
	sim_stream *s = NULL;
	sim_lock();
	int r = sim_cu_begin_stream(&c, &s);
	capture *k = r ? NULL : capture_of(s);
	if (!r && !k) r = CU_ILLEGAL_STATE;
	if (!r && k->mode != RELAXED && k->thread != sim_thread())
		r = ruin(&c, k, CU_STREAM_CAPTURE_WRONG_THREAD, "on a thread that did not begin the capture");
	if (!r) {
		if (graph) *graph = k->ruined ? 0 : k->number;
		if (k->ruined) r = CU_STREAM_CAPTURE_INVALIDATED;
		end(k);
	}
	return sim_end(&c, r);
}

API cuStreamIsCapturing(uint64_t stream, int *status) {
	enum { NONE, ACTIVE, INVALIDATED };
	sim_call c = CALL(SIM_CAPTURE, .stream = stream);
	sim_stream *s = NULL;
	sim_lock();
	int r = sim_cu_begin_any_stream(&c, &s);
	if (!r && !status) r = CU_INVALID_VALUE;
	if (!r && blocking_capture(s)) r = CU_STREAM_CAPTURE_IMPLICIT;
	if (!r) {
		const capture *k = capture_of(s);
		*status = !k ? NONE : k->ruined ? INVALIDATED : ACTIVE;
	}
	return sim_end(&c, r);
}

uint64_t sim_cu_begin_foreign_capture(uint32_t id, uint64_t stream) {
	sim_lock();
	const sim_stream *s = sim_handle_get(sim_device_find(id), SIM_STREAMS, stream);
	uint64_t number = s && !capture_of(s) ? add(s, GLOBAL, 0) : 0;
	sim_unlock();
	return number;
}

bool sim_cu_end_foreign_capture(uint64_t number) {
	sim_lock();
	capture *k = numbered(number);
	bool valid = k && !k->ruined;
	if (k) end(k);
	sim_unlock();
	return valid;
}

const sim_symbol sim_cu_capture_symbols[] = {
	SYMBOL(cuThreadExchangeStreamCaptureMode), SYMBOL(cuStreamBeginCapture_v2), SYMBOL(cuStreamEndCapture),
	SYMBOL(cuStreamIsCapturing),
	{0},
};
