package cuda

import (
	"cmp"
	"fmt"
	"math"
	"unsafe"
)

// Dim is the extent of a grid or of a block. An omitted Y or Z means 1.
type Dim struct{ X, Y, Z int }

func (d Dim) filled() Dim { return Dim{d.X, cmp.Or(d.Y, 1), cmp.Or(d.Z, 1)} }

func (d Dim) within(most Dim) bool {
	return min(d.X, d.Y, d.Z) >= 1 && d.X <= most.X && d.Y <= most.Y && d.Z <= most.Z
}

// LaunchConfig is the shape of a launch.
type LaunchConfig struct {
	Grid  Dim // in blocks
	Block Dim // in threads
	// SharedBytes is each block's dynamic shared memory. It may be as much as
	// the card has: Launch raises the kernel's default limit of 48 KiB.
	SharedBytes int
}

// These limits are the same on every card since compute capability 3.0.
var (
	maxGrid  = Dim{math.MaxInt32, 65535, 65535}
	maxBlock = Dim{1024, 1024, 64}
)

const maxThreads = 1024

// check names what is wrong with a shape, where the driver would say only "invalid value".
func (c LaunchConfig) check() error {
	switch b := c.Block; {
	case !c.Grid.within(maxGrid):
		return fmt.Errorf("grid %v is not within {1 1 1} to %v", c.Grid, maxGrid)
	case !b.within(maxBlock):
		return fmt.Errorf("block %v is not within {1 1 1} to %v", b, maxBlock)
	case b.X*b.Y*b.Z > maxThreads:
		return fmt.Errorf("block %v has more than %d threads", b, maxThreads)
	case c.SharedBytes < 0 || c.SharedBytes > math.MaxInt32:
		return fmt.Errorf("%d bytes of shared memory are out of range", c.SharedBytes)
	}
	return nil
}

// Scalar is a type that a kernel's parameter can have. It includes
// device.Addr, for a pointer, and leaves out int, whose size is not fixed.
type Scalar interface {
	~int8 | ~int16 | ~int32 | ~int64 | ~uint8 | ~uint16 | ~uint32 | ~uint64 | ~float32 | ~float64
}

// Arg is one argument of a kernel, made by [Value].
type Arg struct {
	bits uint64 // the value is in the first bytes
	size int
}

// Value makes an argument. Its type must have the size of the kernel's parameter.
func Value[T Scalar](v T) Arg {
	a := Arg{size: int(unsafe.Sizeof(v))}
	*(*T)(unsafe.Pointer(&a.bits)) = v
	return a
}

// checkArgs compares arguments with the sizes of a kernel's parameters. The
// driver would read that many bytes from each, whatever it was given.
func checkArgs(args []Arg, sizes []int) error {
	if len(args) != len(sizes) {
		return fmt.Errorf("it takes %d arguments, and got %d", len(sizes), len(args))
	}
	for i, a := range args {
		if a.size != sizes[i] {
			return fmt.Errorf("argument %d has %d bytes, and its parameter has %d", i, a.size, sizes[i])
		}
	}
	return nil
}

// CompileError is the driver's refusal of a PTX image.
type CompileError struct {
	Err error  // a *device.Error
	Log string // what the driver's compiler said, if anything
}

func (e *CompileError) Error() string {
	if e.Log == "" {
		return e.Err.Error()
	}
	return e.Err.Error() + "\n" + e.Log
}

// Unwrap returns Err.
func (e *CompileError) Unwrap() error { return e.Err }
