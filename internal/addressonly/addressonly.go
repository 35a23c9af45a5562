// Package addressonly is a device with no memory behind its addresses, for
// measuring the pool alone.
package addressonly

import (
	"fmt"
	"math"
	"sync"
	"sync/atomic"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/internal/bytesize"
)

const (
	// Page is the unit in which the address-only device charges for memory.
	Page = 2 * bytesize.MiB
	// Name is its backend.
	Name = "address-only"
)

var errNoBytes = fmt.Errorf("%w: the address-only device holds no bytes", device.ErrUnsupported)

// addressOnly is a device that hands out addresses with no memory behind
// them. It can queue no work, so every stream and event is always complete.
type addressOnly struct {
	capacity int64
	handles  atomic.Uintptr // the last stream, event or physical handle

	mu        sync.Mutex // guards what follows
	next      device.Addr
	usedPages int64
	sizes     map[device.Addr]int64
	physicals map[device.Physical]*physical
	mappings  map[device.Addr]*physical
	closed    bool
}

// New returns a device of capacity bytes.
func New(capacity int64) device.Device {
	return &addressOnly{
		capacity: capacity, next: device.Addr(Page), sizes: map[device.Addr]int64{},
		physicals: map[device.Physical]*physical{}, mappings: map[device.Addr]*physical{},
	}
}

// Pages returns how many pages size is charged.
func Pages(size int64) int64 { return (size-1)/Page + 1 }

func (d *addressOnly) Info() device.Info {
	return device.Info{Backend: Name, Name: "address-only device", Memory: d.capacity, Alignment: 512, Simulated: true}
}

func (d *addressOnly) Capabilities() device.Capabilities {
	return device.Capabilities{
		QueryEvent:      func(device.Event) (bool, error) { return true, nil },
		QueryStream:     func(device.Stream) (bool, error) { return true, nil },
		StreamWaitEvent: func(device.Stream, device.Event) error { return nil },
		WaitDevice:      func() error { return nil },
		Fill:            func(device.Stream, device.Addr, byte, int64) error { return nil }, // so that scopes can clear
		DestroyPending:  true,
		Virtual:         d.virtual(),
	}
}

// Alloc never reuses an address, so only the capacity can refuse a request,
// as on a card whose driver maps scattered pages.
func (d *addressOnly) Alloc(size int64) (device.Addr, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if err := d.roomLocked(size); err != nil {
		return 0, err
	}
	addr, err := d.addressesLocked(Pages(size))
	if err == nil {
		d.usedPages += Pages(size)
		d.sizes[addr] = size
	}
	return addr, err
}

func (d *addressOnly) roomLocked(size int64) error {
	switch {
	case d.closed:
		return device.ErrUnavailable
	case size < 1:
		return fmt.Errorf("%w: allocation of %d bytes", device.ErrInvalid, size)
	case Pages(size) > d.capacity/Page-d.usedPages:
		return fmt.Errorf("%w: %s of the device's %s are in use", device.ErrOutOfMemory,
			bytesize.Format(d.usedPages*Page), bytesize.Format(d.capacity))
	}
	return nil
}

func (d *addressOnly) addressesLocked(pages int64) (device.Addr, error) {
	if device.Addr(pages*Page) > math.MaxUint64-d.next {
		return 0, fmt.Errorf("%w: the device has run out of addresses", device.ErrOutOfMemory)
	}
	addr := d.next
	d.next += device.Addr(pages * Page)
	return addr, nil
}

func (d *addressOnly) Free(addr device.Addr, size int64) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closed {
		return device.ErrUnavailable
	}
	if held, ok := d.sizes[addr]; !ok || held != size {
		return fmt.Errorf("%w: no allocation of %d bytes at %#x", device.ErrInvalid, size, addr)
	}
	delete(d.sizes, addr)
	d.usedPages -= Pages(size)
	return nil
}

func (d *addressOnly) Close() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.closed = true
	return nil
}

func (d *addressOnly) Upload(device.Addr, []byte) error     { return errNoBytes }
func (d *addressOnly) Download([]byte, device.Addr) error   { return errNoBytes }
func (d *addressOnly) Copy(_, _ device.Addr, _ int64) error { return errNoBytes }
func (d *addressOnly) NewStream(int) (device.Stream, error) {
	return device.Stream(d.handles.Add(1)), nil
}
func (d *addressOnly) DestroyStream(device.Stream) error             { return nil }
func (d *addressOnly) WaitStream(device.Stream) error                { return nil }
func (d *addressOnly) NewEvent() (device.Event, error)               { return device.Event(d.handles.Add(1)), nil }
func (d *addressOnly) DestroyEvent(device.Event) error               { return nil }
func (d *addressOnly) RecordEvent(device.Event, device.Stream) error { return nil }
func (d *addressOnly) WaitEvent(device.Event) error                  { return nil }
func (d *addressOnly) Bind() (device.Binding, error)                 { return 0, nil }
func (d *addressOnly) Unbind(device.Binding) error                   { return nil }
