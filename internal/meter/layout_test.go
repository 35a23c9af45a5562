package meter_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/internal/meter"
)

func TestLayoutCountsAViewsMemoryOnce(t *testing.T) {
	m := meter.New(&stub{}, 1)
	v := m.Capabilities().Virtual
	// Three handles at home, with a gap before the last. Then a view of the last and the first.
	for _, mapping := range []struct {
		addr device.Addr
		size int64
	}{{100, 10}, {110, 20}, {200, 30}} {
		p, err := v.Create(mapping.size)
		require.NoError(t, err)
		require.NoError(t, v.Map(mapping.addr, mapping.size, p))
	}
	require.NoError(t, v.Map(500, 30, 30))
	require.NoError(t, v.Map(530, 10, 10))
	segment, err := m.Alloc(40)
	require.NoError(t, err)

	l := m.Layout()
	assert.EqualValues(t, 100, l.Size)
	assert.Equal(t, []int64{30, 60}, l.Breaks)
	locate := func(addr device.Addr, size int64) []meter.Extent { return slices.Collect(l.Locate(addr, size)) }
	assert.Equal(t, []meter.Extent{{Offset: 5, Size: 20}}, locate(105, 20), "across two handles")
	assert.Equal(t, []meter.Extent{{Offset: 55, Size: 5, Aliased: true}, {Size: 3, Aliased: true}}, locate(525, 8))
	assert.Equal(t, []meter.Extent{{Offset: 61, Size: 2}}, locate(segment+1, 2))
	assert.Equal(t, []meter.Extent{{Offset: 25, Size: 5}}, locate(125, 100), "up to the gap")
	assert.Empty(t, locate(150, 100))
}

func TestLapKeepsABriefPeak(t *testing.T) {
	m := meter.New(&stub{}, 1)
	addr, err := m.Alloc(40)
	require.NoError(t, err)
	require.NoError(t, m.Free(addr, 40))
	assert.EqualValues(t, 40, m.Lap())
	assert.Zero(t, m.Lap())
	assert.EqualValues(t, 40, m.Read().PeakReserved)
}
