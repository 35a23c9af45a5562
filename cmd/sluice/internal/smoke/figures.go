package smoke

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/internal/bytesize"
	"github.com/sluice/sluice/memory"
)

// accounting compares the pool's figures with a count kept above the pool and
// with the meter below it. The driver's own free figure cannot serve, since
// other processes move it.
func (t *target) accounting(ctx context.Context) (string, error) {
	r := t.newRig(ctx, t.budget)
	r.do("allocating from the driver", t.checkAlignment)
	t.meter.Reset()
	others := t.meter.Read().Reserved // left by a check that failed
	s := r.stream(0)
	var live []memory.Buffer
	var allocated, peak int64
	compare := func() {
		st, below := r.stats(), t.meter.Read()
		for _, f := range []struct {
			name      string
			got, want int64
		}{
			{"Allocated", st.Allocated, allocated},
			{"PeakAllocated", st.PeakAllocated, peak},
			{"Buffers", st.Buffers, int64(len(live))},
			{"Reserved", st.Reserved, below.Reserved - others},
			{"PeakReserved", st.PeakReserved, below.PeakReserved - others},
		} {
			r.require(f.got == f.want, "the pool's %s is %d, but an independent count gives %d", f.name, f.got, f.want)
		}
	}

	const steps, mostLive = 400, 12
	random := rand.New(rand.NewPCG(1, 2))
	for step := 0; step < steps && r.err == nil; step++ {
		if len(live) == mostLive || (len(live) > 0 && random.IntN(3) == 0) {
			i := random.IntN(len(live))
			allocated -= live[i].Size()
			r.free(live[i])
			live[i], live = live[len(live)-1], live[:len(live)-1]
		} else {
			size := 1 + random.Int64N(min(t.budget/32, t.largest)>>random.IntN(8))
			b := r.alloc(s, size)
			t.requirePlaced(r, b, live)
			live, allocated = append(live, b), allocated+size
			peak = max(peak, allocated)
		}
		if step%100 == 99 {
			r.trim()
		}
		compare()
	}
	r.freeAll()
	live, allocated = nil, 0
	r.trim()
	compare()
	st := r.stats()
	r.require(st.Reserved == 0, "%d bytes are still reserved after a trim with nothing live", st.Reserved)

	if t.caps.MemoryInfo != nil {
		var free, total int64
		r.do("memory info", func() (err error) {
			free, total, err = t.caps.MemoryInfo()
			return err
		})
		r.require(0 <= free && free <= total && total > 0, "the driver reports %d bytes free of %d", free, total)
	}
	return r.finish("exact at each of %d steps; peak %s allocated in %s reserved, all given back",
		steps, bytesize.Format(st.PeakAllocated), bytesize.Format(st.PeakReserved))
}

// checkAlignment goes past the pool, which would correct what it finds.
func (t *target) checkAlignment() error {
	if t.info.Unaligned {
		return nil
	}
	size := t.grain()
	addr, err := t.dev.Alloc(size)
	if err != nil {
		return err
	}
	if addr%device.Addr(max(t.info.Alignment, 1)) != 0 {
		err = fmt.Errorf("address %#x is not aligned to the %d bytes that the device promises", addr, t.info.Alignment)
	}
	return errors.Join(err, t.dev.Free(addr, size))
}

func (t *target) requirePlaced(r *rig, b memory.Buffer, live []memory.Buffer) {
	if r.err != nil {
		return
	}
	r.require(b.Addr()%device.Addr(max(t.info.Alignment, 1)) == 0, "address %#x is not aligned to %d bytes", b.Addr(), t.info.Alignment)
	for _, other := range live {
		apart := b.Addr()+device.Addr(b.Size()) <= other.Addr() || other.Addr()+device.Addr(other.Size()) <= b.Addr()
		r.require(apart, "live buffers at %#x and %#x overlap", b.Addr(), other.Addr())
	}
}

// outOfMemory never fills the card, which others may be using. It meets the
// pool's limit, and then asks the device for what no machine has.
func (t *target) outOfMemory(ctx context.Context) (string, error) {
	size := t.snug(unit)
	count := min(4, t.budget/t.footprint(size))
	limit := count * t.footprint(size)
	r := t.newRig(ctx, limit)
	s := r.stream(0)
	held, err := r.exhaust(s, r.pool.Alloc, size, limit)
	r.require(int64(len(held)) >= count, "only %d of %d buffers fit: %v", len(held), count, err)
	r.wait(s)
	if r.err != nil {
		return r.finish("")
	}

	before := r.stats()
	refusal := func(size int64) error {
		b, err := r.pool.Alloc(s, size)
		r.buffers = append(r.buffers, b)
		return err
	}
	err = refusal(size)
	r.require(errors.As(err, new(*memory.OOMError)) && errors.Is(err, device.ErrOutOfMemory),
		"an allocation in a full pool gave %v, not out of memory", err)
	err = refusal(2 * limit)
	r.require(errors.Is(err, memory.ErrTooLarge), "an allocation above the limit gave %v, not too large", err)
	after := r.stats()
	r.require(after.Allocated == before.Allocated && after.Reserved == before.Reserved && after.Buffers == before.Buffers,
		"refused allocations changed the figures from %+v to %+v", before, after)
	beyond := t.askTheImpossible(r)

	// The trim makes the next allocation ask the driver again.
	r.free(held[0].Buffer)
	r.trim()
	held[0] = r.withNoise(s, r.alloc(s, size))
	for _, b := range held {
		r.expect("after running out of memory", s, b.Buffer, b.data)
	}
	return r.finish("refused at a limit of %s, then recovered; %s", bytesize.Format(limit), beyond)
}

// askTheImpossible needs a known capacity. Without one the request would reach
// a plugin, and some end the process when an allocation fails.
func (t *target) askTheImpossible(r *rig) (detail string) {
	if t.info.Memory == 0 {
		return "skipped a request beyond the device's capacity, which is unknown"
	}
	// Twice the card is not enough where a driver spills into host memory.
	size := max(64*bytesize.TiB, 2*t.info.Memory)
	r.do("asking the device for "+bytesize.Format(size), func() error {
		addr, err := t.dev.Alloc(size)
		switch {
		case err == nil:
			return errors.Join(errors.New("it was granted"), t.dev.Free(addr, size))
		case errors.Is(err, device.ErrOutOfMemory):
			return nil
		}
		return err
	})
	return "the device refused " + bytesize.Format(size)
}
