package replay

import (
	"fmt"
	"math"
	"sync"
	"sync/atomic"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/internal/bytesize"
)

const (
	// page is the unit in which the address-only device charges for memory.
	page = 2 * bytesize.MiB
	// defaultCapacity is its size unless the user names one.
	defaultCapacity = bytesize.TiB

	addressOnlyName = "address-only"
)

var errNoBytes = fmt.Errorf("%w: the address-only device holds no bytes", device.ErrUnsupported)

// addressOnly is a device that hands out addresses with no memory behind
// them. It can queue no work, so every stream and event is always complete.
type addressOnly struct {
	capacity int64
	handles  atomic.Uintptr // the last stream or event

	mu        sync.Mutex // guards what follows
	next      device.Addr
	usedPages int64
	sizes     map[device.Addr]int64
	closed    bool
}

func newAddressOnly(capacity int64) *addressOnly {
	return &addressOnly{capacity: capacity, next: device.Addr(page), sizes: map[device.Addr]int64{}}
}

func pages(size int64) int64 { return (size-1)/page + 1 }

func (d *addressOnly) Info() device.Info {
	return device.Info{Backend: addressOnlyName, Name: "address-only device", Memory: d.capacity, Alignment: 512, Simulated: true}
}

func (d *addressOnly) Capabilities() device.Capabilities {
	return device.Capabilities{
		QueryEvent:      func(device.Event) (bool, error) { return true, nil },
		QueryStream:     func(device.Stream) (bool, error) { return true, nil },
		StreamWaitEvent: func(device.Stream, device.Event) error { return nil },
		DestroyPending:  true,
	}
}

// Alloc never reuses an address, so only the capacity can refuse a request,
// as on a card whose driver maps scattered pages.
func (d *addressOnly) Alloc(size int64) (device.Addr, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	n := pages(size)
	switch {
	case d.closed:
		return 0, device.ErrUnavailable
	case size < 1:
		return 0, fmt.Errorf("%w: allocation of %d bytes", device.ErrInvalid, size)
	case n > d.capacity/page-d.usedPages:
		return 0, fmt.Errorf("%w: %s of the device's %s are in use", device.ErrOutOfMemory,
			bytesize.Format(d.usedPages*page), bytesize.Format(d.capacity))
	case device.Addr(n*page) > math.MaxUint64-d.next:
		return 0, fmt.Errorf("%w: the device has run out of addresses", device.ErrOutOfMemory)
	}
	addr := d.next
	d.next += device.Addr(n * page)
	d.usedPages += n
	d.sizes[addr] = size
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
	d.usedPages -= pages(size)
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
