package signals

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// spare is never sent, so its handler can be any address.
const spare = unix.Signal(lastSignal)

func install(t *testing.T, a action) {
	t.Helper()
	old, ok := swap(spare, &a)
	require.True(t, ok)
	t.Cleanup(func() { swap(spare, &old) })
}

func current(t *testing.T, sig unix.Signal) action {
	t.Helper()
	a, ok := swap(sig, nil)
	require.True(t, ok)
	return a
}

func TestRepairAddsOnlyTheFlag(t *testing.T) {
	const restart = 0x10000000
	vendor := action{handler: 0x1000, flags: restart, mask: 1 << 1}
	install(t, vendor)
	runtimes := current(t, unix.SIGSEGV)
	Repair()
	vendor.flags |= onStack
	assert.Equal(t, vendor, current(t, spare))
	assert.Equal(t, runtimes, current(t, unix.SIGSEGV))
}

func TestRepairLeavesDefaultAndIgnoredSignalsAlone(t *testing.T) {
	for _, a := range []action{{}, {handler: sigIgnore}} {
		install(t, a)
		Repair()
		assert.Equal(t, a, current(t, spare))
	}
}

func TestRepairKeepsAHandlerInstalledMeanwhile(t *testing.T) {
	install(t, action{handler: 0x2000})
	repair(spare, action{handler: 0x1000})
	assert.Equal(t, action{handler: 0x2000, flags: onStack}, current(t, spare))
}
