//go:build cgo

package cuda

import (
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestS37_SlowCallsRepairSignalHandlers(t *testing.T) {
	const signal, onStack = 50, 0x08000000
	repaired := func(err error) bool {
		require.NoError(t, err)
		var action [4]uint64 // the flags are second
		_, _, errno := unix.RawSyscall6(unix.SYS_RT_SIGACTION, signal, 0, uintptr(unsafe.Pointer(&action)), 8, 0, 0)
		require.Zero(t, errno)
		return action[1]&onStack != 0
	}
	r := newRecorder(t)
	r.state.signal = signal
	d, err := newDriver(r.resolve)
	assert.True(t, repaired(err), "loading")
	dev, err := d.open(0)
	assert.True(t, repaired(err), "Open")
	assert.True(t, repaired(errOf(dev.Alloc(1))), "Alloc")
	assert.True(t, repaired(errOf(dev.Capabilities().Pinned.Alloc(1))), "Pinned.Alloc")
	assert.True(t, repaired(errOf(dev.NewStream(0))), "NewStream")
	assert.False(t, repaired(dev.RecordEvent(5, 7)), "an operation does not pay for it")
	assert.NoError(t, dev.Close())
}
