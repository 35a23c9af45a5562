// Makes a context of Kunlunxin's XDNN library take its scratch memory from sluice:
//
//   sluice::attach(context, scratch);
//
// It needs no header of the vendor's, and works on any type with set_overload_alloc.
#ifndef SLUICE_XDNN_HPP
#define SLUICE_XDNN_HPP

#include <memory>

#include "sluice_hook.h"

namespace sluice {
namespace detail {

// The stream is read at every call, since the context can be given another.
template <class Context> auto stream_of(Context *context, void *, int) -> decltype((void *)context->xpu_stream) {
	return (void *)context->xpu_stream;
}
template <class Context> void *stream_of(Context *, void *fallback, long) { return fallback; }

struct levels {
	size_t open = 0;
	bool attached = false;
	bool copies_first = false; // a guard copies the hooks before it saves, not after
};

// A guard copies the alloc hook as it is built, and the copy remembers that
// guard's level. An outer guard that allocates while an inner one is alive then
// keeps its block when the inner one ends.
template <class Context> struct allocator {
	Context *context;
	sluice_scratch scratch;
	std::shared_ptr<levels> stack;
	size_t level = 0;

	allocator(Context *c, const sluice_scratch &s, std::shared_ptr<levels> l) : context(c), scratch(s), stack(l) {}
	allocator(const allocator &from) : context(from.context), scratch(from.scratch), stack(from.stack), level(from.level) {
		if (level == 0 && stack->attached) {
			stack->copies_first = stack->copies_first || stack->open == 0;
			level = stack->open + stack->copies_first;
		}
	}
	void *operator()(size_t size) const {
		void *ptr = nullptr; // which XDNN takes for out of memory
		scratch.alloc(scratch.ctx, &ptr, size ? size : 1, stream_of(context, scratch.stream, 0), level <= stack->open ? level : 0);
		return ptr;
	}
};

} // namespace detail

template <class Context> void attach(Context *context, const sluice_scratch &scratch) {
	auto stack = std::make_shared<detail::levels>();
	context->set_overload_alloc(
		detail::allocator<Context>(context, scratch, stack),
		[=] {
			scratch.free(scratch.ctx, detail::stream_of(context, scratch.stream, 0));
			stack->open -= stack->open > 0;
		},
		[=] {
			scratch.save(scratch.ctx);
			stack->open++;
		});
	stack->attached = true;
}

} // namespace sluice

#endif
