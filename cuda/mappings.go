//go:build cgo

package cuda

import (
	"cmp"
	"slices"
	"sync"

	"github.com/sluice/sluice/device"
)

type mapping struct {
	addr       device.Addr
	size       int64
	accessible bool
}

// mappings remembers what is mapped on one card, so that a peer that is opened
// later can be given access to it. The driver has no call that lists them.
type mappings struct {
	mu sync.Mutex
	at map[device.Addr]mapping
}

func (t *mappings) add(addr device.Addr, size int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.at == nil {
		t.at = map[device.Addr]mapping{}
	}
	t.at[addr] = mapping{addr: addr, size: size}
}

// within visits the mappings of a range, with the lock held. It steps by granule
// over any that other code made.
func (t *mappings) within(addr device.Addr, size, granule int64, visit func(mapping)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for offset := int64(0); offset < size; {
		m, ok := t.at[addr+device.Addr(offset)]
		if ok {
			visit(m)
		}
		offset += max(m.size, granule)
	}
}

func (t *mappings) markAccessible(addr device.Addr, size, granule int64) {
	t.within(addr, size, granule, func(m mapping) {
		m.accessible = true
		t.at[m.addr] = m
	})
}

func (t *mappings) remove(addr device.Addr, size, granule int64) {
	t.within(addr, size, granule, func(m mapping) { delete(t.at, m.addr) })
}

// accessible lists, by address, the mappings that have been given access.
func (t *mappings) accessible() (list []mapping) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, m := range t.at {
		if m.accessible {
			list = append(list, m)
		}
	}
	slices.SortFunc(list, func(a, b mapping) int { return cmp.Compare(a.addr, b.addr) })
	return list
}
