//go:build fake

// The XPU's memories and copies. No free or synchronous copy waits for a stream.
#include "xpu_face.h"

enum { MAIN = 0, L3 = 1, MMAPPABLE = 16, MAIN_HUGE = 17 };
enum { DEVICE_TO_HOST, HOST_TO_DEVICE, DEVICE_TO_DEVICE };

#define REGION (UINT64_C(4) << 30)
#define L3_ADDRESS UINT64_C(0xc0001000)
// One DMA list holds this many host pages. A real copy may be longer if its pages
// happen to be adjacent, but here they never are.
#define MAX_HOST_COPY (UINT64_C(87209) * 4096)

// For the calls that act at once, which a graph capture restricts.
static int begin(sim_call *c) {
	sim_xpu_lock();
	int r = sim_xpu_begin(c);
	return r ? r : sim_xpu_capture_unsafe(c);
}

// Addresses are physical, so there are no more of them than memory, and free
// pages that lie apart cannot serve one request.
static sim_arena arena_of(const sim_device *d, int kind) {
	if (kind == L3)
		return (sim_arena){.lo = L3_ADDRESS, .hi = L3_ADDRESS + sim_round_up((uint64_t)d->config.l3, XPU_L3_PAGE), .page = XPU_L3_PAGE, .l3 = true};
	sim_arena a = sim_main_arena(d);
	a.hi = a.lo + sim_round_up((uint64_t)d->config.memory, XPU_PAGE);
	a.border = kind == MAIN_HUGE ? 0 : REGION;
	return a;
}

API xpu_malloc(uint64_t *addr, uint64_t size, int kind) {
	sim_call c = CALL(SIM_MALLOC, .size = size);
	int r = begin(&c);
	if (!r && (!addr || (kind != MAIN && kind != L3 && kind != MMAPPABLE && kind != MAIN_HUGE))) r = XPU_INVALID_PARAM;
	if (!r) r = sim_code(&c, sim_malloc(&c, arena_of(c.device, kind), size, addr));
	return sim_end(&c, r);
}

static int release(sim_call *c, sim_status (*how)(sim_call *, uint64_t)) {
	int r = begin(c);
	return sim_end(c, r ? r : sim_code(c, how(c, c->record.addr)));
}

API xpu_free(uint64_t addr) { return release(&CALL(SIM_FREE, .addr = addr), sim_free); }

API xpu_host_free(void *p) { return release(&CALL(SIM_HOST_FREE, .addr = (uintptr_t)p), sim_host_free); }

API xpu_host_unregister(void *p) { return release(&CALL(SIM_HOST_FREE, .addr = (uintptr_t)p), sim_host_unregister); }

API xpu_host_alloc(void **p, uint64_t size, unsigned flags) {
	sim_call c = CALL(SIM_HOST_ALLOC, .size = size);
	int r = begin(&c);
	if (!r) r = p && !flags ? sim_code(&c, sim_host_alloc(&c, size, p)) : XPU_INVALID_PARAM;
	return sim_end(&c, r);
}

API xpu_host_register(void *p, uint64_t size, unsigned flags) {
	sim_call c = CALL(SIM_HOST_ALLOC, .addr = (uintptr_t)p, .size = size);
	int r = begin(&c);
	if (!r && (!p || !size || size > SIM_WINDOW || flags)) r = XPU_INVALID_PARAM;
	if (!r && !sim_host_register(&c, p, size)) r = XPU_ALREADY_REGISTERED;
	return sim_end(&c, r);
}

// Queues the copy on s, or makes it at once if s is NULL.
static int copy(sim_call *c, sim_stream *s, void *dst, const void *src, int kind) {
	if (kind < DEVICE_TO_HOST || kind > DEVICE_TO_DEVICE) return XPU_INVALID_PARAM;
	if (kind != DEVICE_TO_DEVICE && c->record.size > MAX_HOST_COPY) return XPU_UNKNOWN;
	sim_place to = kind == DEVICE_TO_HOST ? sim_on_host(dst) : sim_on_device(c->device, (uintptr_t)dst);
	sim_place from = kind == HOST_TO_DEVICE ? sim_on_host(src) : sim_on_device(c->device, (uintptr_t)src);
	return s ? sim_copy_on(c, s, to, from) : sim_copy_direct(c, to, from);
}

API xpu_memcpy(void *dst, const void *src, uint64_t size, int kind) {
	sim_call c = CALL(SIM_COPY, .addr = (uintptr_t)(kind == DEVICE_TO_HOST ? src : dst), .size = size);
	int r = begin(&c);
	return sim_end(&c, r ? r : copy(&c, NULL, dst, src, kind));
}

// It names both cards, so neither has to be current. It counts as a call on the
// source if that one is, and otherwise on the destination.
API xpu_memcpy_peer(int dst_card, uint64_t dst, int src_card, uint64_t src, uint64_t size) {
	sim_call c = CALL(SIM_COPY, .addr = dst, .size = size);
	sim_xpu_lock();
	sim_device *to = sim_xpu_card(dst_card), *from = sim_xpu_card(src_card);
	int r = to && from ? sim_call_begin(&c, from == sim_xpu_current() ? from : to) : XPU_INVALID_DEVICE;
	to = sim_xpu_card(dst_card), from = sim_xpu_card(src_card);
	if (!r) r = !to || !from ? XPU_INVALID_DEVICE : to == from ? XPU_INVALID_PARAM : to->sticky ? to->sticky : from->sticky;
	if (!r) r = sim_copy_direct(&c, sim_on_device(to, dst), sim_on_device(from, src));
	return sim_end(&c, r);
}

const sim_symbol sim_xpu_memory_symbols[] = {
	SYMBOL(xpu_malloc), SYMBOL(xpu_free), SYMBOL(xpu_host_alloc), SYMBOL(xpu_host_free),
	SYMBOL(xpu_host_register), SYMBOL(xpu_host_unregister), SYMBOL(xpu_memcpy), SYMBOL(xpu_memcpy_peer),
	{0},
};

#ifdef SIM_XRE4

const sim_symbol sim_xpu5_memory_symbols[] = {{0}};

#else

API xpu_memcpy_async(void *dst, const void *src, uint64_t size, int kind, uint64_t stream) {
	sim_call c = CALL(SIM_COPY, .stream = stream, .addr = (uintptr_t)(kind == DEVICE_TO_HOST ? src : dst), .size = size);
	sim_stream *s = NULL;
	sim_xpu_lock();
	int r = sim_xpu_begin_work(&c, &s);
	if (!r) r = sim_xpu_needs_xre5(&c);
	return sim_end(&c, r || !s ? r : copy(&c, s, dst, src, kind));
}

const sim_symbol sim_xpu5_memory_symbols[] = {SYMBOL(xpu_memcpy_async), {0}};

#endif
