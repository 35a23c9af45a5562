package smoke

import (
	"context"
	"errors"
	"fmt"

	"github.com/sluice/sluice/internal/bytesize"
	"github.com/sluice/sluice/memory"
)

// l3 fills a small part of L3, which others may be using, and spills from there
// into main memory.
func (t *target) l3(ctx context.Context) (string, error) {
	if t.caps.L3 == nil {
		return "", skip("the device has no L3")
	}
	size := min(64<<10, t.largest)
	limit := 4 * t.footprint(size)
	if limit > t.caps.L3.Size {
		return "", skip(fmt.Sprintf("the check needs %s of L3, and there is %s", bytesize.Format(limit), bytesize.Format(t.caps.L3.Size)))
	}
	others := t.meter.Read().L3Reserved
	r := t.newRigWith(ctx, memory.Config{Limit: t.budget, L3Limit: limit})
	s := r.stream(0)
	held, refusal := r.exhaust(s, r.pool.AllocL3, size, limit)
	if r.err == nil && len(held) == 0 {
		r.err = skip(fmt.Sprintf("L3 is taken: %v", refusal))
	}
	oom, _ := errors.AsType[*memory.OOMError](refusal)
	r.require(oom != nil && oom.Kind == memory.KindL3, "an allocation in a full L3 gave %v, not out of L3", refusal)
	if r.err != nil {
		return r.finish("")
	}

	prefer := func() memory.Buffer {
		b := get(r, "allocation that prefers L3", func() (memory.Buffer, error) { return r.pool.AllocPreferL3(s, size) })
		r.buffers = append(r.buffers, b)
		return b
	}
	compare := func(inL3, inMain int64) {
		st, below := r.stats(), t.meter.Read().L3Reserved-others
		r.require(st.L3Allocated == inL3 && st.Allocated == inMain,
			"the pool counts %d bytes in L3 and %d in main memory, not %d and %d", st.L3Allocated, st.Allocated, inL3, inMain)
		r.require(st.L3Reserved == below, "the pool's L3Reserved is %d, but an independent count gives %d", st.L3Reserved, below)
	}
	spilled := prefer()
	r.require(spilled.Kind() == memory.KindDevice, "a buffer went into L3 although that was full")
	compare(int64(len(held))*size, size)
	for _, b := range held {
		r.expect("in L3", s, b.Buffer, b.data)
		r.copy(s, spilled, b.Buffer)
		r.expect("after a copy out of L3", s, spilled, b.data)
	}

	r.free(held[0].Buffer)
	r.wait(s)
	back := prefer()
	r.require(back.Kind() == memory.KindL3, "a buffer went into main memory although L3 had room")
	want := r.withNoise(s, spilled).data
	r.copy(s, back, spilled)
	r.expect("after a copy into L3", s, back, want)

	r.freeAll()
	r.wait(s)
	r.trim()
	compare(0, 0)
	left := r.stats().L3Reserved
	r.require(left == 0, "%d bytes of L3 are still reserved after a trim with nothing live", left)
	return r.finish("%d buffers of %s in an L3 of %s, and the next in main memory",
		len(held), bytesize.Format(size), bytesize.Format(t.caps.L3.Size))
}
