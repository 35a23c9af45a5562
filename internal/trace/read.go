package trace

import (
	"fmt"
	"io"

	"github.com/sluice/sluice/internal/input"
)

// Busiest asks [ReadDevice] for the device with the most events. So does any negative number.
const Busiest = -1

// ReadFile reads the busiest device of the trace at path. Every error is an [*input.Error].
func ReadFile(path string) (*Trace, error) { return input.ReadFile(path, Read) }

// Read is [ReadDevice] for the busiest device.
func Read(name string, r io.Reader) (*Trace, error) { return ReadDevice(name, r, Busiest) }

// ReadDevice reads one device's events from a trace of any [Format], which may be
// gzipped, and calls it name in messages. Every error is an [*input.Error].
func ReadDevice(name string, r io.Reader, device int) (*Trace, error) {
	t, err := readNative(name, r)
	if err == nil && device > 0 {
		return nil, &input.Error{Name: name, Err: fmt.Errorf("there is nothing to replay for device %d, only for device 0 (%d events)", device, len(t.Events))}
	}
	return t, err
}
