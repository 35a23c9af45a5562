// The operations on a card. Out-parameters get a value first, since some
// plugins succeed without writing them.
#include "trampoline.h"

using namespace sluice;

namespace {

template <class Act> sl_outcome on(sl_plugin_card *c, Act act) noexcept {
	sl_outcome out{};
	{
		visit v(c, out);
		if (ok(out.failed))
			act(out);
	}
	return out;
}

void *at(uintptr_t addr) { return reinterpret_cast<void *>(addr); }
sluice_stream as_stream(uintptr_t handle) { return reinterpret_cast<sluice_stream>(handle); }
sluice_event as_event(uintptr_t handle) { return reinterpret_cast<sluice_event>(handle); }

// Only SUCCESS means done, and FAILED means not yet.
sluice_status answer(sluice_status status, sl_outcome &out) {
	out.value = status == SLUICE_SUCCESS;
	return status == SLUICE_FAILED ? SLUICE_SUCCESS : status;
}

} // namespace

#define CALL(slot, ...) SL_CALL(out.failed, c->plugin, slot, &c->device, __VA_ARGS__)
// The body of an operation that is one slot with no answer.
#define ONLY(slot, ...) return on(c, [&](sl_outcome &out) { CALL(slot, __VA_ARGS__); })
// The body of an operation that makes something.
#define MAKE(type, slot, ...) \
	return on(c, [&](sl_outcome &out) { \
		type made = nullptr; \
		if (CALL(slot, __VA_ARGS__)) \
			out.value = reinterpret_cast<uintptr_t>(made); \
	})
#define QUERY(slot, handle) \
	return on(c, [&](sl_outcome &out) { \
		attempt(out.failed, SL_##slot, [&] { return answer(c->plugin->table.slot(&c->device, handle), out); }); \
	})

sl_outcome sl_plugin_size(sl_plugin_card *c, int slot) {
	return on(c, [&](sl_outcome &out) {
		size_t size = 0;
		if (slot == SL_device_min_chunk_size)
			CALL(device_min_chunk_size, &size);
		else if (slot == SL_device_max_alloc_size)
			CALL(device_max_alloc_size, &size);
		else
			CALL(device_extra_padding_size, &size);
		out.value = size;
	});
}

sl_outcome sl_plugin_stats(sl_plugin_card *c) {
	return on(c, [&](sl_outcome &out) {
		size_t total = 0, available = SIZE_MAX;
		CALL(device_memory_stats, &total, &available);
		out.value = total;
		out.second = available;
	});
}

sl_outcome sl_plugin_alloc(sl_plugin_card *c, size_t size) { MAKE(void *, device_memory_allocate, &made, size); }

sl_outcome sl_plugin_free(sl_plugin_card *c, uintptr_t addr, size_t size) { ONLY(device_memory_deallocate, at(addr), size); }

sl_outcome sl_plugin_alloc_pinned(sl_plugin_card *c, size_t size) {
	return on(c, [&](sl_outcome &out) {
		void *made = nullptr;
		if (CALL(host_memory_allocate, &made, size))
			out.memory = made;
	});
}

sl_outcome sl_plugin_free_pinned(sl_plugin_card *c, uint8_t *memory, size_t size) { ONLY(host_memory_deallocate, memory, size); }

sl_outcome sl_plugin_fill(sl_plugin_card *c, uintptr_t dst, uint8_t value, size_t size) {
	ONLY(device_memory_set, at(dst), value, size);
}

sl_outcome sl_plugin_upload(sl_plugin_card *c, uintptr_t dst, const uint8_t *src, size_t size) {
	ONLY(memory_copy_h2d, at(dst), src, size);
}

sl_outcome sl_plugin_download(sl_plugin_card *c, uint8_t *dst, uintptr_t src, size_t size) {
	ONLY(memory_copy_d2h, dst, at(src), size);
}

sl_outcome sl_plugin_copy(sl_plugin_card *c, uintptr_t dst, uintptr_t src, size_t size) {
	ONLY(memory_copy_d2d, at(dst), at(src), size);
}

sl_outcome sl_plugin_peer_copy(sl_plugin_card *c, sl_plugin_card *to, sl_plugin_card *from, uintptr_t dst, uintptr_t src, size_t size) {
	return on(c, [&](sl_outcome &out) {
		SL_CALL(out.failed, c->plugin, memory_copy_p2p, &to->device, &from->device, at(dst), at(src), size);
	});
}

sl_outcome sl_plugin_queue_upload(sl_plugin_card *c, uintptr_t stream, uintptr_t dst, const uint8_t *src, size_t size) {
	ONLY(async_memory_copy_h2d, as_stream(stream), at(dst), src, size);
}

sl_outcome sl_plugin_queue_download(sl_plugin_card *c, uintptr_t stream, uint8_t *dst, uintptr_t src, size_t size) {
	ONLY(async_memory_copy_d2h, as_stream(stream), dst, at(src), size);
}

sl_outcome sl_plugin_queue_copy(sl_plugin_card *c, uintptr_t stream, uintptr_t dst, uintptr_t src, size_t size) {
	ONLY(async_memory_copy_d2d, as_stream(stream), at(dst), at(src), size);
}

sl_outcome sl_plugin_queue_peer_copy(sl_plugin_card *c, uintptr_t stream, sl_plugin_card *to, sl_plugin_card *from, uintptr_t dst, uintptr_t src, size_t size) {
	return on(c, [&](sl_outcome &out) {
		SL_CALL(out.failed, c->plugin, async_memory_copy_p2p, &to->device, &from->device, as_stream(stream), at(dst), at(src), size);
	});
}

// A plugin that cannot create streams has one queue, whose handle is NULL.
sl_outcome sl_plugin_new_stream(sl_plugin_card *c) {
	if (c->plugin->table.create_stream == nullptr)
		return {};
	MAKE(sluice_stream, create_stream, &made);
}

sl_outcome sl_plugin_destroy_stream(sl_plugin_card *c, uintptr_t stream) {
	if (c->plugin->table.create_stream == nullptr || c->plugin->table.destroy_stream == nullptr)
		return {};
	ONLY(destroy_stream, as_stream(stream));
}

sl_outcome sl_plugin_wait_device(sl_plugin_card *c) {
	return on(c, [&](sl_outcome &out) { SL_CALL(out.failed, c->plugin, synchronize_device, &c->device); });
}

sl_outcome sl_plugin_wait_stream(sl_plugin_card *c, uintptr_t stream) {
	const sluice_plugin_table &table = c->plugin->table;
	if (table.synchronize_stream != nullptr)
		ONLY(synchronize_stream, as_stream(stream));
	if (table.synchronize_device != nullptr && table.create_stream == nullptr)
		return sl_plugin_wait_device(c);
	// Every plugin has events, and one does not wait for the other streams.
	return on(c, [&](sl_outcome &out) {
		sluice_event event = nullptr;
		if (!CALL(create_event, &event))
			return;
		if (CALL(record_event, as_stream(stream), event) && !CALL(synchronize_event, event))
			return; // it may be pending, so it is left behind
		CALL(destroy_event, event);
	});
}

sl_outcome sl_plugin_query_stream(sl_plugin_card *c, uintptr_t stream) { QUERY(query_stream, as_stream(stream)); }

sl_outcome sl_plugin_stream_wait_event(sl_plugin_card *c, uintptr_t stream, uintptr_t event) {
	ONLY(stream_wait_event, as_stream(stream), as_event(event));
}

sl_outcome sl_plugin_new_event(sl_plugin_card *c) { MAKE(sluice_event, create_event, &made); }

sl_outcome sl_plugin_destroy_event(sl_plugin_card *c, uintptr_t event) { ONLY(destroy_event, as_event(event)); }

sl_outcome sl_plugin_record_event(sl_plugin_card *c, uintptr_t event, uintptr_t stream) {
	ONLY(record_event, as_stream(stream), as_event(event));
}

sl_outcome sl_plugin_wait_event(sl_plugin_card *c, uintptr_t event) { ONLY(synchronize_event, as_event(event)); }

sl_outcome sl_plugin_query_event(sl_plugin_card *c, uintptr_t event) { QUERY(query_event, as_event(event)); }
