package sample

import (
	"slices"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/host"
	"github.com/sluice/sluice/tensor"
)

// computer has fn run in order on h, with the elements of writes and then of reads.
type computer func(h device.Stream, writes, reads []tensor.Tensor, fn func([][]float32)) error

var computeOnSimulator computer // nil without the fake tag

func computeOnHost(_ device.Stream, writes, reads []tensor.Tensor, fn func([][]float32)) error {
	var memory [][]float32
	for _, t := range slices.Concat(writes, reads) {
		memory = append(memory, tensor.Elements[float32](host.Bytes(t.Addr(), t.Size())))
	}
	fn(memory)
	return nil
}
