//go:build fake && cgo

package sample

import (
	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/fake"
	"github.com/sluice/sluice/tensor"
)

func init() { computeOnSimulator = computeOnFake }

func computeOnFake(h device.Stream, writes, reads []tensor.Tensor, fn func([][]float32)) error {
	var ranges []fake.Range
	for _, t := range writes {
		ranges = append(ranges, fake.Write(t.Addr(), t.Size()))
	}
	for _, t := range reads {
		ranges = append(ranges, fake.Read(t.Addr(), t.Size()))
	}
	return fake.Kernel(h, func(mem [][]byte) {
		var memory [][]float32
		for _, b := range mem {
			memory = append(memory, tensor.Elements[float32](b))
		}
		fn(memory)
	}, ranges...)
}
