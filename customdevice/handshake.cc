// Getting a plugin's table, and the calls that concern no device.
#include "trampoline.h"

#include <algorithm>

using namespace sluice;

namespace {

// Keeps every plugin reachable from C, for leak checkers.
std::atomic<sl_plugin *> plugins{nullptr};

bool blank(const unsigned char *from, const unsigned char *to) {
	return std::all_of(from, to, [](unsigned char byte) { return byte == 0; });
}

// Reports whether InitPlugin reacted to these sizes. One that takes them for
// another layout's returns having touched nothing.
bool offer(sl_plugin *p, void *entry, sl_failure &failed, size_t params_size, size_t table_size) {
	memset(p->params_room, 0, sizeof p->params_room);
	memset(p->table_room, 0, sizeof p->table_room);
	p->params.size = params_size;
	p->params.table = &p->table;
	p->table.size = table_size;
	attempt(failed, SL_InitPlugin, [&] {
		reinterpret_cast<decltype(&InitPlugin)>(entry)(&p->params);
		return SLUICE_SUCCESS;
	});
	return !ok(failed) || p->params.device_type != nullptr ||
	       !blank(p->table_room + sizeof p->table.size, p->table_room + sizeof p->table);
}

void negotiate(sl_plugin *p, void *entry, sl_failure &failed) {
	// One matching size is usually enough; whole pairs satisfy stricter plugins too.
	static const size_t known[][2] = {{96, 1040}, {88, 904}, {96, 920}, {96, 1032}, {88, 912}};
	for (const auto &sizes : known)
		if (offer(p, entry, failed, sizes[0], sizes[1]))
			return;
	// A later layout, in which both structs have grown.
	for (size_t size = 904; size <= sizeof p->table_room; size += sizeof(void *))
		if (offer(p, entry, failed, 96, size))
			return;
}

} // namespace

sl_outcome sl_plugin_handshake(void *entry) {
	sl_outcome out{};
	sl_plugin *p = new (std::nothrow) sl_plugin();
	if (p == nullptr) {
		out.failed = {SLUICE_FAILED, SL_InitPlugin, false, nullptr};
		return out;
	}
	p->next = plugins.exchange(p);
	negotiate(p, entry, out.failed);
	out.memory = p;
	return out;
}

const sluice_plugin_params *sl_plugin_params(const sl_plugin *p) { return &p->params; }

bool sl_plugin_has(const sl_plugin *p, int slot) {
#define SL_HAS(name) \
	case SL_##name: \
		return p->table.name != nullptr;
	switch (slot) { SL_SLOTS(SL_HAS) }
	return false;
}

void sl_plugin_clear(sl_plugin *p, int slot) {
#define SL_CLEAR(name) \
	case SL_##name: \
		p->table.name = nullptr; \
		break;
	switch (slot) { SL_SLOTS(SL_CLEAR) }
}

const char *sl_plugin_slot_name(int slot) {
#define SL_NAME(name) #name,
	static const char *const names[] = {"InitPlugin", SL_SLOTS(SL_NAME)};
	return names[slot];
}

sl_outcome sl_plugin_initialize(sl_plugin *p) {
	sl_outcome out{};
	if (p->table.initialize != nullptr)
		attempt(out.failed, SL_initialize, p->table.initialize);
	return out;
}

sl_outcome sl_plugin_count(sl_plugin *p) {
	sl_outcome out{};
	size_t count = 0;
	SL_CALL(out.failed, p, get_device_count, &count);
	out.value = count;
	return out;
}

sl_outcome sl_plugin_list(sl_plugin *p, size_t *ids) {
	sl_outcome out{};
	SL_CALL(out.failed, p, get_device_list, ids);
	return out;
}
