// The core of a driver that does nothing but write down how it was called.
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

// The test reads and writes this; recorder.go has the same layout.
struct {
	int status[2], skip; // calls of the function in failing return these, after skip successes
	int lasting;         // the second status repeats for ever
	int signal;          // each call installs a handler for it, without SA_ONSTACK
	int current;         // the one thread's device
	int null;            // the driver makes NULL, and reports success
	char failing[64];
	char trace[8192];
} recorder;

static void ignore(int number) {}

// Records a call, and returns its status.
static int note(const char *name, const char *format, ...) {
	if (recorder.signal != 0)
		signal(recorder.signal, ignore);
	char details[128];
	va_list args;
	va_start(args, format);
	vsnprintf(details, sizeof details, format, args);
	va_end(args);
	size_t used = strlen(recorder.trace);
	snprintf(recorder.trace + used, sizeof recorder.trace - used, "%s%s ", name, details);
	if (strcmp(name, recorder.failing) != 0)
		return 0;
	int nth = -recorder.skip--;
	if (nth > 1 && recorder.lasting)
		nth = 1;
	return nth == 0 || nth == 1 ? recorder.status[nth] : 0;
}

static int make(void **out, void *made, int status) {
	*out = recorder.null ? NULL : made;
	return status;
}
