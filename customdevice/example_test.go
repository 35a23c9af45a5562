package customdevice_test

import (
	"errors"
	"fmt"
	"log"

	"github.com/sluice/sluice/customdevice"
)

// The library is examples/plugin/plugin.c, built as its first lines say.
func ExampleLoad() {
	plugin, err := customdevice.Load("./libexample.so")
	if err != nil {
		log.Fatal(err)
	}
	for _, slot := range plugin.Missing() {
		fmt.Printf("no %s: %s\n", slot.Name, slot.Cost)
	}
	dev, err := customdevice.Open(plugin.Type(), 0)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("opened", dev.Info().Spec())
	if err := dev.Close(); err != nil {
		log.Fatal(err)
	}
}

func ExampleOpen_unknownType() {
	_, err := customdevice.Open("nonesuch", 0)
	if errors.Is(err, customdevice.ErrUnknownType) {
		fmt.Println("load its plugin first")
	}
	// Output: load its plugin first
}
