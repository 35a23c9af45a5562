package bench

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/internal/bytesize"
)

var handleSizes = []int64{2 * bytesize.MiB, 8 * bytesize.MiB, 16 * bytesize.MiB, 32 * bytesize.MiB}

// Mapping is what one mapping costs when Mappings of them are made side by
// side, and then removed. The times are medians. Create and Release are for
// each handle, and the rest for each mapping.
type Mapping struct {
	Bytes    int64 `json:"bytes"` // of each handle
	Mappings int   `json:"mappings"`
	Handles  int   `json:"handles"` // fewer than Mappings if each is mapped several times

	Create    float64 `json:"create_us"`
	Map       float64 `json:"map_us"`
	SetAccess float64 `json:"set_access_us"`
	Unmap     float64 `json:"unmap_us"`
	Release   float64 `json:"release_us"`
}

// setCosts shares out the times of whole batches.
func (m *Mapping) setCosts(w *stopwatch) {
	m.Create = w.median("create") / float64(m.Handles)
	m.Map = w.median("map") / float64(m.Mappings)
	m.SetAccess = w.median("set access") / float64(m.Mappings)
	m.Unmap = w.median("unmap") / float64(m.Mappings)
	m.Release = w.median("release") / float64(m.Handles)
}

func (m *Mapping) total() time.Duration {
	return time.Duration((m.Create + m.Map + m.SetAccess + m.Unmap + m.Release) * float64(time.Microsecond))
}

// timeMappings gives two results for each size of handle: alone, and in a batch.
func (c *card) timeMappings(ctx context.Context) ([]Mapping, error) {
	results := []Mapping{}
	if c.caps.Virtual == nil {
		c.note("Mappings were not timed: the device has no virtual memory.")
		return results, nil
	}
	for _, wanted := range handleSizes {
		size, ok := c.handleSize(wanted)
		if !ok {
			c.note("Handles of %s were not timed: they do not fit in %s.", bytesize.Format(wanted), bytesize.Format(c.budget))
			continue
		}
		if slices.ContainsFunc(results, func(m Mapping) bool { return m.Bytes == size }) {
			continue // a coarse granularity has made two sizes one
		}
		single, err := c.timeBatches(ctx, size, 1, callSamples)
		if err != nil {
			return nil, err
		}
		results = append(results, single)
		// A batch cannot be interrupted inside the driver, so a slow driver gets a smaller one.
		n := min(c.mostMappings(), int(c.plan.batchTime/max(single.total(), 1)))
		batch, err := c.timeLargestBatch(ctx, size, n)
		if err != nil {
			return nil, err
		}
		results = append(results, batch...)
	}
	return results, nil
}

// timeLargestBatch halves n for as long as the driver refuses, which it does at
// its ceiling on mappings or addresses. It has no result if even two are too many.
func (c *card) timeLargestBatch(ctx context.Context, size int64, n int) ([]Mapping, error) {
	var refusal error
	for ; n > 1; n /= 2 {
		m, err := c.timeBatches(ctx, size, n, c.plan.batches)
		if err == nil {
			if refusal != nil {
				c.note("Batches of %s were cut to %d mappings after a failure in %v.", bytesize.Format(size), n, refusal)
			}
			return []Mapping{m}, nil
		}
		if !errors.Is(err, device.ErrOutOfMemory) {
			return nil, err
		}
		refusal = err
	}
	c.note("Handles of %s were timed only singly: the driver is too slow or too full for more.", bytesize.Format(size))
	return nil, nil
}

func (c *card) timeBatches(ctx context.Context, size int64, n, repeats int) (Mapping, error) {
	m := Mapping{Bytes: size, Mappings: n, Handles: int(min(int64(n), c.budget/size))}
	w := new(stopwatch)
	for range repeats {
		b := batch{vm: c.caps.Virtual, size: size, mappings: n, handles: m.Handles}
		if b.run(ctx, w.time); w.err != nil {
			return Mapping{}, fmt.Errorf("timing %d mappings of %s: %w", n, bytesize.Format(size), w.err)
		}
	}
	m.setCosts(w)
	return m, nil
}

// batch is a row of mappings, which take their handles in turn. As in the pool,
// one call sets access to the whole row, and one unmaps it.
type batch struct {
	vm                *device.VirtualMemory
	size              int64
	mappings, handles int

	base    device.Addr
	created []device.Physical
	mapped  int64 // bytes from base on
}

func (b *batch) run(ctx context.Context, measure step) {
	span := b.size * int64(b.mappings)
	if !measure("reserve", b.size, func() (err error) { b.base, err = b.vm.Reserve(span); return err }) {
		return
	}
	if measure("create", b.size, func() error { return b.create(ctx) }) &&
		measure("map", b.size, func() error { return b.mapAll(ctx) }) {
		measure("set access", b.size, func() error { return b.vm.SetAccess(b.base, span) })
	}
	if b.mapped > 0 {
		measure.undo("unmap", b.size, func() error { return b.vm.Unmap(b.base, b.mapped) })
	}
	measure("release", b.size, b.release)
	measure.undo("unreserve", b.size, func() error { return b.vm.Unreserve(b.base, span) })
}

func (b *batch) create(ctx context.Context) error {
	for range b.handles {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		handle, err := b.vm.Create(b.size)
		if err != nil {
			return err
		}
		b.created = append(b.created, handle)
	}
	return nil
}

func (b *batch) mapAll(ctx context.Context) error {
	for i := range b.mappings {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if err := b.vm.Map(b.base+device.Addr(b.mapped), b.size, b.created[i%b.handles]); err != nil {
			return err
		}
		b.mapped += b.size
	}
	return nil
}

// release goes on after a failure, and returns the first.
func (b *batch) release() (err error) {
	for _, handle := range b.created {
		if failure := retryOnce(func() error { return b.vm.Release(handle) }); err == nil {
			err = failure
		}
	}
	return err
}
