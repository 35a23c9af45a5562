package xpu_test

import (
	"errors"
	"fmt"
	"log"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/xpu"
)

func ExampleOpen() {
	dev, err := xpu.Open(0)
	if errors.Is(err, device.ErrUnavailable) {
		fmt.Println("this machine cannot use an XPU:", err)
		return
	}
	if err != nil {
		log.Fatal(err)
	}
	info := dev.Info()
	fmt.Printf("%s, %d MiB, %s\n", info.Name, info.Memory>>20, info.Driver)
	fmt.Println("L3:", dev.Capabilities().L3 != nil)

	// A server would now pass dev to memory.New, and close it after the pool.
	if err := dev.Close(); err != nil {
		log.Fatal(err)
	}
}
