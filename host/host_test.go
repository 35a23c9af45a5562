package host

import (
	"bytes"
	"math"
	"os"
	"sync"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/internal/hostmem"
)

const unit = granularity

func small(units int64) *cpu { return (&machine{memory: newSpace(units * unit)}).open() }

func free(t *testing.T, c *cpu) int64 {
	n, _, err := c.caps.MemoryInfo()
	require.NoError(t, err)
	return n
}

// mounted maps a new handle at addr, ready for use.
func mounted(t *testing.T, c *cpu, addr device.Addr, size int64) device.Physical {
	p, err := c.create(size)
	require.NoError(t, err)
	require.NoError(t, c.mapHandle(addr, size, p))
	require.NoError(t, c.setAccess(addr, size))
	return p
}

func TestOpenIsWithinRAMAndCgroup(t *testing.T) {
	dev, err := Open()
	require.NoError(t, err)
	var info unix.Sysinfo_t
	require.NoError(t, unix.Sysinfo(&info))
	assert.Positive(t, dev.Info().Memory)
	assert.LessOrEqual(t, dev.Info().Memory, int64(info.Totalram)*int64(info.Unit))
	capacity, err := hostmem.Capacity()
	require.NoError(t, err)
	assert.LessOrEqual(t, dev.Info().Memory, capacity)
	assert.Equal(t, "host", dev.Info().Spec())
}

func TestAddrIsAPointer(t *testing.T) {
	c := small(1)
	addr, err := c.Alloc(5)
	require.NoError(t, err)
	direct := unsafe.Slice(*(**byte)(unsafe.Pointer(&addr)), 5)
	require.NoError(t, c.Upload(addr, []byte("hello")))
	assert.Equal(t, "hello", string(direct))
	require.NoError(t, c.Free(addr, 5))
}

func TestOneCapacityForEveryOpenAndKind(t *testing.T) {
	a := small(3)
	b := a.open()
	addr, err := a.Alloc(unit)
	require.NoError(t, err)
	host, err := b.allocPinned(unit - 1) // counts as whole pages
	require.NoError(t, err)
	p, err := b.create(unit)
	require.NoError(t, err)
	assert.Zero(t, free(t, a))

	_, err = b.Alloc(1)
	assert.ErrorIs(t, err, device.ErrOutOfMemory)
	_, err = a.allocPinned(1)
	assert.ErrorIs(t, err, device.ErrOutOfMemory)
	_, err = a.create(unit)
	assert.ErrorIs(t, err, device.ErrOutOfMemory)

	require.NoError(t, b.Free(addr, unit))
	require.NoError(t, a.freePinned(host))
	require.NoError(t, a.release(p))
	assert.EqualValues(t, 3*unit, free(t, b))
}

func TestBadArgumentsAreErrors(t *testing.T) {
	c := small(8)
	addr, err := c.Alloc(100)
	require.NoError(t, err)
	freed, err := c.Alloc(100)
	require.NoError(t, err)
	host, err := c.allocPinned(100)
	require.NoError(t, err)
	// The range holds two usable units, one mapped without access, and a gap.
	span, err := c.reserve(5 * unit)
	require.NoError(t, err)
	mounted(t, c, span, 2*unit)
	p, err := c.create(unit)
	require.NoError(t, err)
	require.NoError(t, c.mapHandle(span+2*unit, unit, p))
	gap := span + 3*unit
	s, err := c.NewStream(0)
	require.NoError(t, err)
	e, err := c.NewEvent()
	require.NoError(t, err)
	require.NoError(t, c.Free(freed, 100))
	before, buffer := free(t, c), make([]byte, 100)

	for name, err := range map[string]error{
		"null address":            c.Upload(0, buffer),
		"highest address":         c.Download(buffer, math.MaxUint64),
		"past the end":            c.Upload(addr+1, buffer),
		"freed memory":            c.Download(buffer, freed),
		"overflowing size":        c.fill(s, addr+1, 0, math.MaxInt64),
		"bad source":              c.Copy(addr, freed, 1),
		"overlap":                 c.Copy(addr, addr+9, 10),
		"before SetAccess":        c.Upload(span+2*unit-1, buffer),
		"unmapped":                c.Download(buffer, gap),
		"double free":             c.Free(freed, 100),
		"free of a part":          c.Free(addr, 99),
		"free inside":             c.Free(addr+1, 99),
		"free of a reservation":   c.Free(span, 5*unit),
		"pinned free of a part":   c.freePinned(host[1:]),
		"pinned free of the heap": c.freePinned(buffer),
		"map over a mapping":      c.mapHandle(span, unit, p),
		"map unreserved":          c.mapHandle(span+5*unit, unit, p),
		"map misaligned":          c.mapHandle(gap+4096, unit, p),
		"map of another size":     c.mapHandle(gap, 2*unit, p),
		"map of no handle":        c.mapHandle(gap, unit, p+1),
		"release of no handle":    c.release(p + 1),
		"access to a gap":         c.setAccess(span+2*unit, 2*unit),
		"unmap of a head":         c.unmap(span, unit),
		"unmap of a tail":         c.unmap(span+unit, 2*unit),
		"unmap of a gap":          c.unmap(span, 4*unit),
		"unreserve while mapped":  c.unreserve(span, 5*unit),
		"unreserve of a part":     c.unreserve(gap, 2*unit),
		"unknown stream":          c.WaitStream(s + 1),
		"fill on no stream":       c.fill(s+1, addr, 0, 1),
		"record on no stream":     c.RecordEvent(e, s+1),
		"wait for no event":       c.streamWaitEvent(s, e+1),
		"destroy of no stream":    c.DestroyStream(0),
		"destroy of no event":     c.DestroyEvent(e + 1),
	} {
		assert.ErrorIs(t, err, device.ErrInvalid, name)
	}
	_, err = c.reserve(math.MaxInt64 / unit * unit)
	assert.ErrorIs(t, err, device.ErrOutOfMemory)
	assert.Equal(t, before, free(t, c))
	assert.NoError(t, c.Upload(span, buffer))

	require.NoError(t, c.DestroyStream(s))
	require.NoError(t, c.DestroyEvent(e))
	assert.ErrorIs(t, c.WaitStream(s), device.ErrInvalid)
	assert.ErrorIs(t, c.WaitEvent(e), device.ErrInvalid)
}

func TestHandlesShareOneDescriptor(t *testing.T) {
	descriptors := func() int {
		entries, err := os.ReadDir("/proc/self/fd")
		require.NoError(t, err)
		return len(entries)
	}
	c, before := small(2000), descriptors()
	var handles []device.Physical
	for range 2000 {
		p, err := c.create(unit)
		require.NoError(t, err)
		handles = append(handles, p)
	}
	assert.Equal(t, before+1, descriptors())
	for _, p := range handles {
		require.NoError(t, c.release(p))
	}
	assert.Equal(t, before, descriptors())
}

func TestPagesGoBackWithTheLastReference(t *testing.T) {
	c := small(2)
	keepsFileOpen, err := c.create(unit)
	require.NoError(t, err)
	stat := func() (s unix.Stat_t) {
		require.NoError(t, unix.Fstat(c.memory.store.fd, &s))
		return s
	}
	span, err := c.reserve(unit)
	require.NoError(t, err)
	for range 3 {
		p := mounted(t, c, span, unit)
		require.NoError(t, c.Upload(span, bytes.Repeat([]byte{1}, unit)))
		require.NoError(t, c.release(p))
		assert.Zero(t, free(t, c))
		assert.EqualValues(t, unit, stat().Blocks*512)

		require.NoError(t, c.unmap(span, unit))
		assert.EqualValues(t, unit, free(t, c))
		assert.Zero(t, stat().Blocks)
	}
	assert.EqualValues(t, 2*unit, stat().Size, "extents are reused")
	require.NoError(t, c.release(keepsFileOpen))
}

func TestFreeDuringCopiesDoesNotCrash(t *testing.T) {
	c, data := small(1), make([]byte, unit)
	for range 20 {
		addr, err := c.Alloc(unit)
		require.NoError(t, err)
		started := make(chan struct{})
		var wg sync.WaitGroup
		wg.Go(func() {
			err := c.Upload(addr, data)
			close(started)
			for err == nil {
				err = c.Upload(addr, data)
			}
			assert.ErrorIs(t, err, device.ErrInvalid)
		})
		<-started
		require.NoError(t, c.Free(addr, unit))
		wg.Wait()
	}
}
