//go:build fake

// Reads a PTX module's header and the parameters of its kernels. Of the
// instructions it checks only that their braces match.
#include "cuda_face.h"

#include <ctype.h>
#include <stdlib.h>

enum { NEWEST_VERSION = 90, NEWEST_TARGET = 80, MAX_PARAM_BYTES = 4096 };

typedef struct {
	const char *at;
	int line;
	char token[SIM_CU_NAME_SIZE]; // empty at the end of the text
	char *log;
	size_t log_size;
} reader;

static bool in_word(char c) { return isalnum((unsigned char)c) || (c && strchr("_$%.", c)); }

static void skip_through(reader *r, const char *end) {
	for (; *r->at && strncmp(r->at, end, strlen(end)); r->at++) r->line += *r->at == '\n';
	if (!*r->at) return;
	r->line += *end == '\n';
	r->at += strlen(end);
}

static void next(reader *r) {
	for (;;) {
		if (!strncmp(r->at, "//", 2)) skip_through(r, "\n");
		else if (!strncmp(r->at, "/*", 2)) r->at += 2, skip_through(r, "*/");
		else if (isspace((unsigned char)*r->at)) r->line += *r->at++ == '\n';
		else break;
	}
	const char *start = r->at;
	if (*r->at == '"') r->at++, skip_through(r, "\"");
	else if (in_word(*r->at)) while (in_word(*r->at)) r->at++;
	else if (*r->at) r->at++;
	snprintf(r->token, sizeof r->token, "%.*s", (int)(r->at - start), start);
}

static bool take(reader *r, const char *token) {
	if (strcmp(r->token, token)) return false;
	next(r);
	return true;
}

static int fail(reader *r, int code, const char *why) {
	snprintf(r->log, r->log_size, "ptxas application ptx input, line %d; fatal   : %s near '%s'", r->line, why, r->token);
	return code;
}

static int read_header(reader *r) {
	int major, minor, target;
	if (!take(r, ".version")) return fail(r, CU_INVALID_IMAGE, "Missing .version directive at start of file");
	if (sscanf(r->token, "%3d.%1d", &major, &minor) != 2) return fail(r, CU_INVALID_PTX, "Parsing error");
	if (major * 10 + minor > NEWEST_VERSION) return fail(r, CU_UNSUPPORTED_PTX_VERSION, "Unsupported .version");
	next(r);
	if (!take(r, ".target") || sscanf(r->token, "sm_%4d", &target) != 1) return fail(r, CU_INVALID_PTX, "Missing .target directive");
	if (target > NEWEST_TARGET) return fail(r, CU_INVALID_PTX, "SM version specified by .target is higher than the device's");
	do next(r);
	while (take(r, ","));
	if (!take(r, ".address_size") || !take(r, "64")) return fail(r, CU_INVALID_PTX, "Expected .address_size 64");
	return CU_SUCCESS;
}

static bool is_name(const char *token) { return in_word(*token) && *token != '.' && !isdigit((unsigned char)*token); }

// One of: .param .u64 a, .param .u64 .ptr .global .align 8 a, .param .align 4 .b8 a[12].
static int read_param(reader *r, sim_cu_entry *e) {
	size_t size = 0, align = 0;
	bool pointer = false; // then an alignment is that of what it points to
	if (!take(r, ".param")) return fail(r, CU_INVALID_PTX, "Parsing error");
	for (; *r->token == '.'; next(r)) {
		unsigned bits;
		char class;
		pointer |= strstr(r->token, ".ptr") != NULL;
		if (sscanf(r->token, ".%c%3u", &class, &bits) == 2 && strchr("bsuf", class)) size = bits / 8;
		if (!strstr(r->token, ".align")) continue;
		next(r);
		if (!pointer) align = strtoul(r->token, NULL, 10);
	}
	if (!align) align = size;
	if (!size || size & (size - 1) || align & (align - 1) || !is_name(r->token)) return fail(r, CU_INVALID_PTX, "Parsing error");
	next(r);
	if (take(r, "[")) {
		size *= SIM_MIN(strtoul(r->token, NULL, 10), MAX_PARAM_BYTES + 1);
		next(r);
		if (!size || !take(r, "]")) return fail(r, CU_INVALID_PTX, "Parsing error");
	}
	size_t offset = sim_round_up(e->param_bytes, align);
	e->param_bytes = offset + size;
	if (e->param_bytes > MAX_PARAM_BYTES) return fail(r, CU_INVALID_PTX, "Entry function uses too much parameter space");
	SIM_GROW(&e->params);
	e->params.at[e->params.n++] = (sim_cu_param){offset, size};
	return CU_SUCCESS;
}

static int read_entry(reader *r, sim_cu_entries *entries) {
	if (!is_name(r->token)) return fail(r, CU_INVALID_PTX, "Parsing error");
	for (size_t i = 0; i < entries->n; i++)
		if (!strcmp(entries->at[i].name, r->token)) return fail(r, CU_INVALID_PTX, "Duplicate definition of function");
	SIM_GROW(entries);
	sim_cu_entry *e = &entries->at[entries->n++];
	*e = (sim_cu_entry){.max_shared_bytes = 48 << 10};
	memcpy(e->name, r->token, sizeof e->name);
	next(r);
	if (take(r, "(") && !take(r, ")")) {
		do {
			int code = read_param(r, e);
			if (code) return code;
		} while (take(r, ","));
		if (!take(r, ")")) return fail(r, CU_INVALID_PTX, "Parsing error");
	}
	while (*r->token && *r->token != '{') next(r);
	return *r->token ? CU_SUCCESS : fail(r, CU_INVALID_PTX, "Entry function has no body");
}

int sim_cu_read_ptx(const char *text, sim_cu_entries *entries, char *log, size_t log_size) {
	reader r = {.at = text, .line = 1, .log = log, .log_size = log_size};
	next(&r);
	int code = read_header(&r), depth = 0;
	while (!code && *r.token && depth >= 0) {
		if (!depth && take(&r, ".entry")) code = read_entry(&r, entries);
		else if (take(&r, "{")) depth++;
		else if (take(&r, "}")) depth--;
		else next(&r);
	}
	if (!code && depth) code = fail(&r, CU_INVALID_PTX, "Parsing error");
	if (code) sim_cu_entries_clear(entries);
	return code;
}

void sim_cu_entries_clear(sim_cu_entries *entries) {
	for (size_t i = 0; i < entries->n; i++) sim_delete(entries->at[i].params.at);
	sim_delete(entries->at);
	*entries = (sim_cu_entries){0};
}
