//go:build !fake

package memory_test

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
)

// targets returns the host, and the first card of each backend that has one.
func targets(t *testing.T) (found []target) {
	for _, backend := range sluice.List() {
		if len(backend.Devices) > 0 {
			found = append(found, sameCard(backend.Devices[0].Spec()))
		}
	}
	if os.Getenv("SLUICE_REQUIRE_DEVICE") != "" {
		require.Greater(t, len(found), 1, "there is no accelerator")
	}
	return found
}
