package kernels

import (
	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/host"
	"github.com/sluice/sluice/tensor"
)

// launchOnHost runs body at once, since the host's streams are always idle.
func launchOnHost(_ device.Stream, body func(mem [][]byte), out tensor.Tensor, inputs ...tensor.Tensor) error {
	mem := append(make([][]byte, 0, 1+len(inputs)), hostBytes(out))
	for _, t := range inputs {
		mem = append(mem, hostBytes(t))
	}
	body(mem)
	return nil
}

func hostBytes(t tensor.Tensor) []byte { return host.Bytes(t.Addr(), t.Size()) }
