package op

import (
	"fmt"
	"sync"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/memory"
)

// Kernels holds an op's kernel for each kind of device. A is the op's generated
// Args type. The zero value has none, and it is safe from any goroutine.
type Kernels[A any] struct {
	mu        sync.RWMutex
	byBackend map[string]func(device.Stream, A) error
	portable  func(*memory.Stream, A) error
}

// Register sets the kernel for the devices whose [device.Info.Backend] is backend,
// such as "cuda" or "host". A nil kernel removes it.
//
// The kernel queues its work on h. It is called inside [memory.Stream.Launch],
// with every input declared as read and every output as written, after all of the
// op's checks, and not at all if every output is empty. The slices in args are the
// caller's: work that runs later must copy them.
func (k *Kernels[A]) Register(backend string, kernel func(h device.Stream, args A) error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.byBackend == nil {
		k.byBackend = make(map[string]func(device.Stream, A) error)
	}
	k.byBackend[backend] = kernel
}

// RegisterPortable sets the kernel for the devices that have none of their own.
// It is made of the stream's operations, such as Copy and Fill, which declare
// their own reads and writes.
func (k *Kernels[A]) RegisterPortable(kernel func(s *memory.Stream, args A) error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.portable = kernel
}

// Has reports whether the op can run on the backend's devices.
func (k *Kernels[A]) Has(backend string) bool {
	own, portable := k.find(backend)
	return own != nil || portable != nil
}

func (k *Kernels[A]) find(backend string) (func(device.Stream, A) error, func(*memory.Stream, A) error) {
	k.mu.RLock()
	defer k.mu.RUnlock()
	return k.byBackend[backend], k.portable
}

// Launch ends a call by running its device's kernel, unless it has met a fault.
// If there is no kernel, the error matches [device.ErrUnsupported].
func (k *Kernels[A]) Launch(c *Call, args A) error {
	if c.err != nil {
		return c.err
	}
	s := c.queue.Stream
	backend := s.Pool().DeviceInfo().Backend
	own, portable := k.find(backend)
	switch {
	case own == nil && portable == nil:
		return fmt.Errorf("%w: no kernel is registered for %q", device.ErrUnsupported, backend)
	case !c.writes():
		return nil
	case own == nil:
		return portable(s, args)
	}
	return s.Launch(func(h device.Stream) error { return own(h, args) }, c.accesses()...)
}

func (c *Call) writes() bool {
	for i := range c.operands {
		if o := &c.operands[i]; o.output && o.Size() > 0 {
			return true
		}
	}
	return false
}

func (c *Call) accesses() []memory.Access {
	accesses := make([]memory.Access, 0, len(c.operands))
	for i := range c.operands {
		switch o := &c.operands[i]; {
		case o.Size() == 0:
		case o.output:
			accesses = append(accesses, o.Buffer().Write())
		default:
			accesses = append(accesses, o.Buffer().Read())
		}
	}
	return accesses
}
