// Command quickstart is the README's example as a whole program.
package main

import (
	"bytes"
	"context"
	"fmt"
	"log"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/host"
	"github.com/sluice/sluice/memory"
)

//nolint:errcheck // a server would log what the pool's Close returns, such as leaks
func main() {
	ctx := context.Background()
	dev := must(sluice.Open("host")) // or "cuda:0", "xpu:0"
	defer dev.Close()
	pool := must(memory.New(dev, memory.Config{Limit: 1 << 30}))
	defer pool.Close()
	uploads := must(pool.NewStream(memory.StreamConfig{}))
	compute := must(pool.NewStream(memory.StreamConfig{}))

	request := must(pool.Admit(ctx, 1<<20)) // waits its turn, then owns that memory
	defer request.Close()                   // frees what is left in it
	x, y := must(request.Alloc(uploads, 5)), must(request.Alloc(compute, 5))

	check(uploads.Upload(ctx, x, []byte("hello")))
	check(compute.Launch(func(h device.Stream) error { // ordered after the upload
		return upperKernel(h, y.Addr(), x.Addr(), 5)
	}, x.Read(), y.Write()))
	check(x.Free()) // right even while the kernel is still queued

	out := make([]byte, 5)
	check(compute.Download(ctx, out, y))
	fmt.Println(string(out)) // HELLO
}

// upperKernel works on the host only. On a card it would queue a kernel on the stream.
func upperKernel(_ device.Stream, dst, src device.Addr, size int64) error {
	copy(host.Bytes(dst, size), bytes.ToUpper(host.Bytes(src, size)))
	return nil
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
