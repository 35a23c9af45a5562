package smoke

import (
	"context"
	"fmt"
	"slices"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/internal/bytesize"
)

// virtual maps two handles at one range and, swapped, at another. It uses
// blocking copies, since aliases are coherent only once a write has completed.
func (t *target) virtual(ctx context.Context) (string, error) {
	v := t.caps.Virtual
	if v == nil {
		return "", skip("the device has no virtual memory")
	}
	page := v.Granularity
	if 2*page > t.budget {
		return "", skip(fmt.Sprintf("two pages of %s do not fit in %s", bytesize.Format(page), bytesize.Format(t.budget)))
	}
	r := &rig{ctx: ctx}
	var undo []func()
	// later arranges to undo the step before it, if that succeeded. The result
	// undoes it early.
	later := func(what string, step func() error) func() {
		pending := r.err == nil
		now := func() {
			if pending {
				pending = false
				r.keep(what, step())
			}
		}
		undo = append(undo, now)
		return now
	}
	reserve := func() device.Addr {
		base := get(r, "reserve", func() (device.Addr, error) { return v.Reserve(2 * page) })
		later("unreserve", func() error { return v.Unreserve(base, 2*page) })
		return base
	}
	create := func() device.Physical {
		p := get(r, "create", func() (device.Physical, error) { return v.Create(page) })
		later("release", func() error { return v.Release(p) })
		return p
	}
	mapPair := func(base device.Addr, pair ...device.Physical) (unmap func()) {
		var unmaps [2]func()
		for i, p := range pair {
			addr := base + device.Addr(int64(i)*page)
			r.do("map", func() error { return v.Map(addr, page, p) })
			unmaps[i] = later("unmap", func() error { return v.Unmap(addr, page) })
		}
		r.do("set access", func() error { return v.SetAccess(base, 2*page) })
		return func() { unmaps[0](); unmaps[1]() }
	}
	write := func(base device.Addr) (data, swapped []byte) {
		data = noise(2 * page)
		r.do("upload", func() error { return t.dev.Upload(base, data) })
		return data, slices.Concat(data[page:], data[:page])
	}
	expect := func(what string, base device.Addr, want []byte) {
		got := make([]byte, len(want))
		r.do("download", func() error { return t.dev.Download(got, base) })
		r.equal(what, got, want)
	}

	home, view := reserve(), reserve()
	first, second := create(), create()
	unmapHome := mapPair(home, first, second)
	mapPair(view, second, first)
	_, swapped := write(home)
	expect("at the second address after a write at the first", view, swapped)
	data, swapped := write(view)
	expect("at the first address after a write at the second", home, swapped)
	unmapHome()
	expect("at the second address after unmapping the first", view, data)
	mapPair(home, second, first)
	expect("after mapping again in another order", home, data)

	for _, step := range slices.Backward(undo) {
		step()
	}
	return r.finish("handles of %s read the same at two addresses, and after a remap", bytesize.Format(page))
}
