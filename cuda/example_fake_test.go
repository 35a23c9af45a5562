//go:build fake && cgo

package cuda_test

import (
	"fmt"
	"log"

	"github.com/sluice/sluice/cuda"
)

// With the build tag fake, the cards are the simulator's.
func ExampleList() {
	cards, err := cuda.List()
	if err != nil {
		log.Fatal(err)
	}
	for _, info := range cards {
		fmt.Printf("%s, %d GiB, simulated: %t\n", info.Spec(), info.Memory>>30, info.Simulated)
	}
	// Output:
	// cuda:0, 80 GiB, simulated: true
	// cuda:1, 80 GiB, simulated: true
}
