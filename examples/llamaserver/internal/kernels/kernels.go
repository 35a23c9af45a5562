// Package kernels has the operations of a Llama model. opgen writes their
// plumbing from ops.yaml, and their arithmetic is plain Go.
package kernels

//go:generate go run github.com/sluice/sluice/cmd/opgen ops.yaml

import (
	"encoding/binary"
	"fmt"
	"sync"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/tensor"
)

// launcher runs body in the order of stream h, on the memory of out and then of each input.
type launcher func(h device.Stream, body func(mem [][]byte), out tensor.Tensor, inputs ...tensor.Tensor) error

var enabling sync.Mutex

// Enable gives the ops their kernels for a device's backend, or says why it cannot.
func Enable(info device.Info) error {
	var launch launcher
	switch {
	case info.Backend == "host":
		launch = launchOnHost
	case info.Simulated:
		launch = launchSimulated
	}
	if launch == nil {
		return fmt.Errorf("%w: this example has no kernels for real accelerators such as %s; use the device host, or build with -tags fake to simulate one",
			device.ErrUnsupported, info.Spec())
	}
	enabling.Lock()
	defer enabling.Unlock()
	if !AddKernels.Has(info.Backend) {
		register(info.Backend, launch)
	}
	return nil
}

func register(backend string, launch launcher) {
	EmbedKernels.Register(backend, func(h device.Stream, a EmbedArgs) error {
		row, err := a.Table.Row(a.Token)
		if err != nil {
			return err
		}
		return launch(h, func(m [][]byte) { copy(m[0], m[1]) }, a.Out, row)
	})
	AddKernels.Register(backend, func(h device.Stream, a AddArgs) error {
		return launch(h, func(m [][]byte) { add(floats(m[0]), floats(m[1]), floats(m[2])) }, a.Out, a.A, a.B)
	})
	RMSNormKernels.Register(backend, func(h device.Stream, a RMSNormArgs) error {
		return launch(h, func(m [][]byte) { rmsNorm(floats(m[0]), floats(m[1]), floats(m[2]), a.Eps) }, a.Out, a.X, a.Weight)
	})
	MatVecKernels.Register(backend, func(h device.Stream, a MatVecArgs) error {
		return launch(h, func(m [][]byte) { matVec(floats(m[0]), floats(m[1]), floats(m[2])) }, a.Out, a.Matrix, a.X)
	})
	SwiGLUKernels.Register(backend, func(h device.Stream, a SwiGLUArgs) error {
		return launch(h, func(m [][]byte) { swiGLU(floats(m[0]), floats(m[1]), floats(m[2])) }, a.Out, a.Gate, a.X)
	})
	RotateKernels.Register(backend, func(h device.Stream, a RotateArgs) error {
		return launch(h, func(m [][]byte) { rotate(floats(m[0]), floats(m[1]), a.Position, a.HeadSize) }, a.Out, a.X)
	})
	AttendKernels.Register(backend, func(h device.Stream, a AttendArgs) error {
		layers, kv := a.Cache.Dim(1), a.Cache.Dim(3)
		return launch(h, func(m [][]byte) {
			attend(floats(m[0]), floats(m[1]), floats(m[2]), a.Layer, layers, kv, a.HeadSize)
		}, a.Out, a.Query, a.Cache)
	})
	ArgMaxKernels.Register(backend, func(h device.Stream, a ArgMaxArgs) error {
		return launch(h, func(m [][]byte) { binary.NativeEndian.PutUint32(m[0], uint32(argMax(floats(m[1])))) }, a.Index, a.X)
	})
}

func floats(b []byte) []float32 {
	return tensor.Elements[float32](b)
}
