package memory

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/sluice/sluice/device"
)

var (
	// ErrInvalid is a bad argument: a size out of range, lengths that differ,
	// or a buffer or stream of another pool.
	ErrInvalid = errors.New("invalid argument")
	// ErrFreed is the use, or a second Free, of a buffer that was freed.
	ErrFreed = errors.New("buffer was freed")
	// ErrClosed is the use of a stream or pool after its Close.
	ErrClosed = errors.New("closed")
	// ErrConflict means that a Launch is open on another stream, and that one
	// of the two writes bytes that the other uses. Nothing was queued.
	ErrConflict = errors.New("conflict with an open Launch on another stream")
	// ErrTooLarge is a request that would not fit even an empty pool. It also
	// matches [device.ErrOutOfMemory].
	ErrTooLarge = fmt.Errorf("%w: the request can never fit", device.ErrOutOfMemory)
	// ErrQuota is a request past a limit on some part of a pool, and also
	// matches [device.ErrOutOfMemory]. The limits of a whole pool, which are all
	// that [Config] sets, give an [*OOMError] instead.
	ErrQuota = fmt.Errorf("%w: over quota", device.ErrOutOfMemory)
)

var (
	errPoolClosed   = fmt.Errorf("pool is %w", ErrClosed)
	errStreamClosed = fmt.Errorf("stream is %w", ErrClosed)
	errZeroBuffer   = fmt.Errorf("%w: the zero Buffer", ErrInvalid)
	errNoStream     = fmt.Errorf("%w: a stream must come from Pool.NewStream", ErrInvalid)
)

// OOMError is a request that does not fit now, but may later. It matches
// [device.ErrOutOfMemory]. Its figures are bytes of the kind that was asked for.
type OOMError struct {
	Device      string // the device's spec
	Host        bool   // the request was for pinned host memory
	L3          bool   // the request was for L3
	Requested   int64
	Allocated   int64
	Reserved    int64
	Limit       int64 // the configured limit, or the capacity if that is less
	Pending     int64 // freed, but not known to be done with by queued work
	LargestFree int64 // the longest range that no buffer holds, pending or not
	// Refusal is the driver's last answer, or nil if only the limit stood in the way.
	Refusal error
}

func (e *OOMError) Error() string {
	kind := "memory"
	if e.Host {
		kind = "pinned host memory"
	} else if e.L3 {
		kind = "L3"
	}
	text := fmt.Sprintf("%s: out of %s for %d bytes: %d allocated, %d reserved of at most %d, %d pending, largest free range %d",
		e.Device, kind, e.Requested, e.Allocated, e.Reserved, e.Limit, e.Pending, e.LargestFree)
	if e.Refusal != nil {
		text += " (" + e.Refusal.Error() + ")"
	}
	return text
}

// Unwrap returns [device.ErrOutOfMemory].
func (e *OOMError) Unwrap() error { return device.ErrOutOfMemory }

// LeakError lists the buffers that were still live when the pool was closed.
type LeakError struct {
	Leaks []Leak // largest first
}

// Leak is a buffer that was never freed.
type Leak struct {
	Addr device.Addr
	Size int64
	Host bool // it came from AllocHost
	L3   bool // it lay in L3
}

func (e *LeakError) Error() string {
	const shown = 5
	var total int64
	var list []string
	for i, leak := range e.Leaks {
		total += leak.Size
		if i < shown {
			list = append(list, fmt.Sprintf("%d bytes at %#x", leak.Size, uint64(leak.Addr)))
		} else if i == shown {
			list = append(list, "...")
		}
	}
	return fmt.Sprintf("leak: %d buffer(s) of %d bytes in all were never freed: %s", len(e.Leaks), total, strings.Join(list, ", "))
}

// join is errors.Join that leaves a lone error as it is, so that == still works.
func join(a, b error) error {
	if a == nil {
		return b
	}
	if b == nil {
		return a
	}
	return errors.Join(a, b)
}

func checkContext(ctx context.Context) error {
	if ctx == nil {
		return fmt.Errorf("%w: nil context", ErrInvalid)
	}
	return ctx.Err()
}
