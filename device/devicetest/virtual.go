package devicetest

import (
	"math"
	"slices"

	"github.com/sluice/sluice/device"
)

// virtual returns the capability and its granularity, the unit in which the
// methods below count.
func (f *fixture) virtual() (*device.VirtualMemory, int64) {
	f.t.Helper()
	f.need(f.caps.Virtual != nil, "Virtual")
	return f.caps.Virtual, f.caps.Virtual.Granularity
}

func (f *fixture) reserve(units int64) device.Addr {
	f.t.Helper()
	v, unit := f.virtual()
	addr, err := v.Reserve(units * unit)
	f.must("Reserve", err)
	f.later("Unreserve", func() error { return v.Unreserve(addr, units*unit) })
	if addr%device.Addr(unit) != 0 {
		f.t.Fatalf("Reserve returned %#x, which is not a multiple of %d", addr, unit)
	}
	return addr
}

func (f *fixture) create(units int64) device.Physical {
	f.t.Helper()
	v, unit := f.virtual()
	p, err := v.Create(units * unit)
	f.must("Create", err)
	f.later("Release", func() error { return v.Release(p) })
	return p
}

// mount makes a handle usable at addr, until the caller unmaps it.
func (f *fixture) mount(addr device.Addr, size int64, p device.Physical) {
	f.t.Helper()
	f.must("Map", f.caps.Virtual.Map(addr, size, p))
	f.must("SetAccess", f.caps.Virtual.SetAccess(addr, size))
}

// Two handles of different sizes serve as one range, inside a reservation that
// is larger than the device.
func checkVirtualMap(f *fixture) {
	v, unit := f.virtual()
	addr := f.reserve(f.dev.Info().Memory/unit+4) + device.Addr(unit)
	f.must("Map", v.Map(addr, unit, f.create(1)))
	f.must("Map", v.Map(addr+device.Addr(unit), 2*unit, f.create(2)))
	f.later("Unmap of two mappings at once", func() error { return v.Unmap(addr, 3*unit) })
	f.must("SetAccess of two mappings at once", v.SetAccess(addr, 3*unit))

	data := noise(1, 3*unit)
	f.must("Upload", f.dev.Upload(addr, data))
	f.holds("across two mappings", addr, data)

	seam, s := addr+device.Addr(unit)-margin, f.stream()
	f.writer(0x77, 2*margin)(s, seam)
	f.must("WaitStream", f.dev.WaitStream(s))
	copy(data[unit-margin:], repeat(0x77, 2*margin))
	f.holds("after queued work across two mappings", addr, data)
}

func checkVirtualAlias(f *fixture) {
	v, unit := f.virtual()
	a, b, p := f.reserve(1), f.reserve(1), f.create(1)
	f.mount(a, unit, p)
	f.mount(b, unit, p)
	f.later("Unmap", func() error { return v.Unmap(b, unit) })

	f.must("Upload", f.dev.Upload(a, noise(1, unit)))
	f.holds("the second address of a handle", b, noise(1, unit))
	f.must("Upload", f.dev.Upload(b, noise(2, unit)))
	f.holds("the first address of a handle", a, noise(2, unit))
	f.must("Unmap", v.Unmap(a, unit))
	f.holds("one address after the other was unmapped", b, noise(2, unit))
}

// Contents belong to the handle and not to the address.
func checkVirtualRemap(f *fixture) {
	v, unit := f.virtual()
	addr, p, q := f.reserve(2), f.create(1), f.create(1)
	data := noise(1, 2*unit)
	f.mount(addr, unit, p)
	f.mount(addr+device.Addr(unit), unit, q)
	f.must("Upload", f.dev.Upload(addr, data))
	f.must("Unmap", v.Unmap(addr, unit))
	f.holds("next to an unmapped range", addr+device.Addr(unit), data[unit:])
	f.must("Unmap", v.Unmap(addr+device.Addr(unit), unit))

	f.mount(addr, unit, q)
	f.mount(addr+device.Addr(unit), unit, p)
	f.holds("after two handles changed places", addr, slices.Concat(data[unit:], data[:unit]))
	f.must("Unmap", v.Unmap(addr, 2*unit))
}

func checkVirtualReleaseWhileMapped(f *fixture) {
	v, unit := f.virtual()
	addr := f.reserve(2)
	p, err := v.Create(unit)
	f.must("Create", err)
	f.mount(addr, unit, p)
	data := noise(1, 2*unit)
	f.must("Upload", f.dev.Upload(addr, data[:unit]))
	f.must("Release", v.Release(p))

	// Had the memory gone back, this handle might get it.
	f.mount(addr+device.Addr(unit), unit, f.create(1))
	f.must("Upload", f.dev.Upload(addr+device.Addr(unit), data[unit:]))
	f.holds("a mapping whose handle was released", addr, data)
	f.must("Unmap", v.Unmap(addr, 2*unit))
}

func checkVirtualReturnsMemory(f *fixture) {
	v, unit := f.virtual()
	addr := f.reserve(32*mib/unit + 1)
	for _, releaseFirst := range []bool{false, true} {
		f.churn(unit, func(size int64) {
			p, err := v.Create(size)
			f.must("Create, with all earlier handles released and unmapped", err)
			f.must("Map", v.Map(addr, size, p))
			if releaseFirst {
				f.must("Release", v.Release(p))
			}
			f.must("Unmap", v.Unmap(addr, size))
			if !releaseFirst {
				f.must("Release", v.Release(p))
			}
		})
	}
}

func checkVirtualOutOfMemory(f *fixture) {
	v, unit := f.virtual()
	for _, size := range []int64{4 * f.dev.Info().Memory, math.MaxInt64} {
		p, err := v.Create(size / unit * unit)
		f.fails("Create of more than the device has", err, device.ErrOutOfMemory)
		if err == nil {
			f.should("Release", v.Release(p))
		}
	}
	f.create(1)
}
