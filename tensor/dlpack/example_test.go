//go:build cgo

package dlpack_test

import (
	"context"
	"fmt"
	"log"
	"unsafe"

	"github.com/sluice/sluice/host"
	"github.com/sluice/sluice/memory"
	"github.com/sluice/sluice/tensor"
	"github.com/sluice/sluice/tensor/dlpack"
)

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// forward stands for a C function that takes a DLManagedTensorVersioned* and returns one.
func forward(input unsafe.Pointer) unsafe.Pointer { return input }

func Example() {
	ctx := context.Background()
	dev, err := host.Open()
	must(err)
	pool, err := memory.New(dev, memory.Config{})
	must(err)
	s, err := pool.NewStream(memory.StreamConfig{})
	must(err)
	theirs := s // on a card, pool.BorrowStream of the other library's
	x, err := tensor.FromSlice(ctx, tensor.Queue{Stream: s}, []float32{1, 2, 3, 4, 5, 6}, 2, 3)
	must(err)

	input, err := dlpack.Export(ctx, theirs, x) // a DLManagedTensorVersioned*
	must(err)
	must(x.Free()) // the memory stays until they call the deleter
	y, err := dlpack.Import(theirs, forward(input))
	must(err)
	values, err := tensor.ToSlice[float32](ctx, s, y)
	must(err)
	must(y.Free()) // their deleter follows when the device is done

	fmt.Println(y, values)
	must(pool.Close())
	must(dev.Close())
	// Output: float32[2, 3] [1 2 3 4 5 6]
}
