// What the C++ files share: a plugin's state, and the only way to call into it.
#ifndef SLUICE_CUSTOMDEVICE_TRAMPOLINE_H
#define SLUICE_CUSTOMDEVICE_TRAMPOLINE_H

#include <pthread.h>

#include <atomic>
#include <cstdlib>
#include <cstring>
#include <exception>
#include <new>

#include "calls.h"

namespace sluice {

// Whose the plugin's current device is. It stays unknown, and matters to
// nobody, until a second card is initialised.
enum class scope { unknown, thread, process };

// Takes turns among a plugin's cards, unless each thread has its own device.
struct turns {
	pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
	pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
	uint64_t tickets = 0, serving = 0;
	int calls = 0;                     // in flight
	int inits = 0;                     // waiting for a moment with no calls
	sl_plugin_card *holder = nullptr;  // the card of those calls
	int bindings = 0;                  // open ones, over all cards
	uint64_t clock = 0;                // orders the bindings
	int resting = -1;                  // the device that the first call or binding found
};

} // namespace sluice

struct sl_plugin_card {
	sluice_device device; // a plugin may keep the pointer
	sl_plugin *plugin;
	sl_plugin_card *next;
	int bindings;
	uint64_t bound_at;
};

struct sl_plugin {
	// Plugins write these with their own idea of the size, hence the slack.
	union {
		sluice_plugin_params params;
		unsigned char params_room[256];
	};
	union {
		sluice_plugin_table table;
		unsigned char table_room[4096];
	};
	std::atomic<sluice::scope> scope{sluice::scope::unknown};
	bool set_before_get = false; // get_device is unsafe on a thread that has no device
	sluice::turns turns;
	std::atomic<sl_plugin_card *> cards{nullptr}; // only grows, under turns.mutex
	sl_plugin *next = nullptr;
};

namespace sluice {

inline bool ok(const sl_failure &f) { return f.status == SLUICE_SUCCESS; }

// Describes the exception that is being handled.
sl_failure caught(int slot) noexcept;

// Runs a slot and reports whether it worked. Only the first failure is kept.
template <class Slot> bool attempt(sl_failure &first, int slot, Slot run) noexcept {
	sl_failure f{};
	try {
		sluice_status status = run();
		if (status == SLUICE_SUCCESS || status == SLUICE_WARNING)
			return true;
		f.status = status;
		f.slot = slot;
	} catch (...) {
		f = caught(slot);
	}
	if (ok(first))
		first = f;
	else
		free(f.what);
	return false;
}

#define SL_CALL(failure, plugin, slot, ...) \
	sluice::attempt(failure, SL_##slot, [&] { return (plugin)->table.slot(__VA_ARGS__); })

// Keeps a card current from its construction to its destruction, provided that
// it leaves out.failed clear.
class visit {
public:
	visit(sl_plugin_card *card, sl_outcome &out) noexcept;
	~visit();
	visit(const visit &) = delete;
	visit &operator=(const visit &) = delete;

	// Leaves the card current afterwards, and returns what undoes that.
	uint64_t stay() noexcept;

private:
	sl_plugin_card *card;
	sl_outcome &out;
	scope found;
	bool restores = true;
};

} // namespace sluice

#endif
