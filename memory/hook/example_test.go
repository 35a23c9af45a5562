//go:build cgo

package hook_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log"
	"unsafe"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/host"
	"github.com/sluice/sluice/memory"
	"github.com/sluice/sluice/memory/hook"
)

// What the examples take as given. engine stands for a C library's binding.
var (
	pool   *memory.Pool
	model  *memory.Scope
	s      *memory.Stream
	engine interface {
		Stream() device.Stream
		Output() device.Addr
		ReleaseOutput()
		SetAllocator(handler unsafe.Pointer)
		AttachScratch(scratch unsafe.Pointer)
		Run() error
		SetInput(addr device.Addr, done func())
	}
)

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// An engine's own stream and memory need no hook.
func Example_borrow() {
	const size = 4096
	ctx, out := context.Background(), make([]byte, size)

	theirs, err := pool.BorrowStream(engine.Stream())
	must(err)
	logits, err := theirs.Borrow(engine.Output(), size, engine.ReleaseOutput)
	must(err)
	must(s.Download(ctx, out, logits)) // runs after the engine's work so far
	must(logits.Free())                // ReleaseOutput follows when the device is done
	must(theirs.Close())               // before the engine destroys its stream
}

// Nor does lending it ours.
func Example_lend() {
	theirs, err := pool.BorrowStream(engine.Stream())
	must(err)
	input, err := model.Alloc(s, 4096)
	must(err)

	must(s.Fill(input, 1))
	release, err := theirs.Lend(input.Read()) // their stream now follows the fill
	must(err)
	engine.SetInput(input.Addr(), release)
	must(input.Free()) // the memory stays until the engine calls release
}

func ExampleHook_Handler() {
	h, err := hook.New(model, "contractions", s)
	must(err)
	handler := h.Handler()
	engine.SetAllocator(unsafe.Pointer(&handler)) // C copies the struct

	if err := engine.Run(); err != nil {
		log.Print(errors.Join(err, h.Err())) // the typed cause of a refusal
	}
	must(h.Close())
}

func ExampleHook_NewScratch() {
	h, err := hook.New(model, "xdnn", s)
	must(err)
	scratch, err := h.NewScratch(s) // one for each context
	must(err)
	engine.AttachScratch(unsafe.Pointer(&scratch))
}

func ExampleNew() {
	dev, err := host.Open()
	must(err)
	pool, err := memory.New(dev, memory.Config{})
	must(err)
	s, err := pool.NewStream(memory.StreamConfig{})
	must(err)
	model, err := pool.NewScope(memory.ScopeConfig{Name: "model", Limit: 1 << 30})
	must(err)

	h, err := hook.New(model, "library", s)
	must(err)
	handler := h.Handler() // give C its address
	fmt.Printf("%s: %+v\n", bytes.TrimRight(handler.Name[:], "\x00"), h.Stats())

	must(errors.Join(h.Close(), pool.Close(), dev.Close()))
	// Output: library: {Allocs:0 Frees:0 Failures:0 Live:0 Captured:0}
}
