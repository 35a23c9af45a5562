//go:build fake

// The contents of blocks. Memory is mapped on first use and touched only where
// it must be: a fill, like the junk of a new block, is just a note until then.
#include "core.h"

#include <sys/mman.h>
#include <unistd.h>

enum {
	JUNK_BYTE = 0xdb,
	JUNK = 256,           // a fill that nothing has read, so that any bytes will do
	EDGE = 4096,          // the unit in which notes are written out
	LARGE = 1 << 20,
};

static bool on_device(const sim_block *b) { return b->kind == SIM_ALLOCATED || b->kind == SIM_PHYSICAL; }

sim_block *sim_block_new(sim_block_kind kind, sim_device *d, uint64_t size) {
	sim_block *b = sim_new(sizeof *b);
	*b = (sim_block){.kind = kind, .device = d, .size = size, .refs = 1};
	if (d) {
		d->refs++;
		sim_spans_add(&b->fills, (sim_span){.hi = size, .value = JUNK});
	}
	return b;
}

// Staging is small and frequent, or large enough to be refused.
static bool on_heap(const sim_block *b) { return b->kind == SIM_STAGED && b->size <= LARGE; }

void sim_block_unref(sim_block *b) {
	if (--b->refs) return;
	if (on_heap(b)) sim_delete(b->bytes);
	else if (b->bytes && b->kind != SIM_BORROWED && !b->registered) munmap(b->bytes, b->size);
	sim_spans_clear(&b->fills);
	sim_shadow_clear(b);
	if (b->device) sim_device_unref(b->device);
	sim_delete(b);
}

bool sim_block_back(sim_block *b) {
	if (b->bytes) return true;
	if (on_heap(b)) {
		b->bytes = sim_resize(NULL, b->size);
		return true;
	}
	// Only shared pages can appear at a second address, in a kernel's window.
	int sharing = b->kind == SIM_PHYSICAL ? MAP_SHARED : MAP_PRIVATE;
	void *p = mmap(NULL, b->size, PROT_READ | PROT_WRITE, sharing | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	if (p == MAP_FAILED) return false;
	if (b->size >= LARGE) madvise(p, b->size, MADV_NOHUGEPAGE); // only a saving, so it may fail
	b->bytes = p;
	return true;
}

static void forget_fills(sim_block *b, uint64_t lo, uint64_t hi) {
	sim_spans_split(&b->fills, lo);
	sim_spans_split(&b->fills, hi);
	sim_spans_erase(&b->fills, sim_spans_seek(&b->fills, lo), sim_spans_seek(&b->fills, hi));
}

// Returns the note of that value which holds the byte at x, if there is one.
static const sim_span *noted_as(const sim_block *b, uint64_t x, int value) {
	const sim_span *fill = sim_spans_find(&b->fills, x);
	return fill && fill->value == value ? fill : NULL;
}

// Neighbours of one value are joined, so that doubling a range does not double its notes.
static void note_fill(sim_block *b, uint64_t lo, uint64_t hi, int value) {
	const sim_span *below = lo ? noted_as(b, lo - 1, value) : NULL, *above = noted_as(b, hi, value);
	if (below) lo = below->lo;
	if (above) hi = above->hi;
	forget_fills(b, lo, hi);
	sim_spans_add(&b->fills, (sim_span){.lo = lo, .hi = hi, .value = value});
}

// The middle of a large range stays untouched if it can: junk may as well be
// whatever is there, and the system supplies zeros by taking pages back.
static void write_out(sim_block *b, uint64_t lo, uint64_t hi, int value) {
	int byte = value == JUNK ? JUNK_BYTE : value;
	if (hi - lo > LARGE && (value == JUNK || value == 0)) {
		uint64_t page = (uint64_t)sysconf(_SC_PAGESIZE);
		uint64_t from = sim_round_up(lo + EDGE, page), to = (hi - EDGE) & ~(page - 1);
		if (value == JUNK || !madvise(b->bytes + from, to - from, b->kind == SIM_PHYSICAL ? MADV_REMOVE : MADV_DONTNEED)) {
			memset(b->bytes + lo, byte, from - lo);
			lo = to;
		}
	}
	memset(b->bytes + lo, byte, hi - lo);
}

uint8_t *sim_block_expose(sim_block *b, uint64_t offset, uint64_t size) {
	uint64_t lo = offset & ~(uint64_t)(EDGE - 1), hi = sim_round_up(offset + size, EDGE);
	for (size_t i = sim_spans_seek(&b->fills, lo); i < b->fills.n && b->fills.at[i].lo < hi; i++) {
		sim_span fill = b->fills.at[i];
		write_out(b, SIM_MAX(fill.lo, lo), SIM_MIN(fill.hi, hi), fill.value);
	}
	forget_fills(b, lo, hi);
	return b->bytes + offset;
}

// Exposing both ends keeps small writes from leaving a note between each pair.
static uint8_t *overwrite(sim_block *b, uint64_t offset, uint64_t size) {
	sim_block_expose(b, offset, 1);
	sim_block_expose(b, offset + size - 1, 1);
	forget_fills(b, offset, offset + size);
	return b->bytes + offset;
}

// A small fill is a note only if that takes no further one.
void sim_block_fill(sim_block *b, uint64_t offset, uint64_t size, uint8_t value) {
	bool extends = offset && noted_as(b, offset - 1, value);
	if (on_device(b) && (size >= EDGE || extends)) note_fill(b, offset, offset + size, value);
	else memset(overwrite(b, offset, size), value, size);
}

// Bytes of one value are copied as a fill, so that further copies of them cost nothing.
static void copy_bytes(sim_block *dst, uint64_t to, const uint8_t *bytes, uint64_t size) {
	if (on_device(dst) && !memcmp(bytes, bytes + 1, size - 1)) sim_block_fill(dst, to, size, bytes[0]);
	else memmove(overwrite(dst, to, size), bytes, size);
}

void sim_block_copy(sim_block *dst, uint64_t to, sim_block *src, uint64_t from, uint64_t size) {
	while (size) {
		size_t i = sim_spans_seek(&src->fills, from);
		sim_span fill = i < src->fills.n ? src->fills.at[i] : (sim_span){.lo = UINT64_MAX};
		uint64_t n = SIM_MIN(size, fill.lo > from ? fill.lo - from : fill.hi - from);
		if (fill.lo > from) {
			copy_bytes(dst, to, src->bytes + from, n);
		} else {
			// Junk that has been read must read the same from now on.
			if (fill.value == JUNK) note_fill(src, from, from + n, fill.value = JUNK_BYTE);
			sim_block_fill(dst, to, n, (uint8_t)fill.value);
		}
		to += n;
		from += n;
		size -= n;
	}
}
