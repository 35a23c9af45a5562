//go:build fake

// Sparse vector clocks. The host's own clock is the seen field of each stream.
// All work is ordered after what the host had seen when it was queued, so no
// other clock needs to repeat that.
#include "core.h"

void sim_clock_join(sim_clock *c, const sim_clock *other) {
	if (!other->n) return;
	sim_clock sum = {.at = sim_resize(NULL, (c->n + other->n) * sizeof *sum.at)};
	for (size_t i = 0, j = 0; i < c->n || j < other->n;) {
		uint64_t ours = i < c->n ? c->at[i].stream->serial : UINT64_MAX;
		uint64_t theirs = j < other->n ? other->at[j].stream->serial : UINT64_MAX;
		sim_point p = ours <= theirs ? c->at[i++] : other->at[j++];
		if (ours == theirs) {
			p.seq = SIM_MAX(p.seq, other->at[j].seq);
			j++;
		}
		if (p.seq > p.stream->seen) {
			p.stream->refs++;
			sum.at[sum.n++] = p;
		}
	}
	sim_clock_clear(c);
	*c = sum;
}

void sim_clock_join_stream(sim_clock *c, sim_stream *s) {
	sim_clock_join(c, &s->clock);
	sim_clock_join(c, &(sim_clock){&(sim_point){s, s->tail}, 1});
}

bool sim_clock_covers(const sim_clock *c, sim_point p) {
	if (p.seq <= p.stream->seen) return true;
	for (size_t i = 0; i < c->n; i++)
		if (c->at[i].stream == p.stream) return c->at[i].seq >= p.seq;
	return false;
}

void sim_clock_observe(const sim_clock *c) {
	for (size_t i = 0; i < c->n; i++) {
		sim_stream *s = c->at[i].stream;
		s->seen = SIM_MAX(s->seen, c->at[i].seq);
	}
}

void sim_clock_clear(sim_clock *c) {
	for (size_t i = 0; i < c->n; i++) sim_stream_unref(c->at[i].stream);
	sim_delete(c->at);
	*c = (sim_clock){0};
}
