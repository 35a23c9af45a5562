package memory_test

import (
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/host"
	"github.com/sluice/sluice/memory"
)

const tib = 1 << 40

func TestGrowableTakesNoAddressesPastTheLimit(t *testing.T) {
	var reserved int64
	counting := mix{"counting", func(c *device.Capabilities) {
		vm, reserve := *c.Virtual, c.Virtual.Reserve
		vm.Reserve = func(size int64) (device.Addr, error) {
			reserved += size
			return reserve(size)
		}
		c.Virtual = &vm
	}}
	r := newRig(t, card{spec: "host"}, counting, memory.Config{Limit: 64 * mib})
	s := r.stream()
	a, b := r.growable(s, 1, 2*tib), r.growable(s, 1, 2*tib)
	require.LessOrEqual(t, reserved, int64(4*64*mib))
	r.free(a)
	b = r.grow(b, 64*mib)
	require.NoError(t, s.Fill(r.slice(b, 64*mib-1, 1), 1))
	require.ErrorIs(t, errorOf(b.Grow(64*mib+1)), memory.ErrTooLarge)
	require.ErrorAs(t, errorOf(r.AllocGrowable(s, 1, 2*tib)), new(*memory.OOMError), "it would fit once b is freed")
	r.free(b)
}

// vast is the host of a machine with 1 TiB. Its addresses are the process's own.
type vast struct{ device.Device }

func (v vast) Info() device.Info {
	info := v.Device.Info()
	info.Memory = tib
	return info
}

func TestPoolsLeaveTheProcessHalfOfItsAddresses(t *testing.T) {
	dev, err := host.Open()
	require.NoError(t, err)
	defer func() { assert.NoError(t, dev.Close()) }()
	var counts []int
	for range 2 {
		var pools []*memory.Pool
		var made []memory.Buffer
		for range 4 {
			pool, err := memory.New(vast{dev}, memory.Config{})
			require.NoError(t, err)
			s, err := pool.NewStream(memory.StreamConfig{})
			require.NoError(t, err)
			pools = append(pools, pool)
			for range 20 {
				b, err := pool.AllocGrowable(s, 1, tib+1)
				if err != nil {
					require.ErrorIs(t, err, device.ErrOutOfMemory)
					require.ErrorContains(t, err, "addresses")
					break
				}
				made = append(made, b)
			}
			plain, err := pool.Alloc(s, 4*mib)
			require.NoError(t, err)
			require.NoError(t, plain.Free())
		}
		for _, b := range made {
			require.NoError(t, b.Free())
		}
		for _, pool := range pools {
			require.NoError(t, pool.Close())
		}
		if len(made) == 0 && len(counts) == 0 || runtime.GOARCH != "amd64" {
			t.Skip("the figures are those of a process with 128 TiB of addresses")
		}
		require.Less(t, len(made), 64)
		counts = append(counts, len(made))
	}
	require.Equal(t, counts[0], counts[1], "closing the pools makes room again")
}
