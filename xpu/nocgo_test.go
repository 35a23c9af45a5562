//go:build !cgo

package xpu

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/sluice/sluice/device"
)

func TestWithoutCgo(t *testing.T) {
	_, openErr := Open(0)
	_, listErr := List()
	for _, err := range []error{openErr, listErr} {
		assert.ErrorIs(t, err, device.ErrUnavailable)
		assert.ErrorContains(t, err, "CGO_ENABLED=0")
	}
}
