package host

import (
	"bytes"
	"errors"
	"math"
	"os"
	"runtime"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/internal/hostmem"
)

const unit = granularity

func plenty() int64 { return math.MaxInt64 }

func small(units int64) *cpu {
	return (&machine{memory: newSpace(units*unit, hostmem.MaxMapCount(), plenty)}).open()
}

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
	dead, err := c.NewStream(0)
	require.NoError(t, err)
	require.NoError(t, c.DestroyStream(dead))
	require.NoError(t, c.Free(freed, 100))
	before, buffer := free(t, c), make([]byte, 100)

	for name, err := range map[string]error{
		"null address":            c.Upload(0, buffer),
		"highest address":         c.Download(buffer, math.MaxUint64),
		"past the end":            c.Upload(addr+1, buffer),
		"rest of the page":        c.Upload(addr+100, buffer),
		"into an allocation":      c.checkAddr(addr-1, 2),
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
		"dead stream":             c.WaitStream(dead),
		"check of a dead stream":  c.caps.CheckStream(dead),
		"fill on no stream":       c.fill(dead, addr, 0, 1),
		"record on no stream":     c.RecordEvent(e, dead),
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
		var freed atomic.Bool
		var wg sync.WaitGroup
		// It only reads, since whoever maps the addresses next owns them.
		wg.Go(func() {
			err := c.Download(data, addr)
			close(started)
			for err == nil && !freed.Load() {
				err = c.Download(data, addr)
			}
			if err != nil {
				assert.ErrorIs(t, err, device.ErrInvalid)
			}
		})
		<-started
		require.NoError(t, c.Free(addr, unit))
		freed.Store(true)
		wg.Wait()
	}
}

func addrOf(b []byte) device.Addr { return device.Addr(uintptr(unsafe.Pointer(&b[0]))) }

func mapPages(t *testing.T, n int) []byte {
	b, err := unix.Mmap(-1, 0, n*unix.Getpagesize(), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, unix.Munmap(b)) })
	return b
}

func TestStreamsAndMemoryMadeElsewhere(t *testing.T) {
	c := small(1)
	own, err := c.Alloc(4)
	require.NoError(t, err)
	e, err := c.NewEvent()
	require.NoError(t, err)
	// No handle of ours, live or dead, may be taken for an engine's.
	for range 3 {
		s, err := c.NewStream(0)
		require.NoError(t, errors.Join(err, c.DestroyStream(s)))
	}
	heap := make([]byte, 9)
	var pin runtime.Pinner
	pin.Pin(&heap[0])
	defer pin.Unpin()
	for _, b := range [][]byte{heap[1:], mapPages(t, 2)[unix.Getpagesize()-3:][:8]} {
		for _, s := range []device.Stream{0, 1, 2, device.Stream(addrOf(heap)), ^device.Stream(0)} {
			clear(b)
			addr, got := addrOf(b), make([]byte, 8)
			idle, err := c.queryStream(s)
			assert.True(t, idle)
			require.NoError(t, errors.Join(err, c.caps.CheckStream(s), c.checkAddr(addr, 8),
				c.fill(s, addr, '-', 4), c.Upload(addr+1, []byte("ab")), c.Copy(own, addr, 4), c.Copy(addr+4, own, 4),
				c.RecordEvent(e, s), c.streamWaitEvent(s, e), c.WaitStream(s), c.Download(got, addr)))
			assert.Equal(t, "-ab--ab-", string(b))
			assert.Equal(t, b, got)
			assert.ErrorIs(t, c.DestroyStream(s), device.ErrInvalid)
			assert.ErrorIs(t, c.Free(addr, 8), device.ErrInvalid)
		}
	}
	require.NoError(t, c.Free(own, 4))
}

func TestForbiddenPagesAreErrors(t *testing.T) {
	c, page := small(1), unix.Getpagesize()
	b, size := mapPages(t, 5), int64(page)
	readOnly, guard, good := addrOf(b), addrOf(b[page:]), addrOf(b[2*page:])
	require.NoError(t, unix.Mprotect(b[:page], unix.PROT_READ))
	require.NoError(t, unix.Mprotect(b[page:2*page], unix.PROT_NONE))
	assert.NoError(t, errors.Join(c.checkAddr(readOnly, size), c.Copy(good, readOnly, size)))
	for name, err := range map[string]error{
		"upload to read-only": c.Upload(readOnly, []byte{1}),
		"fill of read-only":   c.fill(0, readOnly, 1, size),
		"copy from a guard":   c.Copy(good, guard, size),
		"starts in a guard":   c.checkAddr(guard, 2*size),
		"ends in a guard":     c.checkAddr(readOnly, size+1),
		"nearly null":         c.checkAddr(8, 1),
		"every address":       c.checkAddr(8, math.MaxInt64),
	} {
		assert.ErrorIs(t, err, device.ErrInvalid, name)
	}
	assert.False(t, debug.SetPanicOnFault(false), "the goroutine is left as it was")

	gap := unsafe.Pointer(&b[3*page])
	require.NoError(t, unix.MunmapPtr(gap, uintptr(page)))
	checked, filled := c.checkAddr(good, 3*size), c.fill(0, good, 1, 3*size)
	_, err := unix.MmapPtr(-1, 0, gap, uintptr(page), unix.PROT_NONE, reservedFlags|unix.MAP_FIXED_NOREPLACE)
	require.NoError(t, err)
	assert.ErrorIs(t, checked, device.ErrInvalid)
	assert.ErrorIs(t, filled, device.ErrInvalid)
	assert.Zero(t, b[2*page], "a range with a gap is not written at all")
}
