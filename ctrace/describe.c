//go:build cgo

// Turns a PC into functions, files and lines.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <inttypes.h>
#include <limits.h>
#include <link.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "ctrace.h"

enum { most_inlined = 16 };

// What is known of one PC: a frame for each function inlined there, innermost
// first. It lives from one call of the hook to the next, in symbol->data.
struct place {
	uintptr_t pc;
	int count, next;
	struct frame {
		const char *function, *file;
		int line;
	} frames[most_inlined];

	const char *exported; // from dladdr; gone if its library is unloaded
	bool file_missing;
	char name[1024];
	char library[PATH_MAX + 32];
};

#if !defined(SLUICE_NO_LIBBACKTRACE) && __has_include(<backtrace.h>)
#include <backtrace.h>

// libbacktrace reads the libraries that are loaded when it is first used, and
// never frees what it read. So it starts at a crash, and never for a profile.
static atomic_bool crash_expected;
static _Atomic(struct backtrace_state *) debug_info;
static atomic_ullong loads_seen;

void sluice_ctrace_expect_crash(void) { atomic_store(&crash_expected, true); }

static void ignore_error(void *data, const char *text, int code) {
	(void)data;
	(void)text;
	(void)code;
}

static int count_loads(struct dl_phdr_info *object, size_t size, void *loads) {
	(void)size;
	*(unsigned long long *)loads = object->dlpi_adds;
	return 1;
}

static struct backtrace_state *current_debug_info(void) {
	// A program that catches SIGQUIT lives on, and may load more before it crashes.
	if (atomic_exchange(&crash_expected, false)) {
		unsigned long long loads = 0;
		dl_iterate_phdr(count_loads, &loads);
		if (atomic_exchange(&loads_seen, loads) != loads) {
			atomic_store(&debug_info, backtrace_create_state(NULL, 1, ignore_error, NULL));
		}
	}
	return atomic_load(&debug_info);
}

static int add_line(void *data, uintptr_t pc, const char *file, int line, const char *function) {
	(void)pc;
	struct place *p = data;
	p->frames[p->count++] = (struct frame){function, file, line};
	return p->count == most_inlined;
}

static void add_symbol(void *data, uintptr_t pc, const char *name, uintptr_t start, uintptr_t size) {
	(void)pc;
	(void)start;
	(void)size;
	struct place *p = data;
	if (p->count == 0) {
		p->count = 1;
	}
	if (p->frames[p->count - 1].function == NULL) {
		p->frames[p->count - 1].function = name;
	}
}

static void read_debug_info(struct place *p) {
	struct backtrace_state *state = current_debug_info();
	if (state != NULL) {
		backtrace_pcinfo(state, p->pc, add_line, ignore_error, p);
		backtrace_syminfo(state, p->pc, add_symbol, ignore_error, p);
	}
}
#else
void sluice_ctrace_expect_crash(void) {}
static void read_debug_info(struct place *p) { (void)p; }
#endif

static bool holds(const struct dl_phdr_info *object, uintptr_t address) {
	for (int i = 0; i < object->dlpi_phnum; i++) {
		const ElfW(Phdr) *segment = &object->dlpi_phdr[i];
		if (segment->p_type == PT_LOAD && address - object->dlpi_addr - segment->p_vaddr < segment->p_memsz) {
			return true;
		}
	}
	return false;
}

// Copies the names here, where the loader keeps the library from going away.
static int note_library(struct dl_phdr_info *object, size_t size, void *data) {
	(void)size;
	struct place *p = data;
	if (!holds(object, p->pc)) {
		return 0;
	}
	const bool is_program = object->dlpi_name[0] == '\0';
	p->file_missing = !is_program && access(object->dlpi_name, R_OK) != 0;
	snprintf(p->library, sizeof p->library, "%s+0x%" PRIxPTR, is_program ? "program" : object->dlpi_name,
		p->pc - (uintptr_t)object->dlpi_addr);
	if (p->exported != NULL && holds(object, (uintptr_t)p->exported)) {
		snprintf(p->name, sizeof p->name, "%s", p->exported);
	}
	return 1;
}

static void look_up(struct place *p, uintptr_t pc) {
	memset(p, 0, sizeof *p); // a literal could be built on the small signal stack first
	p->pc = pc;
	read_debug_info(p);
	dl_iterate_phdr(note_library, p);
	// dladdr comes last because it waits for any dlopen, even one that is stuck.
	Dl_info info;
	if ((p->count == 0 || p->file_missing) && dladdr((void *)pc, &info) != 0 && info.dli_sname != NULL) {
		p->exported = info.dli_sname;
		dl_iterate_phdr(note_library, p);
	}
	if (p->count == 0) {
		p->count = 1;
	}
	struct frame *outermost = &p->frames[p->count - 1];
	if (outermost->function == NULL && p->name[0] != '\0') {
		outermost->function = p->name;
	}
	if (outermost->file == NULL && p->library[0] != '\0') {
		outermost->file = p->library;
	}
}

void sluice_ctrace_describe(struct ctrace_symbol *symbol) {
	struct place *p = (struct place *)symbol->data;
	const uintptr_t pc = symbol->pc;
	const bool continued = p != NULL && symbol->more && p->pc == pc;
	*symbol = (struct ctrace_symbol){.pc = pc};
	if (p == NULL && pc != 0) {
		p = mmap(NULL, sizeof *p, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	}
	if (p == NULL || p == MAP_FAILED) {
		return;
	}
	if (pc != 0) {
		if (!continued) {
			look_up(p, pc);
		}
		const struct frame *frame = &p->frames[p->next++];
		symbol->function = frame->function;
		symbol->file = frame->file;
		symbol->line = (uintptr_t)frame->line;
		symbol->more = p->next < p->count;
	}
	// The runtime ends a series with a PC of zero, unless it learnt nothing.
	if (symbol->function == NULL && symbol->file == NULL && !symbol->more) {
		munmap(p, sizeof *p);
	} else {
		symbol->data = (uintptr_t)p;
	}
}
