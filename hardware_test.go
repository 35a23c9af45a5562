//go:build !fake

package sluice

import (
	"errors"
	"os"
	"testing"
)

// This test must run from its binary alone, with no toolchain or source tree.
func TestConformanceAccelerators(t *testing.T) {
	required := os.Getenv("SLUICE_REQUIRE_DEVICE") != ""
	var absent error
	found := false
	for _, b := range List() {
		if b.Name == "host" {
			continue
		}
		if len(b.Devices) == 0 {
			absent = errors.Join(absent, b.Err)
			continue
		}
		found = true
		if b.Err != nil {
			t.Errorf("some cards cannot be checked: %v", b.Err)
		}
		for _, info := range b.Devices {
			t.Run(info.Spec(), func(t *testing.T) {
				// Holding the card open spares each check the making of a context.
				t.Logf("%+v", mustOpen(t, info.Spec()).Info())
				conform(t, info.Spec())
			})
		}
		if len(b.Devices) > 1 {
			first, second := b.Devices[0].Spec(), b.Devices[1].Spec()
			t.Run(first+"+"+second, func(t *testing.T) {
				mustOpen(t, first)
				mustOpen(t, second)
				conform(t, first, second)
			})
		}
	}
	switch {
	case found:
	case required:
		t.Fatalf("SLUICE_REQUIRE_DEVICE is set, but there is no accelerator: %v", absent)
	default:
		t.Skipf("no accelerator: %v", absent)
	}
}
