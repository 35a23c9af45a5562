package memory_test

import (
	"context"
	"fmt"
	"log"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/memory"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func Example() {
	ctx := context.Background()
	dev, err := sluice.Open("host") // or "cuda:0"
	check(err)
	pool, err := memory.New(dev, memory.Config{Limit: 64 << 20})
	check(err)
	uploads, err := pool.NewStream(memory.StreamConfig{})
	check(err)
	compute, err := pool.NewStream(memory.StreamConfig{Priority: 1})
	check(err)

	x, err := pool.Alloc(uploads, 5)
	check(err)
	y, err := pool.Alloc(compute, 5)
	check(err)
	check(uploads.Upload(ctx, x, []byte("hello")))

	// The pool puts this behind the upload, since it reads x.
	check(compute.Launch(func(device.Stream) error {
		return dev.Copy(y.Addr(), x.Addr(), 5) // on a GPU, queue a kernel on the given stream
	}, x.Read(), y.Write()))
	check(x.Free()) // right even while the kernel is pending

	out := make([]byte, 5)
	check(compute.Download(ctx, out, y))
	check(y.Free())
	fmt.Println(string(out), pool.Stats().PeakAllocated)

	check(pool.Close())
	check(dev.Close())
	// Output: hello 10
}
