package memory_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"time"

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

// open returns a pool on the host, with a stream.
func open() (pool *memory.Pool, s *memory.Stream, closeAll func()) {
	dev, err := sluice.Open("host")
	check(err)
	pool, err = memory.New(dev, memory.Config{Limit: 64 << 20})
	check(err)
	s, err = pool.NewStream(memory.StreamConfig{})
	check(err)
	return pool, s, func() { check(errors.Join(pool.Close(), dev.Close())) }
}

func ExamplePool_Charge() {
	ctx := context.Background()
	pool, s, closeAll := open()
	defer closeAll()

	const tokenBytes, maxTokens = 4 << 10, 1024
	const activations, logits = 1 << 20, 128_000

	bytes := pool.ChargeGrowable(maxTokens*tokenBytes) + pool.Charge(activations) + pool.Charge(logits)
	req, err := pool.Admit(ctx, bytes)
	check(err)

	kv, err := req.AllocGrowable(s, tokenBytes, maxTokens*tokenBytes)
	check(err)
	for tokens := int64(1); tokens <= maxTokens; tokens++ {
		kv, err = kv.Grow(tokens * tokenBytes)
		check(err)
		x, err := req.Alloc(s, activations)
		check(err)
		y, err := req.Alloc(s, logits)
		check(err)
		check(errors.Join(y.Free(), x.Free())) // after the step's kernels are queued
	}
	fmt.Println("overdraft:", req.Stats().Overdraft)
	check(req.Close())
	// Output: overdraft: 0
}

func ExampleScope_Admit() {
	ctx := context.Background()
	pool, s, closeAll := open()
	defer closeAll()

	model, err := pool.NewScope(memory.ScopeConfig{Name: "llama", Limit: 12 << 20, Guarantee: 8 << 20, Resident: true})
	check(err)
	weights, err := model.Alloc(s, 4<<20)
	check(err)

	req, err := model.Admit(ctx, 8<<20) // waits its turn
	check(err)
	kv, err := req.AllocGrowable(s, 1<<20, 4<<20)
	check(err)
	check(req.Close()) // frees what is left in it, also with work pending

	_, err = model.Admit(ctx, 9<<20)
	fmt.Println("too large beside the weights:", errors.Is(err, memory.ErrTooLarge))
	fmt.Println(kv.Free())
	check(weights.Free())
	// Output:
	// too large beside the weights: true
	// buffer was freed
}

func ExampleBuffer_Grow() {
	pool, s, closeAll := open()
	defer closeAll()

	kv, err := pool.AllocGrowable(s, 1<<20, 1<<30)
	check(err)
	grown, err := kv.Grow(5 << 20)
	check(err)
	fmt.Println(grown.Size(), grown.Addr() == kv.Addr())
	check(grown.Free())
	// Output: 5242880 true
}

func ExampleOOMError() {
	pool, s, closeAll := open()
	defer closeAll()
	hog, err := pool.NewScope(memory.ScopeConfig{Name: "hog"})
	check(err)
	_, err = hog.Alloc(s, 60<<20)
	check(err)

	_, err = pool.Alloc(s, 10<<20)
	if oom, ok := errors.AsType[*memory.OOMError](err); ok {
		fmt.Println(oom.Cause, oom.Owners[0].Scope, oom.Owners[0].Allocated)
	}
	check(hog.Close())
	// Output: full hog 62914560
}

func ExamplePool_Ping() {
	pool, _, closeAll := open()
	defer closeAll()

	mux := http.NewServeMux()
	mux.HandleFunc("GET /ready", func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), 2*time.Second)
		defer cancel()
		if err := pool.Ping(ctx); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
		}
	})

	response := httptest.NewRecorder()
	mux.ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/ready", nil))
	fmt.Println(response.Code)
	// Output: 200
}

func ExamplePool_NewRecorder() {
	pool, s, closeAll := open()
	defer closeAll()
	file := os.Stdout
	serve := func() {
		x, err := pool.Alloc(s, 4096)
		check(err)
		check(x.Free())
	}

	rec, err := pool.NewRecorder(file, memory.RecorderConfig{})
	check(err)
	serve()
	check(rec.Close())
	// Output:
	// # sluice recording 1
	// # device "host"
	// a 0 4096 0
	// f 0
	// # end of recording: 2 events
}
