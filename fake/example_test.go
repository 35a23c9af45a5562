//go:build fake && cgo

package fake_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/fake"
	"github.com/sluice/sluice/memory"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// A test would take a device of its own from New, instead of cuda:0.
func ExampleKernel() {
	dev, err := sluice.Open("cuda:0")
	check(err)
	pool, err := memory.New(dev, memory.Config{})
	check(err)
	s, err := pool.NewStream(memory.StreamConfig{})
	check(err)
	x, err := pool.Alloc(s, 1)
	check(err)

	check(s.Fill(x, 21))
	check(s.Launch(func(h device.Stream) error {
		return fake.Kernel(h, func(mem [][]byte) { mem[0][0] *= 2 }, fake.Write(x.Addr(), x.Size()))
	}, x.Write()))

	got := make([]byte, 1)
	check(s.Download(context.Background(), got, x))
	check(errors.Join(x.Free(), pool.Close(), dev.Close()))
	fmt.Println(got[0])
	// Output: 42
}
