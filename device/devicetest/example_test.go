package devicetest_test

import (
	"testing"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/device/devicetest"
	"github.com/sluice/sluice/host"
)

// This is the whole body of a backend's conformance test.
func ExampleRun() {
	var t *testing.T // the test's parameter

	devicetest.Run(t, func(t *testing.T) device.Device {
		dev, err := host.Open() // the backend under test
		if err != nil {
			t.Fatal(err)
		}
		return dev // the suite closes it
	})
}
