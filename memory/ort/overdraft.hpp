// Memory from the C heap, for a parallel loop that the pool has refused.
#ifndef SLUICE_ORT_OVERDRAFT_HPP
#define SLUICE_ORT_OVERDRAFT_HPP

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <mutex>
#include <new>
#include <thread>
#include <unordered_map>

#include "shim.h"

namespace sluice_ort {

// One thread at a time has an overdraft, so that it stays as small as one
// iteration's memory however many threads and Runs there are.
class Overdraft {
public:
	void *take(size_t size) {
		std::unique_lock<std::mutex> lock(mutex);
		const auto me = std::this_thread::get_id();
		while (!blocks.empty() && holder != me && !outstayed) {
			// A kernel may keep a block past its loop, which cannot end while we wait.
			const auto before = figures.blocks;
			if (repaid.wait_for(lock, patience) == std::cv_status::timeout && figures.blocks == before) {
				outstayed = !blocks.empty();
			}
		}
		void *block;
		if (posix_memalign(&block, alignment, size) != 0) {
			throw std::bad_alloc(); // as ONNX Runtime's own allocator would
		}
		blocks.emplace(block, size);
		holder = me;
		in_use = true;
		figures.blocks++;
		figures.live += size;
		figures.peak = std::max(figures.peak, figures.live);
		return block;
	}

	// Returns false, and does nothing, for a block that is not the overdraft's.
	bool give_back(void *block) {
		if (!in_use) {
			return false;
		}
		std::lock_guard<std::mutex> lock(mutex);
		auto found = blocks.find(block);
		if (found == blocks.end()) {
			return false;
		}
		figures.live -= found->second;
		blocks.erase(found);
		std::free(block);
		if (blocks.empty()) {
			in_use = outstayed = false;
			repaid.notify_all();
		}
		return true;
	}

	sluice_ort_overdraft stats() {
		std::lock_guard<std::mutex> lock(mutex);
		return figures;
	}

private:
	static constexpr size_t alignment = 256; // that of the pool's blocks
	static constexpr std::chrono::seconds patience{1};

	std::atomic<bool> in_use{false}; // spares other frees the lock
	std::mutex mutex;
	std::condition_variable repaid;
	std::unordered_map<void *, size_t> blocks;
	std::thread::id holder;
	bool outstayed = false; // nobody waits again until every block is back
	sluice_ort_overdraft figures{};
};

} // namespace sluice_ort

#endif
