//go:build fake && cgo

package fake

import (
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/sluice/sluice/internal/sim"
)

// Face is the vendor's interface that a simulated device presents.
type Face int

// The faces.
const (
	CUDA   Face = iota // NVIDIA's driver API
	XPU4               // Kunlunxin's runtime XRE 4, with no event query and no queued copy
	XPU5               // XRE 5
	Plugin             // a plugin with PaddlePaddle's custom-device ABI
)

// String returns the name of the constant.
func (f Face) String() string {
	if f < CUDA || f > Plugin {
		return "Face(" + strconv.Itoa(int(f)) + ")"
	}
	return [...]string{"CUDA", "XPU4", "XPU5", "Plugin"}[f]
}

// Config describes a simulated device. The zero value is a good one. Setting a
// field that the face does not have fails the test.
type Config struct {
	// Face decides which backend opens the device.
	Face Face
	// Memory is the capacity in bytes, at most 4 TiB; 0 means 80 GiB. All of it
	// can be allocated, and the host pays only for the bytes that are touched.
	Memory int64
	// Seed decides the order in which work runs, and which calls a
	// [Fault.Chance] strikes.
	Seed uint64
	// Manual makes work run only in [Sim.Step] and [Sim.Drain].
	Manual bool
	// BlockingFree makes frees and unmaps wait for all of the device's work, as
	// a real driver may. By default they wait for nothing.
	BlockingFree bool
	// HandleBytes is the device memory that each stream and event takes, at
	// most 1 GiB. As on a real card, making one then fails when memory is full.
	// The bytes are not on the [Ledger].
	HandleBytes int64

	// AddressSpace limits the total of CUDA's virtual-memory reservations, in
	// bytes. 0 means 16 TiB, which is also the most that a device has.
	AddressSpace int64
	// NoVirtualMemory makes a CUDA device that lacks virtual memory.
	NoVirtualMemory bool
	// Sharing is what CUDA's physical handles can be made ready for.
	Sharing Sharing
	// MaxMappings is how many of CUDA's mappings can be accessible at once.
	// Beyond it, setting access answers out of memory. 0 means 520,000, which is
	// where an H100 is reported to do so.
	MaxMappings int
	// MappingCost is the time that CUDA takes for each mapping in a call that
	// sets access or unmaps, at most a second. Published figures are 26 to 98 µs.
	MappingCost time.Duration

	// L3 is the size of an XPU's L3 memory, at most 1 GiB. 0 means that of a
	// generation 2 card, 67,104,768 bytes.
	L3 int64

	// NoEventQuery, NoAsyncCopy and NoStreamWait leave a plugin's query_event,
	// its four async_memory_copy slots and its stream_wait_event NULL.
	NoEventQuery, NoAsyncCopy, NoStreamWait bool
	// Minimal makes a plugin that can only list and choose devices, allocate,
	// copy synchronously and wait for events. Its one stream is the null stream.
	Minimal bool
	// Synchronous makes a plugin whose work runs inside the call that asks for
	// it, and whose streams and events are all NULL.
	Synchronous bool
	// Alignment is a plugin's minimum chunk: a power of two, at most 1 GiB,
	// that divides its addresses. 0 means 512.
	Alignment int64
	// Padding is the extra padding that a plugin asks for. 0 means 32.
	Padding int64
	// Misaligned makes a plugin's addresses multiples of 16 and not of 32,
	// whatever Alignment it declares.
	Misaligned bool
	// Overlapping makes a plugin answer its second live allocation, once, with
	// the address of the first. The [Ledger] counts only the first.
	Overlapping bool
}

func (c Config) check() error {
	const gib = 1 << 30
	if c.Face < CUDA || c.Face > Plugin {
		return fmt.Errorf("%v is no face", c.Face)
	}
	cuda, xpu, plugin := c.Face == CUDA, c.Face == XPU4 || c.Face == XPU5, c.Face == Plugin
	for _, field := range []struct {
		name        string
		set, exists bool
	}{
		{"AddressSpace", c.AddressSpace != 0, cuda},
		{"NoVirtualMemory", c.NoVirtualMemory, cuda},
		{"Sharing", c.Sharing != 0, cuda},
		{"MaxMappings", c.MaxMappings != 0, cuda},
		{"MappingCost", c.MappingCost != 0, cuda},
		{"L3", c.L3 != 0, xpu},
		{"NoEventQuery", c.NoEventQuery, plugin},
		{"NoAsyncCopy", c.NoAsyncCopy, plugin},
		{"NoStreamWait", c.NoStreamWait, plugin},
		{"Minimal", c.Minimal, plugin},
		{"Synchronous", c.Synchronous, plugin},
		{"Alignment", c.Alignment != 0, plugin},
		{"Padding", c.Padding != 0, plugin},
		{"Misaligned", c.Misaligned, plugin},
		{"Overlapping", c.Overlapping, plugin},
	} {
		if field.set && !field.exists {
			return fmt.Errorf("the %v face has no %s", c.Face, field.name)
		}
	}
	for _, size := range []struct {
		name        string
		value, most int64
	}{
		{"Memory", c.Memory, sim.MaxMemory}, {"HandleBytes", c.HandleBytes, gib}, {"L3", c.L3, gib},
		{"Alignment", c.Alignment, gib}, {"Padding", c.Padding, gib},
	} {
		if size.value < 0 || size.value > size.most {
			return fmt.Errorf("%s (%d) must be from 0 to %d", size.name, size.value, size.most)
		}
	}
	switch {
	case c.AddressSpace < 0:
		return fmt.Errorf("AddressSpace (%d) is negative", c.AddressSpace)
	case c.Sharing < ShareLocally || c.Sharing > ShareNothing:
		return fmt.Errorf("%d is no kind of Sharing", c.Sharing)
	case c.MaxMappings < 0:
		return fmt.Errorf("MaxMappings (%d) is negative", c.MaxMappings)
	case c.MappingCost < 0 || c.MappingCost > time.Second:
		return fmt.Errorf("MappingCost (%s) must be from 0 to a second", c.MappingCost)
	case c.Alignment&(c.Alignment-1) != 0:
		return fmt.Errorf("an Alignment of %d is no power of two", c.Alignment)
	case c.Minimal && (c.Alignment != 0 || c.Padding != 0):
		return errors.New("a Minimal plugin has no slot that could declare Alignment or Padding")
	case c.Synchronous && c.Manual:
		return errors.New("a Synchronous plugin has no queued work for Manual to hold")
	}
	return nil
}

func (c Config) raw() sim.Config {
	return sim.Config{
		Face: sim.Face(c.Face), Memory: c.Memory, Seed: c.Seed, Manual: c.Manual, BlockingFree: c.BlockingFree,
		HandleBytes: c.HandleBytes, MaxMappings: c.MaxMappings, MappingCost: c.MappingCost, Sharing: int(c.Sharing),
		AddressSpace: c.AddressSpace, NoVirtualMemory: c.NoVirtualMemory, L3: c.L3,
		NoEventQuery: c.NoEventQuery, NoAsyncCopy: c.NoAsyncCopy, NoStreamWait: c.NoStreamWait,
		Minimal: c.Minimal, Synchronous: c.Synchronous, Alignment: c.Alignment, Padding: c.Padding,
		Misaligned: c.Misaligned, Overlapping: c.Overlapping,
	}
}
