//go:build !cgo

package hook

import (
	"fmt"

	"github.com/sluice/sluice/device"
)

var (
	errNoCgo = fmt.Errorf("hook: %w: this program was built without cgo", device.ErrUnsupported)
	entries  entryPoints
)
