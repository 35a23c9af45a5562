//go:build fake

// Which cards can reach each other's memory.
#include "cuda_face.h"

// One direction between two cards.
typedef struct {
	uint32_t user, owner;
	bool enabled; // by cuCtxEnablePeerAccess
} route;

static struct {
	route *at;
	size_t n, cap;
} routes;

static route *add(uint32_t user, uint32_t owner) {
	SIM_GROW(&routes);
	routes.at[routes.n] = (route){.user = user, .owner = owner};
	return &routes.at[routes.n++];
}

// The default cards are connected. A private one has only the routes that its test gave it.
static route *find(const sim_device *user, const sim_device *owner) {
	for (size_t i = 0; i < routes.n; i++)
		if (routes.at[i].user == user->id && routes.at[i].owner == owner->id) return &routes.at[i];
	return user != owner && !user->private && !owner->private ? add(user->id, owner->id) : NULL;
}

bool sim_cu_connect(uint32_t user_id, uint32_t owner_id) {
	sim_lock();
	for (size_t i = routes.n; i-- > 0;)
		if (!sim_device_find(routes.at[i].user) || !sim_device_find(routes.at[i].owner)) routes.at[i] = routes.at[--routes.n];
	const sim_device *user = sim_device_find(user_id), *owner = sim_device_find(owner_id);
	bool valid = user && owner && user != owner && user->face == &sim_cu_face && owner->face == &sim_cu_face;
	if (valid && !find(user, owner)) add(user_id, owner_id);
	sim_unlock();
	return valid;
}

bool sim_cu_can_reach(const sim_device *user, const sim_device *owner) { return find(user, owner); }

// Enabling does nothing for virtual memory, or for the stream-ordered allocator's.
bool sim_cu_peer_enabled(const sim_device *user, const sim_block *b) {
	const route *r = b->kind == SIM_ALLOCATED && !b->pooled ? find(user, b->device) : NULL;
	return r && r->enabled;
}

void sim_cu_peers_forget(const sim_device *d) {
	for (size_t i = 0; i < routes.n; i++)
		if (routes.at[i].user == d->id || routes.at[i].owner == d->id) routes.at[i].enabled = false;
}

// Cards with no route may belong to different tests, so a question about them
// is on neither ledger, and meets neither's faults.
API cuDeviceCanAccessPeer(int *can, int device, int peer) {
	sim_call c = CALL(SIM_DESCRIBE);
	sim_lock();
	sim_device *user = sim_cu_device(device);
	const sim_device *owner = sim_cu_device(peer);
	bool routed = user && owner && find(user, owner);
	int r = routed ? sim_cu_begin(&c, user) : user && owner ? CU_SUCCESS : sim_cu_begin(&c, NULL);
	if (!r && !can) r = CU_INVALID_VALUE;
	if (!r) *can = routed;
	return sim_end(&c, r);
}

API cuCtxEnablePeerAccess(uint64_t context, unsigned flags) {
	sim_call c = CALL(SIM_ENABLE_PEER);
	sim_lock();
	int r = sim_cu_begin_current(&c);
	if (!r) r = flags ? CU_INVALID_VALUE : sim_cu_unsafe(&c);
	const sim_device *owner = sim_cu_context(context);
	if (!r && (!owner || !owner->opens || owner == c.device)) r = CU_INVALID_CONTEXT;
	route *to = r ? NULL : find(c.device, owner);
	if (!r) r = !to ? CU_PEER_ACCESS_UNSUPPORTED : to->enabled ? CU_PEER_ACCESS_ALREADY_ENABLED : CU_SUCCESS;
	if (!r) to->enabled = true;
	return sim_end(&c, r);
}

const sim_symbol sim_cu_peer_symbols[] = {SYMBOL(cuDeviceCanAccessPeer), SYMBOL(cuCtxEnablePeerAccess), {0}};
