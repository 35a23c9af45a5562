#include "trampoline.h"

#include <string>

sl_failure sluice::caught(int slot) noexcept {
	sl_failure f{SL_THREW, slot, true, nullptr};
	auto keep = [&](const char *text) { f.what = text != nullptr ? strndup(text, strnlen(text, 2048)) : nullptr; };
	try {
		throw;
	} catch (const std::bad_alloc &e) {
		f.status = SL_THREW_BAD_ALLOC;
		keep(e.what());
	} catch (const std::exception &e) {
		keep(e.what());
	} catch (const std::string &text) {
		keep(text.c_str());
	} catch (const char *text) {
		keep(text);
	} catch (...) {
		keep("an object that is no std::exception");
	}
	return f;
}
