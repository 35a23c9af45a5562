package sample

import (
	"slices"
	"unsafe"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/tensor"
)

// computer has fn run in order on h, with the elements of writes and then of reads.
type computer func(h device.Stream, writes, reads []tensor.Tensor, fn func([][]float32)) error

var computeOnSimulator computer // nil without the fake tag

func computeOnHost(_ device.Stream, writes, reads []tensor.Tensor, fn func([][]float32)) error {
	var memory [][]float32
	for _, t := range slices.Concat(writes, reads) {
		addr := t.Addr()
		memory = append(memory, unsafe.Slice(*(**float32)(unsafe.Pointer(&addr)), t.Len()))
	}
	fn(memory)
	return nil
}
