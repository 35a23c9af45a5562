//go:build fake

// XPUML, the management library of both generations. It numbers the machine's
// cards in an order of its own, and counts those that the runtime does not show.
#include "xpu_face.h"

enum { ML_SUCCESS, ML_UNINITIALIZED, ML_INVALID_ARGUMENT, ML_NO_PERMISSION = 4, ML_XPU_IS_LOST = 15, ML_UNKNOWN = 999 };

// The hidden cards come first, then the default ones in reverse, then the private ones.
enum { FIRST_PRIVATE = XPU_HIDDEN_CARDS + XPU_DEFAULT_CARDS };

static bool initialised;

// A card keeps its place while it lives, so that an index does not change under a caller.
static struct {
	int *at;
	size_t n, cap;
} private_cards;

void sim_xpu_enrol(int card) {
	size_t i = 0;
	while (i < private_cards.n && sim_xpu_card(private_cards.at[i])) i++;
	if (i == private_cards.n) {
		SIM_GROW(&private_cards);
		private_cards.n++;
	}
	private_cards.at[i] = card;
}

static sim_device *card_at(unsigned index) {
	if (index < XPU_HIDDEN_CARDS) return NULL;
	return sim_xpu_card(index < FIRST_PRIVATE ? FIRST_PRIVATE - 1 - (int)index : private_cards.at[index - FIRST_PRIVATE]);
}

// A handle is never null, and is neither the card's index nor its id.
static uint64_t handle_of(const sim_device *d) { return ~(uint64_t)d->ordinal; }

static sim_device *card_of(uint64_t handle) { return ~handle <= INT32_MAX ? sim_xpu_card((int)~handle) : NULL; }

static int begin(const void *out) {
	sim_lock();
	return !initialised ? ML_UNINITIALIZED : out ? ML_SUCCESS : ML_INVALID_ARGUMENT;
}

static int end(int code) {
	sim_unlock();
	return code;
}

API xpumlInit(void) {
	sim_lock();
	initialised = true;
	return end(ML_SUCCESS);
}

API xpumlDeviceGetCount(unsigned *count) {
	int r = begin(count);
	if (!r) *count = FIRST_PRIVATE + (unsigned)private_cards.n;
	return end(r);
}

API xpumlDeviceGetHandleByIndex(unsigned index, uint64_t *handle) {
	int r = begin(handle);
	if (r || index >= FIRST_PRIVATE + private_cards.n) return end(r ? r : ML_INVALID_ARGUMENT);
	const sim_device *d = card_at(index);
	if (d) *handle = handle_of(d);
	return end(d ? ML_SUCCESS : ML_NO_PERMISSION);
}

API xpumlDeviceGetId(uint64_t handle, int *id) {
	int r = begin(id);
	const sim_device *d = card_of(handle);
	if (r || !d) return end(r ? r : ML_INVALID_ARGUMENT);
	*id = d->ordinal + XPU_HIDDEN_CARDS;
	return end(ML_SUCCESS);
}

API xpumlDeviceGetMemoryInfo(uint64_t handle, uint64_t *words) {
	sim_call c = CALL(SIM_MEM_INFO);
	int r = begin(words);
	sim_device *d = card_of(handle);
	if (r || !d) return end(r ? r : ML_INVALID_ARGUMENT);
	if (sim_call_begin(&c, d)) return sim_end(&c, d->sticky ? ML_XPU_IS_LOST : ML_UNKNOWN);
	const uint64_t total = (uint64_t)d->config.memory, available = (uint64_t)sim_memory_available(d);
	const uint64_t l3 = (uint64_t)d->config.l3, l3_used = (uint64_t)d->ledger.l3_bytes;
	const uint64_t answer[16] = {XPU_PAGE, total, available, total - available, XPU_L3_PAGE, l3, l3 - l3_used, l3_used};
	memcpy(words, answer, sizeof answer);
	return sim_end(&c, ML_SUCCESS);
}

const sim_symbol sim_xpu_management_symbols[] = {
	SYMBOL(xpumlInit), SYMBOL(xpumlDeviceGetCount), SYMBOL(xpumlDeviceGetHandleByIndex), SYMBOL(xpumlDeviceGetId),
	SYMBOL(xpumlDeviceGetMemoryInfo),
	{0},
};
