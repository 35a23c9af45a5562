package host

import (
	"bytes"
	"math/rand/v2"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/internal/hostmem"
)

func kernelAreas(t *testing.T) int {
	maps, err := os.ReadFile("/proc/self/maps")
	require.NoError(t, err)
	return bytes.Count(maps, []byte("\n"))
}

func TestMappingsStopBeforeTheKernelRefusesTheGoRuntime(t *testing.T) {
	// Some systems allow a million or more, which would take long to reach.
	limit := min(hostmem.MaxMapCount(), 65530)
	for name, stride := range map[string]int64{"side by side": unit, "with gaps": 2 * unit} {
		t.Run(name, func(t *testing.T) {
			c := (&machine{memory: newSpace(unit, limit, plenty)}).open()
			before, size := kernelAreas(t), int64(limit)*stride
			base, err := c.reserve(size)
			require.NoError(t, err)
			p, err := c.create(unit)
			require.NoError(t, err)
			var mapped []device.Addr
			for addr := base; err == nil; addr += device.Addr(stride) {
				if err = c.mapHandle(addr, unit, p); err == nil {
					mapped = append(mapped, addr)
				}
			}
			require.ErrorIs(t, err, device.ErrOutOfMemory)
			require.ErrorContains(t, err, "vm.max_map_count")
			require.InDelta(t, c.caps.Virtual.MaxMappings, kernelAreas(t)-before, 200)
			_, err = c.reserve(unit)
			require.ErrorIs(t, err, device.ErrOutOfMemory)

			rand.New(rand.NewPCG(1, 1)).Shuffle(len(mapped), func(i, j int) { mapped[i], mapped[j] = mapped[j], mapped[i] })
			for _, addr := range mapped {
				require.NoError(t, c.unmap(addr, unit))
			}
			require.NoError(t, c.release(p))
			require.NoError(t, c.unreserve(base, size))
			require.Zero(t, c.memory.areas.used)
		})
	}
}
