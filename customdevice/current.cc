// Making a card current, and putting the earlier one back.
//
// Most plugins keep a current device per thread, and a call just sets and
// restores it. Some keep one for the whole process. There, calls on one card
// run together and calls on different cards take turns. A binding takes no
// turn, since the code that holds it may wait for a call on another card; it
// only decides which device is current between calls.
#include <map>
#include <set>

#include "trampoline.h"

using namespace sluice;

namespace {

class locked {
public:
	explicit locked(turns &t) : t(t) { pthread_mutex_lock(&t.mutex); }
	~locked() { pthread_mutex_unlock(&t.mutex); }

private:
	turns &t;
};

// Waits, in order of arrival and with the mutex held, until ready says yes.
template <class Ready> void await_turn(turns &t, Ready ready) {
	uint64_t ticket = t.tickets++;
	while (t.serving != ticket || !ready())
		pthread_cond_wait(&t.changed, &t.mutex);
	t.serving++;
	pthread_cond_broadcast(&t.changed);
}

// Waits, with the mutex held, until no call is in flight. Unless the cards take
// turns anyway, later calls pass, so that one long wait does not stall them all.
void await_quiet(sl_plugin *p) {
	turns &t = p->turns;
	if (p->scope == scope::process)
		return await_turn(t, [&] { return t.calls == 0; });
	t.inits++;
	while (t.calls > 0)
		pthread_cond_wait(&t.changed, &t.mutex);
	t.inits--;
	pthread_cond_broadcast(&t.changed);
}

// The plugins with set_before_get that this thread has set a device of.
thread_local std::set<const sl_plugin *> has_device;

// Failing is how a plugin says that the thread has no device yet.
int current(sl_plugin *p) {
	if (p->set_before_get && has_device.count(p) == 0)
		return -1;
	sluice_device device{-1};
	sl_failure failed{};
	SL_CALL(failed, p, get_device, &device);
	free(failed.what);
	return ok(failed) ? device.id : -1;
}

// The plugin gets the card's own struct, since it may keep the pointer.
bool make_current(sl_plugin_card *c, sl_failure &failed) {
	if (!SL_CALL(failed, c->plugin, set_device, &c->device))
		return false;
	if (c->plugin->set_before_get)
		has_device.insert(c->plugin);
	return true;
}

// Returns the initialised card with an id, or null. A thread that never chose a
// device reports a default, which may be no card's id. Some plugins exit when
// asked for such a device.
sl_plugin_card *find(const sl_plugin *p, int id) {
	sl_plugin_card *c = p->cards;
	while (c != nullptr && c->device.id != id)
		c = c->next;
	return c;
}

// The card that this thread kept for want of one to go back to, by plugin.
thread_local std::map<const sl_plugin *, int> leftover;
thread_local int bound; // bindings that are open on this thread

// Nobody chose a leftover card, so its death must not fail calls on the others.
void put_back(sl_plugin *p, sl_outcome &out, int now) {
	sl_plugin_card *earlier = find(p, out.earlier);
	if (earlier == nullptr) {
		leftover[p] = now;
	} else if (out.earlier != now && !make_current(earlier, out.unrestored)) {
		auto left = leftover.find(p);
		if (bound == 0 && left != leftover.end() && left->second == out.earlier) {
			left->second = now;
			free(out.unrestored.what);
			out.unrestored = {};
		}
	}
}

void restore(sl_plugin_card *c, sl_outcome &out) { put_back(c->plugin, out, c->device.id); }

// Gives a process-wide device to the newest binding, or else back.
void settle(sl_plugin_card *c, sl_outcome &out) {
	const sl_plugin_card *newest = nullptr;
	for (const sl_plugin_card *other = c->plugin->cards; other != nullptr; other = other->next)
		if (other->bindings > 0 && (newest == nullptr || other->bound_at > newest->bound_at))
			newest = other;
	out.earlier = newest != nullptr ? newest->device.id : c->plugin->turns.resting;
	if (sl_plugin_card *earlier = find(c->plugin, out.earlier))
		make_current(earlier, out.unrestored);
}

// With a card current, sees whether another thread's set_device changes that.
scope probe(sl_plugin *p, sl_plugin_card *other) {
	struct errand {
		sl_plugin_card *card;
		sl_failure failed;
	} e{other, {}};
	auto run = [](void *arg) -> void * {
		errand *e = static_cast<errand *>(arg);
		make_current(e->card, e->failed);
		return nullptr;
	};
	int before = current(p);
	pthread_t thread;
	if (pthread_create(&thread, nullptr, run, &e) != 0)
		return scope::unknown;
	pthread_join(thread, nullptr);
	free(e.failed.what);
	if (!ok(e.failed))
		return scope::unknown;
	return current(p) == before ? scope::thread : scope::process;
}

bool init_device(sl_plugin_card *c, sl_outcome &out) {
	sl_plugin *p = c->plugin;
	return p->table.init_device == nullptr || SL_CALL(out.failed, p, init_device, &c->device);
}

} // namespace

visit::visit(sl_plugin_card *card, sl_outcome &out) noexcept : card(card), out(out), found(card->plugin->scope) {
	sl_plugin *p = card->plugin;
	if (found != scope::thread) {
		turns &t = p->turns;
		locked lock(t);
		await_turn(t, [&] { return t.calls == 0 ? t.inits == 0 : p->scope != scope::process || t.holder == card; });
		found = p->scope;
		if (found == scope::process) {
			if (t.calls == 0 && t.bindings == 0)
				t.resting = current(p);
			t.calls++;
			t.holder = card;
			make_current(card, out.failed);
			return;
		}
		if (found == scope::unknown)
			t.calls++; // so that a probe waits for this call
	}
	out.earlier = current(p);
	// Even if it is current already: plugins set a thread up in set_device.
	make_current(card, out.failed);
}

visit::~visit() {
	if (found != scope::process && restores)
		restore(card, out);
	if (found == scope::thread)
		return;
	turns &t = card->plugin->turns;
	locked lock(t);
	if (--t.calls > 0)
		return;
	if (found == scope::process)
		settle(card, out);
	pthread_cond_broadcast(&t.changed);
}

uint64_t visit::stay() noexcept {
	if (found != scope::process) {
		restores = false;
		bound++;
		return SL_BINDING_OWN | static_cast<uint32_t>(out.earlier);
	}
	turns &t = card->plugin->turns;
	locked lock(t);
	t.bindings++;
	card->bindings++;
	card->bound_at = ++t.clock;
	return SL_BINDING_SHARED;
}

void sl_plugin_set_before_get(sl_plugin *p) { p->set_before_get = true; }

sl_outcome sl_plugin_bind(sl_plugin_card *c) {
	sl_outcome out{};
	{
		visit v(c, out);
		if (ok(out.failed))
			out.value = v.stay();
	}
	return out;
}

sl_outcome sl_plugin_unbind(sl_plugin_card *c, uint64_t binding) {
	sl_outcome out{};
	sl_plugin *p = c->plugin;
	if (binding == SL_BINDING_SHARED) {
		locked lock(p->turns);
		if (c->bindings > 0) {
			c->bindings--;
			p->turns.bindings--;
		}
		if (p->turns.calls == 0)
			settle(c, out);
		return out;
	}
	bound--;
	if (p->scope != scope::process) {
		out.earlier = static_cast<int>(binding & SL_BINDING_DEVICE);
		restore(c, out);
	}
	return out;
}

sl_outcome sl_plugin_init_card(sl_plugin *p, int id) {
	sl_outcome out{};
	sl_plugin_card *c = new (std::nothrow) sl_plugin_card{{id}, p, nullptr, 0, 0};
	if (c == nullptr) {
		out.failed = {SLUICE_FAILED, SL_init_device, false, nullptr};
		return out;
	}
	// init_device often makes its card current, so it runs alone unless that is
	// known to concern only this thread.
	turns &t = p->turns;
	locked lock(t);
	await_quiet(p);
	out.earlier = current(p);
	if (init_device(c, out)) {
		sl_plugin_card *other = p->cards;
		sl_failure failed{}; // the next call meets it again, and reports it
		if (p->scope == scope::unknown && other != nullptr && other->device.id != c->device.id && make_current(c, failed))
			p->scope = probe(p, other);
		free(failed.what);
		c->next = other;
		p->cards = c;
		out.memory = c;
		out.value = static_cast<uint32_t>(c->device.id);
	} else {
		delete c;
	}
	put_back(p, out, current(p));
	return out;
}
