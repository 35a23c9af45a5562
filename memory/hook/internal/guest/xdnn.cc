//go:build cgo

// A stand-in for Kunlunxin's XDNN, as far as its scratch memory goes.
#include <cstdlib>
#include <cstring>
#include <functional>
#include <thread>

#include "../../sluice_xdnn.hpp"
#include "guest.h"

extern "C" int guestKernel(uintptr_t kernels, uintptr_t stream, uint64_t dst, uint64_t src, uint64_t size, uint8_t add);

namespace {

struct Context {
	void *xpu_stream = nullptr;
	bool copies_first = false; // as the vendor's guards do; the header allows for either order
	std::function<void *(size_t)> alloc;
	std::function<void()> free, save;

	void set_overload_alloc(std::function<void *(size_t)> a, std::function<void()> f, std::function<void()> s = nullptr) {
		alloc = a, free = f, save = s;
	}

	uint64_t arena = 128 << 20; // the size of its private scratch memory

	int set_option(const char *name, const char *value) {
		if (std::strcmp(name, "XPUAPI_DEFAULT_SIZE") != 0)
			return -1;
		if (uint64_t size = std::strtoull(value, nullptr, 10)) // the vendor's keeps its arena for 0
			arena = size;
		return 0;
	}
};

// The header promises to work with any type that has set_overload_alloc.
struct Bare {
	void set_overload_alloc(std::function<void *(size_t)>, std::function<void()>, std::function<void()>) {}
};

struct OtherOptions : Bare {
	void set_option(int) {}
};

class ctx_guard {
	std::function<void *(size_t)> alloc_;
	std::function<void()> free_;

public:
	explicit ctx_guard(Context *c) {
		if (!c->copies_first)
			c->save();
		alloc_ = c->alloc, free_ = c->free;
		if (c->copies_first)
			c->save();
	}
	~ctx_guard() { free_(); }
	uint64_t alloc(size_t size) { return (uintptr_t)alloc_(size); }
};

// layer needs 5 units at its peak, and hands the value 7 to the last kernel. It
// returns false for lack of memory.
bool layer(Context *c, uint64_t unit, uintptr_t kernels) {
	auto run = [&](uint64_t dst, uint64_t src, uint8_t add) {
		return guestKernel(kernels, (uintptr_t)c->xpu_stream, dst, src, unit, add) == 0;
	};
	ctx_guard outer(c);
	uint64_t input = outer.alloc(unit), carried = 0;
	if (!input || !run(input, 0, 1))
		return false;
	{
		ctx_guard inner(c);
		uint64_t work = inner.alloc(3 * unit);
		carried = outer.alloc(unit); // it must outlive inner
		if (!work || !carried || !run(work, input, 2) || !run(carried, work, 4))
			return false;
	}
	{
		ctx_guard inner(c);
		for (int i = 0; i < 3; i++) {
			uint64_t work = inner.alloc(unit);
			if (!work || !run(work, input, 100))
				return false;
		}
	}
	return run(0, carried, 0);
}

} // namespace

template void sluice::attach(Bare *, const sluice_scratch &);
template void sluice::attach(OtherOptions *, const sluice_scratch &);

void *xdnn_new(const sluice_scratch *scratch, int copies_first) {
	auto *c = new Context;
	c->xpu_stream = scratch->stream, c->copies_first = copies_first;
	sluice::attach(c, *scratch);
	auto stray = c->alloc; // as by someone who wraps the hook
	return c;
}

void xdnn_set_stream(void *context, uintptr_t stream) { static_cast<Context *>(context)->xpu_stream = (void *)stream; }

int xdnn_layer(void *context, uint64_t unit, uintptr_t kernels, int on_own_thread) {
	bool ok = false;
	auto run = [&] { ok = layer(static_cast<Context *>(context), unit, kernels); };
	if (on_own_thread)
		std::thread(run).join();
	else
		run();
	return ok;
}

uint64_t xdnn_arena(void *context) { return static_cast<Context *>(context)->arena; }

void xdnn_delete(void *context) { delete static_cast<Context *>(context); }
