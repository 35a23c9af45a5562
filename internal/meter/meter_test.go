package meter_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/internal/meter"
)

// stub answers every call with err. A handle is its own size.
type stub struct {
	device.Device
	err error
}

func (s *stub) Alloc(int64) (device.Addr, error) { return 4096, s.err }
func (s *stub) Free(device.Addr, int64) error    { return s.err }

func (s *stub) Capabilities() device.Capabilities {
	ranged := func(device.Addr, int64) error { return s.err }
	return device.Capabilities{L3: &device.L3Memory{Alloc: s.Alloc, Free: s.Free}, Virtual: &device.VirtualMemory{
		Create:    func(size int64) (device.Physical, error) { return device.Physical(size), s.err },
		Release:   func(device.Physical) error { return s.err },
		Map:       func(device.Addr, int64, device.Physical) error { return s.err },
		SetAccess: ranged,
		Unmap:     ranged,
	}}
}

func TestPagesFailuresAndReset(t *testing.T) {
	dev := &stub{}
	m := meter.New(dev, 100)
	for _, size := range []int64{100, 101} {
		_, err := m.Alloc(size)
		require.NoError(t, err)
	}
	require.NoError(t, m.Free(4096, 101))

	dev.err = device.ErrOutOfMemory
	_, err := m.Alloc(1000)
	require.ErrorIs(t, err, dev.err)
	require.ErrorIs(t, m.Free(4096, 100), dev.err)
	assert.Equal(t, meter.Reading{Reserved: 100, PeakReserved: 300, Calls: meter.Calls{Malloc: 3, Free: 2}}, m.Read())

	m.Reset()
	assert.Equal(t, meter.Reading{Reserved: 100, PeakReserved: 100}, m.Read())
}

func TestVirtualMemoryIsHeldUntilReleasedAndUnmapped(t *testing.T) {
	m := meter.New(&stub{}, 1)
	v := m.Capabilities().Virtual
	small, err := v.Create(10)
	require.NoError(t, err)
	large, err := v.Create(20)
	require.NoError(t, err)
	require.NoError(t, v.Map(100, 10, small))
	require.NoError(t, v.Map(110, 20, large))
	require.NoError(t, v.Map(130, 10, small))
	require.NoError(t, v.SetAccess(100, 40))
	require.NoError(t, v.Release(small))
	require.NoError(t, v.Release(large))
	assert.EqualValues(t, 30, m.Read().Reserved)

	require.NoError(t, v.Unmap(100, 30))
	assert.EqualValues(t, 10, m.Read().Reserved)
	require.NoError(t, v.Unmap(130, 10))
	assert.Equal(t, meter.Reading{
		PeakReserved: 30,
		Calls:        meter.Calls{Create: 2, Release: 2, Map: 3, Unmap: 2, SetAccess: 1, SetAccessMappings: 3, UnmapMappings: 3},
	}, m.Read())
}

func TestL3IsCountedApart(t *testing.T) {
	dev := &stub{}
	m := meter.New(dev, 1)
	l3 := m.Capabilities().L3
	for _, size := range []int64{10, 20} {
		_, err := l3.Alloc(size)
		require.NoError(t, err)
	}
	require.NoError(t, l3.Free(4096, 10))
	dev.err = device.ErrInvalid
	require.ErrorIs(t, l3.Free(4096, 20), dev.err)
	assert.Equal(t, meter.Reading{L3Reserved: 20, Calls: meter.Calls{Malloc: 2, Free: 2}}, m.Read())

	m.Reset()
	assert.Equal(t, meter.Reading{L3Reserved: 20}, m.Read())
}

func TestPrices(t *testing.T) {
	calls := meter.Calls{Malloc: 1, Free: 2, Create: 3, Release: 4, Map: 5, Unmap: 6, SetAccess: 7, UnmapMappings: 60, SetAccessMappings: 70}
	assert.EqualValues(t, 28, calls.Total())
	assert.InDelta(t, 0.6+0.579+0.104+0.0075+1.56+2.52, calls.ModelledMillis(), 1e-9)
}
