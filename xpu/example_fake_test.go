//go:build fake && cgo

package xpu_test

import (
	"fmt"
	"log"

	"github.com/sluice/sluice/xpu"
)

// With the build tag fake, the cards are the simulator's.
func ExampleList() {
	cards, err := xpu.List()
	if err != nil {
		log.Fatal(err)
	}
	for _, info := range cards {
		fmt.Printf("%s, %d GiB, simulated: %t\n", info.Spec(), info.Memory>>30, info.Simulated)
	}
	// Output:
	// xpu:0, 80 GiB, simulated: true
	// xpu:1, 80 GiB, simulated: true
}
