//go:build cgo

#include "shim.h"

#include <atomic>
#include <mutex>
#include <new>
#include <stdexcept>

#include "loop.h"
#include "overdraft.hpp"

struct sluice_ort_allocator {
	// OrtAllocator, as of SLUICE_ORT_API_VERSION.
	uint32_t version;
	void *(*alloc)(sluice_ort_allocator *, size_t);
	void (*free)(sluice_ort_allocator *, void *);
	const sluice_ort_memory_info *(*info)(const sluice_ort_allocator *);
	void *(*reserve)(sluice_ort_allocator *, size_t);
	void (*get_stats)();
	void *(*alloc_on_stream)(sluice_ort_allocator *, size_t, sluice_ort_stream *);

	sluice_ort_config config;
	sluice_ort_handler handler;
	// The hook keeps one error, so allocations take turns for each to get its own.
	std::mutex turn;
	bool refusal_postponed; // guarded by turn
	sluice_ort::Overdraft overdraft;
	sluice_ort_allocator *older;
};

namespace {

using Allocator = sluice_ort_allocator;

// Some CPU kernels read up to 30 bytes past a block, and ONNX Runtime's own
// allocator leaves room for that. Here the next page may not be mapped.
constexpr size_t overrun = 32;

// Keeps every allocator reachable, so that leak checkers pass over them.
std::atomic<Allocator *> newest;

void *own_stream(const Allocator *a) { return reinterpret_cast<void *>(a->config.stream); }

// NULL from an allocator crashes ONNX Runtime, which expects an exception. Every
// call into Go has returned by now, so none of its frames is unwound.
[[noreturn]] void refuse(const sluice_ort_refusal &refusal) { throw std::runtime_error(refusal.text); }

// Work on the block may still be queued, so it is freed in the stream's order.
void give_back(Allocator *a, void *block) {
	if (block != nullptr && !a->overdraft.give_back(block) && a->handler.free(a->handler.ctx, block, 0, own_stream(a)) != 0) {
		sluiceOrtFreeFailed(a->config.owner);
	}
}

// Returns a block that work on the allocator's stream may use at once.
void *take(Allocator *a, size_t size) {
	if (!a->config.cuda && size <= SIZE_MAX - overrun) {
		size += overrun;
	}
	std::unique_lock<std::mutex> turn(a->turn);
	// After a refusal the pool is not asked again, since each try may wait for room.
	void *block = nullptr;
	if (!a->refusal_postponed && a->handler.alloc(a->handler.ctx, &block, size, own_stream(a)) == 0) {
		return block;
	}
	if (!a->refusal_postponed) {
		sluiceOrtNoteRefusal(a->config.owner);
	}
	// Only kernels of the CPU provider run in ONNX Runtime's loops.
	a->refusal_postponed = !a->config.cuda && sluice_ort_in_loop();
	if (a->refusal_postponed) {
		turn.unlock();
		return a->overdraft.take(size);
	}
	sluice_ort_refusal refusal;
	sluiceOrtDeliverRefusal(a->config.owner, &refusal);
	refuse(refusal);
}

// The CUDA provider fills a block that it took without a stream, such as a
// weight, from the null stream. Nothing orders that after the last owner's work.
void *alloc(Allocator *a, size_t size) {
	if (size == 0) {
		return nullptr;
	}
	void *block = take(a, size);
	sluice_ort_refusal refusal;
	if (a->config.cuda && !sluiceOrtWait(a->config.owner, &refusal)) {
		give_back(a, block);
		refuse(refusal);
	}
	return block;
}

void *alloc_on_stream(Allocator *a, size_t size, sluice_ort_stream *stream) {
	void *handle = a->config.cuda && stream != nullptr ? sluice_ort_stream_handle(a->config.api, stream) : nullptr;
	if (size == 0 || handle == nullptr) {
		return alloc(a, size);
	}
	// Free names no stream, and ONNX Runtime destroys its own without notice.
	if (handle != own_stream(a)) {
		sluice_ort_refusal refusal;
		sluiceOrtWrongStream(a->config.owner, reinterpret_cast<uintptr_t>(handle), &refusal);
		refuse(refusal);
	}
	return take(a, size);
}

const sluice_ort_memory_info *info(const Allocator *a) { return a->config.info; }

} // namespace

Allocator *sluice_ort_new_allocator(sluice_ort_config config, const sluice_ort_handler *handler) {
	auto *a = new (std::nothrow) Allocator{
		SLUICE_ORT_API_VERSION, alloc, give_back, info, alloc, nullptr, alloc_on_stream, config, *handler, {}, false, {}, nullptr,
	};
	if (a != nullptr) {
		a->older = newest.exchange(a);
	}
	return a;
}

sluice_ort_overdraft sluice_ort_overdraft_of(Allocator *a) { return a->overdraft.stats(); }

void sluice_ort_pause(Allocator *a) { a->turn.lock(); }

void sluice_ort_resume(Allocator *a) { a->turn.unlock(); }
