package ort_test

import (
	"errors"
	"fmt"
	"log"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/host"
	"github.com/sluice/sluice/memory"
	"github.com/sluice/sluice/memory/ort"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// docs/onnxruntime.md has the same with a real binding.
func ExampleNew() {
	dev, err := host.Open()
	check(err)
	pool, err := memory.New(dev, memory.Config{})
	check(err)
	defer func() { check(errors.Join(pool.Close(), dev.Close())) }()
	s, err := pool.NewStream(memory.StreamConfig{})
	check(err)
	scope, err := pool.NewScope(memory.ScopeConfig{Name: "ranker", Limit: 2 << 30})
	check(err)

	allocator, err := ort.New("/path/to/libonnxruntime.so", scope, s)
	if errors.Is(err, device.ErrUnavailable) {
		fmt.Println("ONNX Runtime is not there")
		return
	}
	check(err)
	check(allocator.Load(func() error {
		return nil // create the session here, with "session.use_env_allocators" set to "1"
	}))
	// Run the session, destroy it, and then:
	check(allocator.Close())
	// Output: ONNX Runtime is not there
}
