// Package meter counts memory and driver calls between a pool and its device,
// so that the figures do not depend on the pool's own bookkeeping.
package meter

import (
	"cmp"
	"iter"
	"sync"

	"github.com/sluice/sluice/device"
)

// Calls counts driver calls, failed ones included.
type Calls struct {
	Malloc    int64 `json:"malloc"`
	Free      int64 `json:"free"`
	Create    int64 `json:"create"`
	Release   int64 `json:"release"`
	Map       int64 `json:"map"`
	Unmap     int64 `json:"unmap"`
	SetAccess int64 `json:"set_access"`

	// One call may set access to, or unmap, many mappings, and pays for each.
	SetAccessMappings int64 `json:"set_access_mappings"`
	UnmapMappings     int64 `json:"unmap_mappings"`
}

// Total is the number of calls of all kinds.
func (c Calls) Total() int64 {
	return c.Malloc + c.Free + c.Create + c.Release + c.Map + c.Unmap + c.SetAccess
}

// ModelledMillis prices the calls; docs/cli.md says where the prices come from.
func (c Calls) ModelledMillis() float64 {
	nanos := 200_000*(c.Malloc+c.Free) + 193_000*c.Create + 26_000*c.Release +
		1_500*c.Map + 36_000*c.SetAccessMappings + 26_000*c.UnmapMappings
	return float64(nanos) / 1e6
}

// Reading is what a Device has seen since it was made or last Reset.
type Reading struct {
	Reserved     int64 // device memory now held from the driver
	PeakReserved int64
	L3Reserved   int64 // counts toward neither
	Calls        Calls
}

// Device passes every call on, and counts those that concern device memory.
type Device struct {
	device.Device
	caps device.Capabilities
	page int64

	mu       sync.Mutex // guards what follows; never held across a driver call
	reading  Reading
	lapPeak  int64
	segments map[device.Addr]*physical
	handles  map[device.Physical]*physical
	mappings map[device.Addr]*physical
}

// physical is memory from Alloc or Create. The driver gets the latter back when
// the handle is released and the last mapping is gone.
type physical struct {
	size int64
	refs int
	home device.Addr // where it was first mapped
}

// New wraps dev. Each allocation counts as a whole number of pages; a page of
// 1 counts the bytes that were asked for.
func New(dev device.Device, page int64) *Device {
	m := &Device{
		Device: dev, caps: dev.Capabilities(), page: page, segments: map[device.Addr]*physical{},
		handles: map[device.Physical]*physical{}, mappings: map[device.Addr]*physical{},
	}
	if m.caps.Virtual != nil {
		m.caps.Virtual = m.wrapVirtual(m.caps.Virtual)
	}
	if m.caps.L3 != nil {
		m.caps.L3 = m.wrapL3(m.caps.L3)
	}
	return m
}

// Capabilities returns the wrapped device's, with virtual memory and L3 counted.
func (m *Device) Capabilities() device.Capabilities { return m.caps }

// Read returns the figures so far.
func (m *Device) Read() Reading {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.reading
}

// Reset forgets the calls, and lowers the peak to what is held now.
func (m *Device) Reset() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.reading.Calls, m.reading.PeakReserved = Calls{}, m.reading.Reserved
	m.lapPeak = m.reading.Reserved
}

// Lap returns the most that was held since the last Lap or Reset.
func (m *Device) Lap() int64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	peak := m.lapPeak
	m.lapPeak = m.reading.Reserved
	return peak
}

// Alloc implements [device.Device].
func (m *Device) Alloc(size int64) (device.Addr, error) {
	addr, err := m.Device.Alloc(size)
	return addr, m.count(&m.reading.Calls.Malloc, err, func() {
		m.segments[addr] = &physical{size: m.charge(size), home: addr}
		m.addLocked(m.charge(size))
	})
}

// Free implements [device.Device].
func (m *Device) Free(addr device.Addr, size int64) error {
	held := m.segment(addr) // once freed, addr may be another goroutine's new segment
	return m.count(&m.reading.Calls.Free, m.Device.Free(addr, size), func() {
		if m.segments[addr] == held {
			delete(m.segments, addr)
		}
		m.addLocked(-m.charge(size))
	})
}

func (m *Device) wrapL3(inner *device.L3Memory) *device.L3Memory {
	l3 := *inner
	l3.Alloc = func(size int64) (device.Addr, error) {
		addr, err := inner.Alloc(size)
		return addr, m.count(&m.reading.Calls.Malloc, err, func() { m.reading.L3Reserved += size })
	}
	l3.Free = func(addr device.Addr, size int64) error {
		return m.count(&m.reading.Calls.Free, inner.Free(addr, size), func() { m.reading.L3Reserved -= size })
	}
	return &l3
}

func (m *Device) wrapVirtual(inner *device.VirtualMemory) *device.VirtualMemory {
	calls := &m.reading.Calls
	v := *inner
	v.Create = func(size int64) (device.Physical, error) {
		p, err := inner.Create(size)
		return p, m.count(&calls.Create, err, func() {
			m.handles[p] = &physical{size: size, refs: 1}
			m.addLocked(size)
		})
	}
	v.Release = func(p device.Physical) error {
		held := m.handle(p) // once released, p may be another goroutine's new handle
		return m.count(&calls.Release, inner.Release(p), func() {
			if m.handles[p] == held {
				delete(m.handles, p)
			}
			m.dropLocked(held)
		})
	}
	v.Map = func(addr device.Addr, size int64, p device.Physical) error {
		return m.count(&calls.Map, inner.Map(addr, size, p), func() {
			if held := m.handles[p]; held != nil {
				held.refs++
				held.home = cmp.Or(held.home, addr)
				m.mappings[addr] = held
			}
		})
	}
	v.SetAccess = func(addr device.Addr, size int64) error {
		m.countMappings(addr, size, &calls.SetAccessMappings)
		return m.count(&calls.SetAccess, inner.SetAccess(addr, size), func() {})
	}
	v.Unmap = func(addr device.Addr, size int64) error {
		m.countMappings(addr, size, &calls.UnmapMappings)
		return m.count(&calls.Unmap, inner.Unmap(addr, size), func() {
			for at, held := range m.mappingsLocked(addr, size) {
				delete(m.mappings, at)
				m.dropLocked(held)
			}
		})
	}
	return &v
}

// mappingsLocked yields the adjacent mappings of a range.
func (m *Device) mappingsLocked(addr device.Addr, size int64) iter.Seq2[device.Addr, *physical] {
	return func(yield func(device.Addr, *physical) bool) {
		for at := addr; at < addr+device.Addr(size); {
			held := m.mappings[at]
			if held == nil || !yield(at, held) {
				return
			}
			at += device.Addr(held.size)
		}
	}
}

// countMappings adds those of a range to total.
func (m *Device) countMappings(addr device.Addr, size int64, total *int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for range m.mappingsLocked(addr, size) {
		*total++
	}
}

// count records a call that returned err, and its effect if it succeeded.
func (m *Device) count(calls *int64, err error, effectLocked func()) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	*calls++
	if err == nil {
		effectLocked()
	}
	return err
}

func (m *Device) charge(size int64) int64 { return (size + m.page - 1) / m.page * m.page }

func (m *Device) handle(p device.Physical) *physical {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.handles[p]
}

func (m *Device) segment(addr device.Addr) *physical {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.segments[addr]
}

func (m *Device) addLocked(bytes int64) {
	m.reading.Reserved += bytes
	m.reading.PeakReserved = max(m.reading.PeakReserved, m.reading.Reserved)
	m.lapPeak = max(m.lapPeak, m.reading.Reserved)
}

func (m *Device) dropLocked(p *physical) {
	if p == nil {
		return // made before the meter was
	}
	if p.refs--; p.refs == 0 {
		m.addLocked(-p.size)
	}
}
