//go:build fake && cgo

package testkernel

import (
	"time"

	"github.com/sluice/sluice/fake"
)

// The simulator runs no PTX, so these functions do what kernels.cu does.
func init() {
	fake.RegisterKernel(spinName, func(call fake.KernelCall) (func([][]byte), []fake.Range) {
		d := time.Duration(min(call.Args[0].Uint(), uint64(maxSpin)))
		return func([][]byte) { time.Sleep(d) }, nil
	})
	fake.RegisterKernel(writeName, func(call fake.KernelCall) (func([][]byte), []fake.Range) {
		dst, size, seed := call.Args[0].Addr(), covered(call, call.Args[1]), uint32(call.Args[2].Uint())
		if size == 0 {
			return nil, nil
		}
		return func(mem [][]byte) { putPattern(mem[0], seed) }, []fake.Range{fake.Write(dst, size)}
	})
	fake.RegisterKernel(copyName, func(call fake.KernelCall) (func([][]byte), []fake.Range) {
		dst, src, size := call.Args[0].Addr(), call.Args[1].Addr(), covered(call, call.Args[2])
		if size == 0 {
			return nil, nil
		}
		return func(mem [][]byte) { copy(mem[0], mem[1]) }, []fake.Range{fake.Write(dst, size), fake.Read(src, size)}
	})
}

// covered is the size of as many of the words as have a thread.
func covered(call fake.KernelCall, words fake.KernelArg) int64 {
	return min(words.Int(), int64(call.Grid[0])*int64(call.Block[0])) * wordBytes
}
