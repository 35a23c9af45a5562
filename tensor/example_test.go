package tensor_test

import (
	"context"
	"fmt"
	"log"

	"github.com/sluice/sluice/host"
	"github.com/sluice/sluice/memory"
	"github.com/sluice/sluice/tensor"
	"github.com/sluice/sluice/tensor/ops"
)

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func Example() {
	ctx := context.Background()
	dev, err := host.Open()
	must(err)
	pool, err := memory.New(dev, memory.Config{})
	must(err)
	stream, err := pool.NewStream(memory.StreamConfig{})
	must(err)
	request, err := pool.Admit(ctx, 1<<20)
	must(err)

	queue := tensor.Queue{Stream: stream, Scope: request} // with no Scope, tensors come from the pool
	x, err := tensor.FromSlice(ctx, queue, []float32{1, 2, 3, 4, 5, 6}, 3, 2)
	must(err)
	last, err := x.Rows(1, 2) // a view: float32[2, 2]
	must(err)
	batch, err := ops.Concat(queue, []tensor.Tensor{last, x}, 0)
	must(err)
	must(x.Free()) // right even though the copies may still be queued
	values, err := tensor.ToSlice[float32](ctx, stream, batch)
	must(err)

	fmt.Println(last, batch, values)
	must(request.Close())
	must(pool.Close())
	must(dev.Close())
	// Output: float32[2, 2] float32[5, 2] [3 4 5 6 1 2 3 4 5 6]
}
