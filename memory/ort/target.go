package ort

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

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
	spec, err := specOf(scope, s)
	if err != nil {
		return target{}, err
	}
	on := target{spec: spec, stream: s.Handle()}
	if spec == "host" {
		return on, nil
	}
	index, cuda := strings.CutPrefix(spec, "cuda:")
	if !cuda {
		return target{}, fmt.Errorf("%w: ONNX Runtime cannot use the memory of %s", device.ErrUnsupported, spec)
	}
	on.cuda = true
	on.card, err = strconv.Atoi(index)
	return on, err
}

// specOf asks the pool for its device, so that the caller cannot name a wrong
// one. A refusal carries the name, and takes no memory.
func specOf(scope *memory.Scope, s *memory.Stream) (string, error) {
	probe, err := scope.NewScope(memory.ScopeConfig{Limit: 1})
	if err != nil {
		return "", err
	}
	_, err = probe.Alloc(s, 2)
	if oom, ok := errors.AsType[*memory.OOMError](err); ok {
		return oom.Device, probe.Close()
	}
	return "", errors.Join(err, probe.Close())
}
