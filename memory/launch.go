package memory

import (
	"context"
	"fmt"
	"runtime"

	"github.com/sluice/sluice/device"
)

// Launch lets fn queue work on the stream, in order with all other work on the
// buffers that accesses lists. It calls fn once, on the calling goroutine, with
// the thread bound to the device and no lock held: fn may use the pool, and
// may even free the listed buffers. It returns fn's error, and assumes that
// work was queued whatever that is. One that matches [device.ErrDeviceLost]
// marks the device as lost.
//
// If a Launch is open on another stream and one of the two writes bytes that
// the other uses, fn is not called and the error is [ErrConflict].
//
// A buffer that no longer changes and outlives the work, such as weights whose
// upload was waited for, needs no listing.
func (s *Stream) Launch(fn func(h device.Stream) error, accesses ...Access) error {
	if fn == nil {
		return fmt.Errorf("%w: nil function", ErrInvalid)
	}
	o, err := s.enterToQueue()
	if err != nil {
		return err
	}
	defer s.exit()
	o.launch = true
	// Copied, since fn could change the caller's slice before it is unpinned.
	var room [8]Access
	accesses = append(room[:0], accesses...)
	for _, a := range accesses {
		if err := o.checkOwn(a.buffer); err != nil {
			return err
		}
	}
	return s.pool.health.Note(o.onStream(context.Background(), func() error { return s.callBound(fn) }, accesses...))
}

func (s *Stream) callBound(fn func(device.Stream) error) (err error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	earlier, err := s.pool.dev.Bind()
	if err != nil {
		return err
	}
	defer func() { err = join(err, s.pool.dev.Unbind(earlier)) }()
	return fn(s.handle)
}
