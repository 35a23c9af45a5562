//go:build fake && cgo

package sim_test

import (
	"runtime"
	"slices"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/internal/sim"
	"github.com/sluice/sluice/internal/sim/raw"
)

const kib, mib, gib = 1 << 10, 1 << 20, 1 << 30

// rig calls the vendor's functions for a private device, on the test's thread.
// A violation that the test does not take fails it.
type rig struct {
	sim.Device
	t      *testing.T
	lookup func(name string) unsafe.Pointer
	lead   []uintptr // the arguments that every call starts with
}

func newRig(t *testing.T, cfg sim.Config) *rig {
	runtime.LockOSThread() // for good, so that the thread's state ends with the test
	d, ok := sim.New(cfg)
	require.True(t, ok)
	t.Cleanup(func() {
		defer d.Drop()
		require.Empty(t, d.TakeViolations())
	})
	return &rig{Device: d, t: t}
}

//go:uintptrescapes
func (r *rig) call(name string, args ...uintptr) int {
	return raw.Call(r.lookup(name), slices.Concat(r.lead, args)...)
}

//go:uintptrescapes
func (r *rig) must(name string, args ...uintptr) {
	r.t.Helper()
	require.Zero(r.t, r.call(name, args...), name)
}

// try calls a function whose first parameter takes its result.
//
//go:uintptrescapes
func (r *rig) try(name string, args ...uintptr) (result uintptr, code int) {
	var a [4]uintptr
	copy(a[:], args)
	code = r.call(name, uintptr(unsafe.Pointer(&result)), a[0], a[1], a[2], a[3])
	return result, code
}

// out is try for a call that must succeed.
//
//go:uintptrescapes
func (r *rig) out(name string, args ...uintptr) uintptr {
	r.t.Helper()
	result, code := r.try(name, args...)
	require.Zero(r.t, code, name)
	return result
}

// fails is try for its code alone.
func (r *rig) fails(name string, args ...uintptr) int {
	_, code := r.try(name, args...)
	return code
}

func (r *rig) kinds() []string {
	var kinds []string
	for _, v := range r.TakeViolations() {
		kinds = append(kinds, v.Kind)
	}
	return kinds
}

// broke takes the violations so far, which must be of just these kinds.
func (r *rig) broke(kinds ...string) {
	r.t.Helper()
	require.Equal(r.t, kinds, r.kinds())
}

func (r *rig) ledger() sim.Ledger {
	l, _ := r.Ledger()
	return l
}

// launch queues a kernel that sets the byte at addr.
func launch(s, addr uintptr, value byte) error {
	return sim.Launch(device.Stream(s), func(mem [][]byte) { mem[0][0] = value },
		[]sim.Range{{Addr: device.Addr(addr), Size: 1, Write: true}})
}

func (r *rig) store(s, addr uintptr, value byte) {
	r.t.Helper()
	require.NoError(r.t, launch(s, addr, value))
}

func onNewThread(f func() int) int {
	result := make(chan int)
	go func() {
		runtime.LockOSThread()
		result <- f()
	}()
	return <-result
}
