package integration_test

import (
	"errors"
	"log"

	onnx "github.com/yalue/onnxruntime_go"

	"github.com/sluice/sluice/memory"
	"github.com/sluice/sluice/memory/ort"
)

// What a server has already. It has also called onnx.InitializeEnvironment.
var (
	library         string // as given to onnx.SetSharedLibraryPath
	pool            *memory.Pool
	stream          *memory.Stream
	allocator       *ort.Allocator
	options         *onnx.SessionOptions
	inputs, outputs []onnx.Value
)

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func Example() {
	scope, err := pool.NewScope(memory.ScopeConfig{Name: "ranker", Limit: 2 << 30})
	must(err)
	allocator, err := ort.New(library, scope, stream)
	must(err)

	must(options.AddSessionConfigEntry("session.use_env_allocators", "1"))
	var session *onnx.DynamicAdvancedSession
	must(allocator.Load(func() (err error) {
		session, err = onnx.NewDynamicAdvancedSession("ranker.onnx", []string{"x"}, []string{"y"}, options)
		return err
	}))

	if err := ort.Explain(session.Run(inputs, outputs)); errors.Is(err, memory.ErrQuota) {
		log.Print("try again later: ", err)
	}

	must(errors.Join(session.Destroy(), allocator.Close()))
}

func Example_cuda() {
	cuda, err := onnx.NewCUDAProviderOptions()
	must(err)
	must(cuda.Update(allocator.ProviderOptions()))
	must(options.AppendExecutionProviderCUDA(cuda))
	must(cuda.Destroy())
}
