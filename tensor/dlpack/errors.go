package dlpack

import (
	"fmt"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/memory"
)

var (
	errNull     = invalid("a NULL tensor")
	errNoStream = invalid("no stream")
)

func invalid(format string, args ...any) error {
	return fmt.Errorf("dlpack: %w: %s", memory.ErrInvalid, fmt.Sprintf(format, args...))
}

func unsupported(format string, args ...any) error {
	return fmt.Errorf("dlpack: %w: %s", device.ErrUnsupported, fmt.Sprintf(format, args...))
}

// named says where an error of package memory or tensor came up.
func named(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("dlpack: %w", err)
}
