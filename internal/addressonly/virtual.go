package addressonly

import (
	"fmt"

	"github.com/sluice/sluice/device"
)

// physical is the address-only device's account of one handle.
type physical struct {
	size int64
	refs int // its mappings, and the handle itself until it is released
}

// virtual returns calls that only keep the accounts. The simulator is what
// checks that they are used by the rules.
func (d *addressOnly) virtual() *device.VirtualMemory {
	return &device.VirtualMemory{
		Granularity: Page,
		Reserve:     d.reserve,
		Unreserve:   func(device.Addr, int64) error { return nil },
		Create:      d.create,
		Release:     d.release,
		Map:         d.mapHandle,
		SetAccess:   func(device.Addr, int64) error { return nil },
		Unmap:       d.unmap,
	}
}

func (d *addressOnly) reserve(size int64) (device.Addr, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.addressesLocked(Pages(size))
}

func (d *addressOnly) create(size int64) (device.Physical, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if err := d.roomLocked(size); err != nil {
		return 0, err
	}
	d.usedPages += Pages(size)
	p := device.Physical(d.handles.Add(1))
	d.physicals[p] = &physical{size: size, refs: 1}
	return p, nil
}

func (d *addressOnly) release(p device.Physical) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	held := d.physicals[p]
	if held == nil {
		return fmt.Errorf("%w: no handle %d", device.ErrInvalid, p)
	}
	delete(d.physicals, p)
	d.dropLocked(held)
	return nil
}

func (d *addressOnly) mapHandle(addr device.Addr, size int64, p device.Physical) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	held := d.physicals[p]
	if held == nil || held.size != size || d.mappings[addr] != nil {
		return fmt.Errorf("%w: cannot map %d bytes of handle %d at %#x", device.ErrInvalid, size, p, addr)
	}
	held.refs++
	d.mappings[addr] = held
	return nil
}

func (d *addressOnly) unmap(addr device.Addr, size int64) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	for end := addr + device.Addr(size); addr < end; {
		held := d.mappings[addr]
		if held == nil {
			return fmt.Errorf("%w: nothing is mapped at %#x", device.ErrInvalid, addr)
		}
		delete(d.mappings, addr)
		d.dropLocked(held)
		addr += device.Addr(held.size)
	}
	return nil
}

func (d *addressOnly) dropLocked(p *physical) {
	if p.refs--; p.refs == 0 {
		d.usedPages -= Pages(p.size)
	}
}
