//go:build !cgo

package customdevice

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/sluice/sluice/device"
)

func TestWithoutCgo(t *testing.T) {
	_, loadErr := Load("libmine.so")
	_, listErr := Plugins()
	_, openErr := Open("mine", 0)
	for _, err := range []error{loadErr, listErr, openErr} {
		assert.ErrorIs(t, err, device.ErrUnavailable)
		assert.ErrorContains(t, err, "CGO_ENABLED=0")
	}
}
