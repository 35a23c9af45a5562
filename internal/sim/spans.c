//go:build fake

// Sorted, disjoint ranges.
#include "core.h"

size_t sim_spans_seek(const sim_spans *s, uint64_t x) {
	size_t lo = 0, hi = s->n;
	while (lo < hi) {
		size_t mid = lo + (hi - lo) / 2;
		if (s->at[mid].hi > x) hi = mid;
		else lo = mid + 1;
	}
	return lo;
}

sim_span *sim_spans_find(const sim_spans *s, uint64_t x) {
	size_t i = sim_spans_seek(s, x);
	return i < s->n && s->at[i].lo <= x ? &s->at[i] : NULL;
}

void sim_spans_add(sim_spans *s, sim_span span) {
	size_t i = sim_spans_seek(s, span.lo);
	SIM_GROW(s);
	memmove(s->at + i + 1, s->at + i, (s->n - i) * sizeof *s->at);
	s->at[i] = span;
	s->n++;
}

void sim_spans_erase(sim_spans *s, size_t from, size_t to) {
	if (from == to) return;
	memmove(s->at + from, s->at + to, (s->n - to) * sizeof *s->at);
	s->n -= to - from;
}

sim_span *sim_spans_split(sim_spans *s, uint64_t x) {
	sim_span *lower = sim_spans_find(s, x);
	if (!lower || lower->lo == x) return NULL;
	sim_span upper = *lower;
	lower->hi = upper.lo = x;
	sim_spans_add(s, upper);
	return sim_spans_find(s, x);
}

void sim_spans_clear(sim_spans *s) {
	sim_delete(s->at);
	*s = (sim_spans){0};
}
