//go:build fake && cgo

package cuda_test

import (
	"fmt"
	"log"

	"github.com/sluice/sluice/cuda"
	"github.com/sluice/sluice/fake"
)

// The simulator runs a Go function in place of each PTX kernel.
func ExampleLoadModule_simulated() {
	fake.RegisterKernel("add", func(call fake.KernelCall) (func([][]byte), []fake.Range) {
		bytes, n := call.Args[0].Addr(), byte(call.Args[1].Uint())
		return func(mem [][]byte) {
			for i := range mem[0] {
				mem[0][i] += n
			}
		}, []fake.Range{fake.Write(bytes, int64(call.Block[0]))}
	})
	fmt.Println(addOnCard(0))
	// Output: [42 42 42 42] <nil>
}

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
