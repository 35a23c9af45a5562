package sluice_test

import (
	"errors"
	"fmt"
	"log"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/device"
)

func ExampleOpen() {
	dev, err := sluice.Open("host") // or "cuda:0", "xpu:1", "auto", ...
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(dev.Info().Name)

	// A server would now pass dev to memory.New, and close it after the pool.
	if err := dev.Close(); err != nil {
		log.Fatal(err)
	}
	// Output: host memory
}

// Nothing falls back to the CPU by itself, so a program that can use it says so.
func ExampleOpen_fallback() {
	dev, err := sluice.Open("auto")
	if errors.Is(err, device.ErrUnavailable) {
		log.Printf("using the CPU: %v", err)
		dev, err = sluice.Open("host")
	}
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("serving on", dev.Info().Spec())
	if err := dev.Close(); err != nil {
		log.Fatal(err)
	}
}

func ExampleList() {
	for _, backend := range sluice.List() {
		for _, info := range backend.Devices {
			fmt.Printf("%s: %s, %d MiB\n", info.Spec(), info.Name, info.Memory>>20)
		}
		if backend.Err != nil {
			fmt.Println(backend.Err)
		}
	}
}
