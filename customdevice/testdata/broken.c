// Libraries that must not load; a macro picks the flaw. With none, it is simply
// no plugin.
#include <stdlib.h>
#include <unistd.h>

int unrelated;

#if defined(REFUSES)
void InitPlugin(void *params) { (void)params; }
#elif defined(UNDEFINED)
void vendor_sdk_function(void);
void InitPlugin(void) { vendor_sdk_function(); }
#elif defined(ABORTS)
__attribute__((constructor)) static void start(void) { abort(); }
#elif defined(EXITS)
__attribute__((constructor)) static void start(void) { exit(0); }
#elif defined(VANISHES)
__attribute__((constructor)) static void start(void) { _exit(0); }
#elif defined(PARENT)
__attribute__((constructor)) static void start(void) {
	if (getpid() != PARENT)
		abort();
}
#elif defined(INIT_THROWS)
extern "C" void InitPlugin(void *) { throw "no licence"; }
#elif defined(CONSTRUCTOR_THROWS)
#include <stdexcept>
static struct driver {
	driver() { throw std::runtime_error("no driver"); }
} instance;
#endif
