package meter

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"sort"

	"github.com/sluice/sluice/device"
)

// Layout is the memory held from the driver at one moment, laid end to end in
// order of address. A handle lies where it was first mapped, and only there.
type Layout struct {
	Size int64 // equals Reading.Reserved
	// Breaks are the offsets at which memory does not continue what is before it:
	// a segment starts or ends, or addresses are skipped.
	Breaks []int64

	windows []window // by address
}

// window is a range of addresses, and the memory that it shows.
type window struct {
	addr device.Addr
	Extent
}

// Extent is a range of a [Layout].
type Extent struct {
	Offset, Size int64
	Aliased      bool // reached through a second mapping
}

// Layout returns what is held now.
func (m *Device) Layout() Layout {
	m.mu.Lock()
	defer m.mu.Unlock()
	offsets := map[*physical]int64{}
	for _, source := range []iter.Seq[*physical]{maps.Values(m.segments), maps.Values(m.handles), maps.Values(m.mappings)} {
		for p := range source {
			offsets[p] = 0
		}
	}

	var l Layout
	var next device.Addr // at which a handle would continue the last
	for _, p := range slices.SortedFunc(maps.Keys(offsets), func(a, b *physical) int { return cmp.Compare(a.home, b.home) }) {
		isSegment := m.segments[p.home] == p
		if l.Size > 0 && (isSegment || p.home != next) {
			l.Breaks = append(l.Breaks, l.Size)
		}
		if next = p.home + device.Addr(p.size); isSegment {
			next = 0
		}
		offsets[p] = l.Size
		l.Size += p.size
	}
	for _, source := range []map[device.Addr]*physical{m.segments, m.mappings} {
		for addr, p := range source {
			l.windows = append(l.windows, window{addr, Extent{Offset: offsets[p], Size: p.size, Aliased: addr != p.home}})
		}
	}
	slices.SortFunc(l.windows, func(a, b window) int { return cmp.Compare(a.addr, b.addr) })
	return l
}

// Locate yields the memory behind size bytes at addr, in the order of those
// bytes and with neighbours joined. It ends at the first byte that has none.
func (l *Layout) Locate(addr device.Addr, size int64) iter.Seq[Extent] {
	return func(yield func(Extent) bool) {
		at, end := addr, addr+device.Addr(size)
		first := sort.Search(len(l.windows), func(i int) bool {
			return l.windows[i].addr+device.Addr(l.windows[i].Size) > addr
		})
		var run Extent
		for _, w := range l.windows[first:] {
			if at == end || w.addr > at {
				break
			}
			skip := int64(at - w.addr)
			part := Extent{Offset: w.Offset + skip, Size: min(w.Size-skip, int64(end-at)), Aliased: w.Aliased}
			at += device.Addr(part.Size)
			switch {
			case run.Size == 0:
				run = part
			case run.Offset+run.Size == part.Offset:
				run.Size += part.Size
			case !yield(run):
				return
			default:
				run = part
			}
		}
		if run.Size > 0 {
			yield(run)
		}
	}
}
