package op_test

import (
	"errors"
	"fmt"
	"log"

	"github.com/sluice/sluice/device"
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

// Every generated op has a Kernels variable. This gives one of package ops a kernel for the host.
func ExampleKernels_Register() {
	ops.ZerosKernels.Register("host", func(_ device.Stream, args ops.ZerosArgs) error {
		fmt.Println("clearing", args.Out)
		clear(host.Bytes(args.Out.Addr(), args.Out.Size()))
		return nil
	})
	defer ops.ZerosKernels.Register("host", nil)

	dev := value(host.Open())
	pool := value(memory.New(dev, memory.Config{}))
	queue := tensor.Queue{Stream: value(pool.NewStream(memory.StreamConfig{}))}
	zeros := value(ops.Zeros(queue, tensor.Float32, tensor.Shape{2, 3}))

	fmt.Println(errors.Join(zeros.Free(), pool.Close(), dev.Close()))
	// Output:
	// clearing float32[2, 3]
	// <nil>
}
