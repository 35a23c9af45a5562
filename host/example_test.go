package host_test

import (
	"bytes"
	"errors"
	"fmt"
	"log"

	"github.com/sluice/sluice/host"
)

// The host's addresses are real, so a kernel is ordinary Go.
func ExampleBytes() {
	dev, err := host.Open()
	if err != nil {
		log.Fatal(err)
	}
	const size = 5
	addr, err := dev.Alloc(size)
	if err != nil {
		log.Fatal(err)
	}
	if err := dev.Upload(addr, []byte("hello")); err != nil {
		log.Fatal(err)
	}

	b := host.Bytes(addr, size)
	copy(b, bytes.ToUpper(b))

	got := make([]byte, size)
	if err := errors.Join(dev.Download(got, addr), dev.Free(addr, size), dev.Close()); err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s\n", got)
	// Output: HELLO
}
