package ort

import (
	"fmt"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/memory"
)

// target is the device and stream that an allocator's memory is for.
type target struct {
	spec   string
	cuda   bool
	card   int
	stream device.Stream
}

func targetOf(scope *memory.Scope, s *memory.Stream) (target, error) {
	if scope.Pool() == nil || s.Pool() != scope.Pool() {
		return target{}, fmt.Errorf("%w: the scope and the stream must be of one pool", memory.ErrInvalid)
	}
	info := scope.Pool().DeviceInfo()
	if info.Backend != "host" && info.Backend != "cuda" {
		return target{}, fmt.Errorf("%w: ONNX Runtime cannot use the memory of %s", device.ErrUnsupported, info.Spec())
	}
	return target{spec: info.Spec(), cuda: info.Backend == "cuda", card: info.Index, stream: s.Handle()}, nil
}
