package cuda_test

import (
	"errors"
	"fmt"
	"log"

	"github.com/sluice/sluice/cuda"
	"github.com/sluice/sluice/device"
)

func ExampleOpen() {
	dev, err := cuda.Open(0)
	if errors.Is(err, device.ErrUnavailable) {
		fmt.Println("this machine cannot use an NVIDIA GPU:", err)
		return
	}
	if err != nil {
		log.Fatal(err)
	}
	info := dev.Info()
	fmt.Printf("%s, %d MiB, %s\n", info.Name, info.Memory>>20, info.Driver)
	fmt.Println("virtual memory:", dev.Capabilities().Virtual != nil)

	// A server would now pass dev to memory.New, and close it after the pool.
	if err := dev.Close(); err != nil {
		log.Fatal(err)
	}
}
