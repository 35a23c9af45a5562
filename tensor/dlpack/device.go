package dlpack

import (
	"fmt"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/memory"
	"github.com/sluice/sluice/tensor"
)

var deviceNames = map[deviceType]string{deviceCPU: "CPU", deviceCUDA: "CUDA", deviceCUDAHost: "CUDAHost", deviceExt: "ExtDev"}

func (d dlDevice) String() string { return fmt.Sprintf("%s %d", deviceNames[d.deviceType], d.deviceID) }

// cardDevice returns DLPack's name for a card's own memory.
func cardDevice(card device.Info) dlDevice {
	switch card.Backend {
	case "host":
		return dlDevice{deviceType: deviceCPU}
	case "cuda":
		return dlDevice{deviceCUDA, int32(card.Index)}
	default: // DLPack has no code for an XPU, and a plugin may be anything
		return dlDevice{deviceExt, int32(card.Index)}
	}
}

func deviceOf(t tensor.Tensor) dlDevice {
	switch card := cardDevice(t.Pool().DeviceInfo()); {
	case t.Buffer().Kind() != memory.KindHost:
		return card
	case card.deviceType == deviceCUDA && t.Buffer().Pinned():
		return dlDevice{deviceType: deviceCUDAHost}
	default:
		return dlDevice{deviceType: deviceCPU}
	}
}

// checkOn refuses memory that is not the card's own. DLPack has one name for the
// cards of many vendors, which origin tells apart if it is known.
func (d dlDevice) checkOn(card device.Info, origin string) error {
	if deviceNames[d.deviceType] == "" {
		return unsupported("device type %d", d.deviceType)
	}
	if d.deviceType == deviceExt && origin != "" && origin != card.Spec() {
		return invalid("the tensor is on %s, and the stream on %s", origin, card.Spec())
	}
	want := cardDevice(card)
	if d == want || want.deviceType == deviceCPU && d == (dlDevice{deviceType: deviceCUDAHost}) {
		return nil
	}
	return invalid("the tensor is on %s, and the stream on %s, which is %s", d, card.Spec(), want)
}
