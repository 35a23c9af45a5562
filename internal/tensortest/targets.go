//go:build !fake || !cgo

package tensortest

import (
	"testing"

	"github.com/sluice/sluice"
)

func targets() map[string]func(*testing.T) string {
	found := make(map[string]func(*testing.T) string)
	for _, backend := range sluice.List() {
		if len(backend.Devices) > 0 {
			spec := backend.Devices[0].Spec()
			found[spec] = func(*testing.T) string { return spec }
		}
	}
	return found
}
