package host

import (
	"bytes"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/internal/hostmem"
)

// crowded is a machine of 100 units, of which the test says how many are available.
type crowded struct {
	*cpu
	available, readings int64
}

func newCrowded(units int64) *crowded {
	c := &crowded{available: units}
	c.cpu = (&machine{memory: newSpace(100*unit, hostmem.MaxMapCount(), func() int64 {
		c.readings++
		return c.available * unit
	})}).open()
	return c
}

// become changes what is available, and moves the bubble's clock until that shows.
func (c *crowded) become(units int64) {
	c.available = units
	time.Sleep(ceilingLife)
}

func (c *crowded) requireFree(t *testing.T, units int64) {
	t.Helper()
	require.Equal(t, units*unit, free(t, c.cpu))
	_, err := c.Alloc(units*unit + 1)
	require.ErrorIs(t, err, device.ErrOutOfMemory)
	_, err = c.allocPinned(units*unit + 1)
	require.ErrorIs(t, err, device.ErrOutOfMemory)
	_, err = c.create((units + 1) * unit)
	require.ErrorIs(t, err, device.ErrOutOfMemory)
	if units > 0 {
		addr, err := c.Alloc(units * unit)
		require.NoError(t, err)
		require.NoError(t, c.Free(addr, units*unit))
	}
}

// onEachKind runs test with a function that makes usable memory, and returns what frees it.
func onEachKind(t *testing.T, test func(t *testing.T, take func(c *cpu, size int64) (device.Addr, func()))) {
	t.Run("allocation", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			test(t, func(c *cpu, size int64) (device.Addr, func()) {
				addr, err := c.Alloc(size)
				require.NoError(t, err)
				_ = unix.Madvise(Bytes(addr, size), unix.MADV_NOHUGEPAGE) // which fails only where there are none
				return addr, func() { require.NoError(t, c.Free(addr, size)) }
			})
		})
	})
	t.Run("handles", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			test(t, func(c *cpu, size int64) (device.Addr, func()) {
				addr, err := c.reserve(size)
				require.NoError(t, err)
				for g := range granulesOf(addr, size) {
					require.NoError(t, c.release(mounted(t, c, g, unit)))
				}
				return addr, func() {
					require.NoError(t, c.unmap(addr, size))
					require.NoError(t, c.unreserve(addr, size))
				}
			})
		})
	})
}

func TestMemoryCountsOnceWhetherOrNotItIsResident(t *testing.T) {
	onEachKind(t, func(t *testing.T, take func(*cpu, int64) (device.Addr, func())) {
		c := newCrowded(10)
		c.requireFree(t, 10)
		addr, giveBack := take(c.cpu, 4*unit)
		c.requireFree(t, 6)
		c.become(10) // the kernel knows nothing of untouched pages
		c.requireFree(t, 6)

		require.NoError(t, c.fill(0, addr+unit, 1, 3*unit))
		c.become(7)
		c.requireFree(t, 6)

		giveBack()
		c.requireFree(t, 10)
	})
}

func TestFreeMemoryFollowsOtherProcesses(t *testing.T) {
	onEachKind(t, func(t *testing.T, take func(*cpu, int64) (device.Addr, func())) {
		c := newCrowded(10)
		_, giveBack := take(c.cpu, 4*unit)
		defer giveBack()
		c.become(5)
		c.requireFree(t, 1)
		c.become(2) // less than has been promised
		c.requireFree(t, 0)
		c.become(1000)
		c.requireFree(t, 96)
		require.EqualValues(t, 4, c.readings, "calls in between ask the kernel nothing")
	})
}

func TestFillWithZeroCommitsNoPagesAndKeepsThoseItHas(t *testing.T) {
	onEachKind(t, func(t *testing.T, take func(*cpu, int64) (device.Addr, func())) {
		const size, margin = 20 * unit, 37
		c := small(20)
		addr, giveBack := take(c, size)
		defer giveBack()
		memory := Bytes(addr, size)
		for _, offset := range []device.Addr{0, 3*unit - 5000, 8*unit - 5000, size - 10000} {
			require.NoError(t, c.fill(0, addr+offset, 7, 10000))
		}
		before := residentBytes(memory)
		require.Positive(t, before)
		require.Less(t, before, int64(size/2))

		require.NoError(t, c.fill(0, addr+margin, 0, size-2*margin))
		require.Equal(t, before, residentBytes(memory))
		want := bytes.Repeat([]byte{7}, size)
		clear(want[margin : size-margin])
		require.True(t, bytes.Equal(want, memory))
	})
}

func TestFillWithZeroWritesMemoryMadeElsewhere(t *testing.T) {
	fd, err := unix.MemfdCreate("test", unix.MFD_CLOEXEC)
	require.NoError(t, err)
	defer func() { require.NoError(t, unix.Close(fd)) }()
	require.NoError(t, unix.Ftruncate(fd, unit))
	b, err := unix.Mmap(fd, 0, unit, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE)
	require.NoError(t, err)
	defer func() { require.NoError(t, unix.Munmap(b)) }()

	require.NoError(t, small(1).fill(0, addrOf(b), 0, unit))
	_, err = unix.Pwrite(fd, []byte{1}, unit/2)
	require.NoError(t, err)
	require.Zero(t, b[unit/2], "a page that was only discarded would show the file")
}
