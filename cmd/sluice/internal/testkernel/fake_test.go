//go:build fake && cgo

package testkernel

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/fake"
)

func open(t *testing.T, cfg fake.Config) (*fake.Sim, device.Device) {
	sim := fake.New(t, cfg)
	dev, err := sluice.Open(sim.Spec())
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, dev.Close()) })
	return sim, dev
}

func TestLaunchesMatchThePTX(t *testing.T) {
	const size, seed = 5000, 7
	_, dev := open(t, fake.Config{})
	k, err := Load(dev)
	require.NoError(t, err)
	s, err := dev.NewStream(0)
	require.NoError(t, err)
	addr, err := dev.Alloc(2 * size)
	require.NoError(t, err)

	got := make([]byte, size)
	require.NoError(t, errors.Join(
		k.Spin(s, -1), k.Write(s, addr, size, seed), k.Copy(s, addr+size, addr, size),
		dev.WaitStream(s), dev.Download(got, addr+size),
		k.Close(), dev.Free(addr, 2*size), dev.DestroyStream(s)))
	assert.Equal(t, Pattern(size, seed), got)
}

func TestLoadLaunchesEachKernelOnce(t *testing.T) {
	sim, dev := open(t, fake.Config{})
	k, err := Load(dev)
	require.NoError(t, err)
	assert.EqualValues(t, 3, sim.Ledger().Calls[fake.Launch])
	assert.NoError(t, k.Close())
}

func TestOnlyAMissingAbilityMeansCannotRun(t *testing.T) {
	_, xpu := open(t, fake.Config{Face: fake.XPU5})
	_, err := Load(xpu)
	assert.ErrorIs(t, err, ErrCannotRun)

	const invalidPTX, noCompiler, driverTooOld, compilerOff = 218, 221, 222, 223
	for code, cannotRun := range map[int]bool{invalidPTX: false, noCompiler: true, driverTooOld: true, compilerOff: true} {
		sim, dev := open(t, fake.Config{})
		sim.Inject(fake.Fault{Call: fake.Describe, Nth: 1, Code: code})
		_, err := Load(dev)
		assert.ErrorContains(t, err, "cuModuleLoadDataEx")
		assert.Equal(t, cannotRun, errors.Is(err, ErrCannotRun), "%v", err)
	}
}
