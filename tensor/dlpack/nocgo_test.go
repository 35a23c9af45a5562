//go:build !cgo

package dlpack

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/tensor"
)

func TestWithoutCgo(t *testing.T) {
	_, exporting := Export(t.Context(), nil, tensor.Tensor{})
	_, importing := Import(nil, nil)
	for _, err := range []error{exporting, importing} {
		assert.ErrorIs(t, err, device.ErrUnsupported)
		assert.ErrorContains(t, err, "CGO_ENABLED=0")
	}
}
