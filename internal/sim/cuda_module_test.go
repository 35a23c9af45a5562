//go:build fake && cgo

package sim_test

import (
	"runtime"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/internal/sim"
)

// load returns a module and its one kernel, whose launches leave their arguments in got.
func (c *card) load(got *[][]byte) (module, kernel uintptr) {
	ptx := []byte(".version 7.0 .target sm_52 .address_size 64 .entry k(.param .u8 a, .param .u32 b) { ret; }\x00")
	name := []byte("k\x00")
	c.t.Cleanup(sim.RegisterKernel(c.Device, "k", func(call sim.KernelCall) (func([][]byte), []sim.Range) {
		*got = call.Args
		return nil, nil
	}))
	module = c.out("cuModuleLoadDataEx", uintptr(unsafe.Pointer(&ptx[0])), 0, 0, 0)
	return module, c.out("cuModuleGetFunction", module, uintptr(unsafe.Pointer(&name[0])))
}

// launchPacked passes the arguments in one buffer.
func (c *card) launchPacked(kernel, threads, sharedBytes uintptr, buffer []byte) int {
	size := len(buffer)
	var pinner runtime.Pinner
	defer pinner.Unpin()
	pinner.Pin(&size)
	pinner.Pin(&buffer[0])
	extra := [...]uintptr{1, uintptr(unsafe.Pointer(&buffer[0])), 2, uintptr(unsafe.Pointer(&size)), 0}
	return c.call("cuLaunchKernel", kernel, 1, 1, 1, threads, 1, 1, sharedBytes, 0, 0, uintptr(unsafe.Pointer(&extra)))
}

func TestPackedArgumentsLieAtTheirAlignment(t *testing.T) {
	c := newCard(t, sim.Config{})
	var got [][]byte
	_, kernel := c.load(&got)
	packed := []byte{1, 9, 9, 9, 2, 3, 4, 5}
	require.Zero(t, c.launchPacked(kernel, 1024, 48<<10, packed))
	require.Equal(t, [][]byte{{1}, {2, 3, 4, 5}}, got)
	require.Equal(t, invalidValue, c.launchPacked(kernel, 1, 0, packed[:5]))
	require.Equal(t, invalidValue, c.launchPacked(kernel, 1025, 0, packed))
	require.Equal(t, invalidValue, c.launchPacked(kernel, 1, 48<<10+1, packed))
}

func TestUnloadingAModuleDoesNotWaitForItsKernels(t *testing.T) {
	c := newCard(t, sim.Config{})
	module, kernel := c.load(new([][]byte))
	require.Zero(t, c.launchPacked(kernel, 1, 0, make([]byte, 8)))
	c.must("cuModuleUnload", module)
	c.broke("free in use")
	require.Equal(t, 400, c.launchPacked(kernel, 1, 0, make([]byte, 8)))
	c.broke("dead handle")
}
