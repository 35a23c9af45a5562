package ops_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/sluice/sluice/host"
	"github.com/sluice/sluice/memory"
	"github.com/sluice/sluice/tensor"
	"github.com/sluice/sluice/tensor/ops"
)

func value[T any](v T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return v
}

func ExamplePadStack() {
	ctx := context.Background()
	dev := value(host.Open())
	pool := value(memory.New(dev, memory.Config{}))
	request := value(pool.Admit(ctx, 1<<20))
	queue := tensor.Queue{Stream: value(pool.NewStream(memory.StreamConfig{})), Scope: request}

	short := value(tensor.FromSlice(ctx, queue, []int32{7}, 1))
	long := value(tensor.FromSlice(ctx, queue, []int32{1, 2, 3}, 3))
	batch := value(ops.PadStack(queue, []tensor.Tensor{short, long}, tensor.Tensor{}, true))
	fmt.Println(batch, value(tensor.ToSlice[int32](ctx, queue.Stream, batch)))

	fmt.Println(errors.Join(request.Close(), pool.Close(), dev.Close()))
	// Output:
	// int32[2, 3] [0 0 7 1 2 3]
	// <nil>
}
