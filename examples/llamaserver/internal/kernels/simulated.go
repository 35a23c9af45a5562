//go:build fake && cgo

package kernels

import (
	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/fake"
	"github.com/sluice/sluice/tensor"
)

// launchSimulated queues body, and has the simulator judge what it touches.
func launchSimulated(h device.Stream, body func(mem [][]byte), out tensor.Tensor, inputs ...tensor.Tensor) error {
	ranges := append(make([]fake.Range, 0, 1+len(inputs)), fake.Write(out.Addr(), out.Size()))
	for _, t := range inputs {
		ranges = append(ranges, fake.Read(t.Addr(), t.Size()))
	}
	return fake.Kernel(h, body, ranges...)
}
