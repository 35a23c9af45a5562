// Package testkernel holds the few CUDA kernels that the sluice command checks
// and times a card with. They are embedded as PTX, which the driver compiles,
// so running them needs no toolkit.
package testkernel

import (
	_ "embed" // for the PTX
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice/cuda"
	"github.com/sluice/sluice/device"
)

//go:generate ./compile.sh kernels.ptx

//go:embed kernels.ptx
var ptx []byte

// The kernels' names in kernels.cu.
const (
	spinName  = "sluice_spin"
	writeName = "sluice_write"
	copyName  = "sluice_copy"
)

const (
	// maxSpin is where the kernel cuts a spin short.
	maxSpin      = 100 * time.Millisecond
	wordBytes    = 4
	blockThreads = 256
)

// Kernels are the kernels of one card. Each method queues one on a stream.
// Addresses and sizes are multiples of 4 bytes.
type Kernels struct {
	module            *cuda.Module
	spin, write, copy *cuda.Kernel
}

// Load readies the kernels. If the device or its driver cannot run them, the
// error matches [ErrCannotRun].
func Load(dev device.Device) (*Kernels, error) {
	if backend := dev.Info().Backend; backend != "cuda" {
		return nil, fmt.Errorf("%w: those built in are for CUDA, not %s", ErrCannotRun, backend)
	}
	module, err := cuda.LoadModule(dev, ptx)
	if errors.Is(err, device.ErrUnsupported) {
		return nil, fmt.Errorf("%w: %w", ErrCannotRun, err)
	}
	if err != nil {
		return nil, err
	}
	k := &Kernels{module: module}
	for name, kernel := range map[string]**cuda.Kernel{spinName: &k.spin, writeName: &k.write, copyName: &k.copy} {
		if *kernel, err = module.Kernel(name); err != nil {
			return nil, errors.Join(err, k.Close())
		}
	}
	if err := k.warmUp(dev); err != nil {
		return nil, errors.Join(err, k.Close())
	}
	return k, nil
}

// ErrCannotRun means that a device has no way to run the kernels, which is no fault of it.
var ErrCannotRun = errors.New("kernels cannot run")

// warmUp runs each kernel with nothing to do. A driver may load a kernel at its
// first launch and wait for the whole card then, which would hide a missing
// wait from a check.
func (k *Kernels) warmUp(dev device.Device) error {
	const s = device.Stream(0) // the default stream
	return errors.Join(k.Spin(s, 0), k.Write(s, 0, 0, 0), k.Copy(s, 0, 0, 0), dev.WaitStream(s))
}

// Close waits for the kernels that are queued, and unloads them.
func (k *Kernels) Close() error { return k.module.Close() }

// Spin keeps s busy for d, but at most 100 ms, with a single thread.
func (k *Kernels) Spin(s device.Stream, d time.Duration) error {
	one := cuda.Dim{X: 1}
	return k.spin.Launch(s, cuda.LaunchConfig{Grid: one, Block: one}, cuda.Value(uint64(max(d, 0))))
}

// Write puts [Pattern] at dst.
func (k *Kernels) Write(s device.Stream, dst device.Addr, size int64, seed uint32) error {
	cfg, err := threadPerWord(size, dst)
	if err != nil {
		return err
	}
	return k.write.Launch(s, cfg, cuda.Value(dst), cuda.Value(uint64(size/wordBytes)), cuda.Value(seed))
}

// Copy copies between two ranges that do not overlap.
func (k *Kernels) Copy(s device.Stream, dst, src device.Addr, size int64) error {
	cfg, err := threadPerWord(size, dst, src)
	if err != nil {
		return err
	}
	return k.copy.Launch(s, cfg, cuda.Value(dst), cuda.Value(src), cuda.Value(uint64(size/wordBytes)))
}

// threadPerWord refuses a misaligned address, which would kill the card's context.
func threadPerWord(size int64, addrs ...device.Addr) (cuda.LaunchConfig, error) {
	if size < 0 || size%wordBytes != 0 || slices.ContainsFunc(addrs, func(a device.Addr) bool { return a%wordBytes != 0 }) {
		return cuda.LaunchConfig{}, fmt.Errorf("%w: %d bytes at %#x are not whole words", device.ErrInvalid, size, addrs)
	}
	blocks := max((size/wordBytes+blockThreads-1)/blockThreads, 1)
	return cuda.LaunchConfig{Grid: cuda.Dim{X: int(blocks)}, Block: cuda.Dim{X: blockThreads}}, nil
}

// Pattern returns what Write writes. No two of its words are equal, and another
// seed changes every word.
func Pattern(size int64, seed uint32) []byte {
	data := make([]byte, size)
	putPattern(data, seed)
	return data
}

// Watching this loop would take the race detector seconds.
//
//go:norace
func putPattern(data []byte, seed uint32) {
	for i := range len(data) / wordBytes {
		binary.LittleEndian.PutUint32(data[i*wordBytes:], seed+uint32(i)*0x9e3779b1)
	}
}
