package device_test

import (
	"errors"
	"fmt"
	"log"
	"math"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/host"
)

// counting wraps a Device. It keeps every capability, since those are fields.
type counting struct {
	device.Device
	allocs int
}

func (c *counting) Alloc(size int64) (device.Addr, error) {
	c.allocs++
	return c.Device.Alloc(size)
}

func Example() {
	cpu, err := host.Open()
	if err != nil {
		log.Fatal(err)
	}
	dev := &counting{Device: cpu}

	_, err = dev.Alloc(math.MaxInt64)
	fmt.Println("out of memory:", errors.Is(err, device.ErrOutOfMemory))

	addr, err := dev.Alloc(5)
	if err != nil {
		log.Fatal(err)
	}
	got := make([]byte, 5)
	if err := errors.Join(dev.Upload(addr, []byte("hello")), dev.Download(got, addr), dev.Free(addr, 5)); err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s after %d calls of Alloc\n", got, dev.allocs)

	caps := dev.Capabilities()
	fmt.Println("virtual memory:", caps.Virtual != nil, "L3:", caps.L3 != nil)
	if err := dev.Close(); err != nil {
		log.Fatal(err)
	}
	// Output:
	// out of memory: true
	// hello after 2 calls of Alloc
	// virtual memory: true L3: false
}
