//go:build cgo

#include <thread>

#include "guest.h"

extern "C" int guestNothing(uintptr_t, uint64_t, uint64_t, uintptr_t);

namespace {

// The handler as a consumer such as cuTensorNet declares it, with no header of sluice's.
struct their_stream;
struct their_handler {
	void *ctx;
	int (*device_alloc)(void *ctx, void **ptr, size_t size, their_stream *stream);
	int (*device_free)(void *ctx, void *ptr, size_t size, their_stream *stream);
	char name[64];
};
static_assert(sizeof(their_handler) == sizeof(sluice_handler), "the layouts differ");

template <class F> void on_thread(F f) { std::thread(f).join(); }

} // namespace

guest_result guest_alloc(const void *handler, uint64_t size, uintptr_t stream, int no_result) {
	their_handler h = *static_cast<const their_handler *>(handler);
	void *ptr = &h; // a failure must overwrite it
	int status = 0;
	on_thread([&] { status = h.device_alloc(h.ctx, no_result ? nullptr : &ptr, size, (their_stream *)stream); });
	return {status, no_result ? 0 : (uintptr_t)ptr};
}

int guest_free(const void *handler, uint64_t addr, uint64_t size, uintptr_t stream) {
	their_handler h = *static_cast<const their_handler *>(handler);
	int status = 0;
	on_thread([&] { status = h.device_free(h.ctx, (void *)addr, size, (their_stream *)stream); });
	return status;
}

int guest_save(const sluice_scratch *s) {
	int status = 0;
	on_thread([&] { status = s->save(s->ctx); });
	return status;
}

guest_result guest_scratch_alloc(const sluice_scratch *s, uint64_t size, uint64_t level) {
	int status = 0;
	void *ptr = &status;
	on_thread([&] { status = s->alloc(s->ctx, &ptr, size, s->stream, level); });
	return {status, (uintptr_t)ptr};
}

int guest_scratch_free(const sluice_scratch *s, uintptr_t stream) {
	int status = 0;
	on_thread([&] { status = s->free(s->ctx, (void *)stream); });
	return status;
}

int guest_pairs(const void *handler, uintptr_t stream, const int64_t *sizes, int count, int64_t n) {
	their_handler h = *static_cast<const their_handler *>(handler);
	int status = 0;
	on_thread([&] {
		for (int64_t i = 0; i < n && status == 0; i++) {
			void *ptr;
			size_t size = sizes[i % count];
			if ((status = h.device_alloc(h.ctx, &ptr, size, (their_stream *)stream)) == 0)
				status = h.device_free(h.ctx, ptr, size, (their_stream *)stream);
		}
	});
	return status;
}

void guest_empty_pairs(int64_t n) {
	on_thread([&] {
		for (int64_t i = 0; i < 2 * n; i++)
			guestNothing(0, 0, 0, 0);
	});
}
