//go:build fake && cgo

package sim_test

import (
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/internal/sim"
)

const (
	mainKind, l3Kind, hugeKind      = 0, 1, 17
	toHost, toDevice, withinDevice  = 0, 1, 2
	mainBase, l3Base                = 0x8_3000_0000, 0xC000_1000
	noCard, noMem, badParam, noWork = -701, -705, -707, -712
)

// xpu is a private card that is current on the test's thread.
type xpu struct {
	*rig
	id uintptr
}

// newXPU makes an XRE 5 card unless cfg names a face.
func newXPU(t *testing.T, cfg sim.Config) *xpu {
	if cfg.Face == sim.CUDA {
		cfg.Face = sim.XPU5
	}
	x := &xpu{rig: newRig(t, cfg)}
	x.id = uintptr(x.Device)
	x.lookup = func(name string) unsafe.Pointer { return sim.LookupXPU(int(x.id), name) }
	x.choose()
	return x
}

func (x *xpu) choose()                     { x.must("xpu_set_device", x.id) }
func (x *xpu) malloc(size uintptr) uintptr { return x.out("xpu_malloc", size, mainKind) }
func (x *xpu) stream() uintptr             { return x.out("xpu_stream_create") }

func (x *xpu) record(s uintptr) uintptr {
	e := x.out("xpu_event_create")
	x.must("xpu_event_record", e, s)
	return e
}

func (x *xpu) peek(addr uintptr) byte { return byte(x.out("xpu_memcpy", addr, 1, toHost)) }

func TestXPUGenerations(t *testing.T) {
	old, x := newXPU(t, sim.Config{Face: sim.XPU4}), newXPU(t, sim.Config{Memory: gib, L3: mib})
	for _, name := range []string{"xpu_event_query", "xpu_memcpy_async"} {
		require.Nil(t, old.lookup(name))
		require.NotNil(t, x.lookup(name))
	}
	require.Nil(t, x.lookup("xpu_strerror"))
	var minor uint32
	require.EqualValues(t, 4, old.out("xpu_get_runtime_version", uintptr(unsafe.Pointer(&minor))))
	require.EqualValues(t, 33, minor)
	require.EqualValues(t, 5, x.out("xpu_get_driver_version", uintptr(unsafe.Pointer(&minor))))

	describe := func(id uintptr) (model, main, l3 uintptr) {
		return x.out("xpu_device_get_attr", 4, id), x.out("xpu_device_get_attr", 5, id), x.out("xpu_device_get_attr", 6, id)
	}
	for id, want := range map[uintptr][3]uintptr{old.id: {2, 80 * gib, 67_104_768}, x.id: {300, gib, mib}} {
		model, main, l3 := describe(id)
		require.Equal(t, want, [3]uintptr{model, main, l3})
	}
	require.Equal(t, badParam, x.fails("xpu_device_get_attr", 14, x.id))

	old.choose()
	require.Equal(t, noWork, x.call("xpu_event_query", old.record(0)))
	old.broke("misuse")
}

func TestXPUThreadStartsOnCardZero(t *testing.T) {
	x := newXPU(t, sim.Config{})
	require.EqualValues(t, 2, x.out("xpu_device_count"))
	require.EqualValues(t, 1<<32, x.out("xpu_device_list"), "the ints 0 and 1")
	require.EqualValues(t, 80*gib, x.out("xpu_device_get_attr", 5, 1))
	for _, id := range []uintptr{2, 64, uintptr(newCard(t, sim.Config{}).Device)} {
		require.Equal(t, noCard, x.call("xpu_set_device", id))
	}
	require.Equal(t, x.id, x.out("xpu_current_device"))

	addr, before := x.malloc(8), len(sim.DefaultViolations())
	require.Equal(t, badParam, onNewThread(func() int { return x.call("xpu_free", addr) }))
	require.Equal(t, []sim.Violation{{Kind: "bad address", Text: "xpu:0: xpu_free of 0x830000000, where no live allocation starts"}},
		sim.DefaultViolations()[before:])
	x.must("xpu_free", addr)
}

func TestXPUCardsHaveEqualAddresses(t *testing.T) {
	a := newXPU(t, sim.Config{})
	addr, s, e := a.malloc(8), a.stream(), a.record(0)
	a.store(s, addr, 1)
	a.must("xpu_wait", s)
	b := newXPU(t, sim.Config{})
	require.Equal(t, addr, b.malloc(8))
	b.store(0, addr, 2)
	b.must("xpu_wait", 0)
	require.EqualValues(t, 2, b.peek(addr))

	require.ErrorIs(t, launch(s, addr, 3), device.ErrInvalid)
	require.Equal(t, badParam, b.call("xpu_wait", s))
	require.Equal(t, badParam, b.call("xpu_stream_wait_event", 0, e))
	a.broke("wrong device", "wrong device", "wrong device")
	a.choose()
	a.must("xpu_stream_wait_event", s, e)
	require.EqualValues(t, 1, a.peek(addr))
}

func TestXPUPagesAndFirstFit(t *testing.T) {
	const page = 32 * kib
	x := newXPU(t, sim.Config{Memory: 4 * page})
	for i := range uintptr(4) {
		require.Equal(t, mainBase+i*page, x.malloc(1))
	}
	require.Equal(t, noMem, x.fails("xpu_malloc", 1, mainKind))
	require.EqualValues(t, 4, x.ledger().Bytes)
	x.must("xpu_free", mainBase+2*page)
	x.must("xpu_free", mainBase)
	require.Equal(t, noMem, x.fails("xpu_malloc", page+1, hugeKind), "the free pages lie apart")
	require.EqualValues(t, mainBase, x.malloc(page))
	require.Equal(t, badParam, x.fails("xpu_malloc", 0, mainKind))
	require.Equal(t, badParam, x.fails("xpu_malloc", 1, 2))
	require.Equal(t, noMem, x.fails("xpu_malloc", ^uintptr(0), mainKind))
}

func TestXPURegions(t *testing.T) {
	const first = 3*gib + 256*mib
	x := newXPU(t, sim.Config{})
	require.Equal(t, noMem, x.fails("xpu_malloc", 4*gib+1, mainKind))
	require.EqualValues(t, mainBase+first, x.malloc(first+1))
	require.EqualValues(t, mainBase+first+4*gib, x.malloc(4*gib))
	require.EqualValues(t, mainBase, x.malloc(first))
	huge := x.out("xpu_malloc", 9*gib, hugeKind)
	require.EqualValues(t, mainBase+first+8*gib, huge)
	x.store(0, huge+9*gib-1, 7)
	x.must("xpu_wait", 0)
	require.EqualValues(t, 7, x.peek(huge+9*gib-1))

	require.EqualValues(t, mainBase, newXPU(t, sim.Config{}).out("xpu_malloc", 80*gib, hugeKind))
}

func TestL3IsASecondMemory(t *testing.T) {
	x := newXPU(t, sim.Config{Memory: mib, L3: 8 * kib})
	x.Occupy(mib / 2)
	main := x.malloc(mib / 2)
	require.EqualValues(t, l3Base, x.out("xpu_malloc", 100, l3Kind))
	l3 := x.out("xpu_malloc", 4*kib, l3Kind)
	require.EqualValues(t, l3Base+4*kib, l3)
	require.Equal(t, noMem, x.fails("xpu_malloc", 1, l3Kind))
	require.Equal(t, noMem, x.fails("xpu_malloc", 1, mainKind))

	x.store(0, l3, 5)
	x.must("xpu_wait", 0)
	x.must("xpu_memcpy", main, l3, 1, withinDevice)
	require.EqualValues(t, 5, x.peek(main))
	x.must("xpu_free", l3)
	x.must("xpu_free", main)
	require.Equal(t, main, x.malloc(1))
	x.must("xpu_free", main)
	l := x.ledger()
	require.Equal(t, []int64{0, mib / 2, 100, 4*kib + 100}, []int64{l.Bytes, l.PeakBytes, l.L3Bytes, l.PeakL3Bytes})
	x.Finish()
	x.broke("leak")
}

func TestXPUCallsThatIgnoreQueuedWork(t *testing.T) {
	for name, test := range map[string]struct {
		act  func(x *xpu, s, addr uintptr)
		kind string
	}{
		"download": {func(x *xpu, _, addr uintptr) { x.peek(addr) }, "race"},
		"upload": {func(x *xpu, _, addr uintptr) {
			x.must("xpu_memcpy", addr, uintptr(unsafe.Pointer(new(byte))), 1, toDevice)
		}, "race"},
		"copy":    {func(x *xpu, _, addr uintptr) { x.must("xpu_memcpy", addr+1, addr, 1, withinDevice) }, "race"},
		"free":    {func(x *xpu, _, addr uintptr) { x.must("xpu_free", addr) }, "free in use"},
		"destroy": {func(x *xpu, s, _ uintptr) { x.must("xpu_stream_destroy", s) }, "misuse"},
	} {
		t.Run(name, func(t *testing.T) {
			x := newXPU(t, sim.Config{Face: sim.XPU4})
			s, addr := x.stream(), x.malloc(8)
			x.store(s, addr, 1)
			x.must("xpu_wait", s)
			test.act(x, s, addr)
			x.broke()

			s, addr = x.stream(), x.malloc(8)
			x.Pause()
			x.store(s, addr, 1)
			x.must("xpu_wait", 0) // which covers the default stream only
			test.act(x, s, addr)
			x.broke(test.kind)
			require.Equal(t, 1, x.ledger().Pending)
		})
	}
}

func TestXPUDefaultStreamDoesNotOrderCopies(t *testing.T) {
	x := newXPU(t, sim.Config{Manual: true})
	addr := x.malloc(8)
	x.store(0, addr, 1)
	require.NotEqualValues(t, 1, x.peek(addr))
	x.broke("race")
}

func TestXPUStickyErrors(t *testing.T) {
	x := newXPU(t, sim.Config{})
	s, addr := x.stream(), x.malloc(8)
	e := x.record(s)
	x.Inject(sim.Fault{Sticky: true, Nth: 1})
	for range 2 {
		require.Equal(t, -714, x.call("xpu_wait", s))
		require.Equal(t, -714, x.call("xpu_event_wait", e))
	}
	require.Equal(t, noWork, x.call("xpu_event_record", e, s))
	require.Equal(t, noWork, x.call("xpu_memcpy_async", addr, addr+4, 4, withinDevice, s))
	require.Equal(t, &device.Error{
		Backend: "xpu", Index: int(x.id), Call: "kernel launch", Code: noWork,
		Text: "the device cannot do this", Kind: device.ErrDeviceLost,
	}, launch(s, addr, 1))
}

func TestXPUEventRules(t *testing.T) {
	x := newXPU(t, sim.Config{})
	a, b, addr, e := x.stream(), x.stream(), x.malloc(8), x.out("xpu_event_create")
	require.Equal(t, badParam, x.call("xpu_stream_wait_event", a, e))
	x.must("xpu_event_wait", e)

	pause := x.PauseStream(device.Stream(a))
	x.store(a, addr, 1)
	x.must("xpu_event_record", e, a)
	x.must("xpu_event_record", e, b)
	x.must("xpu_wait", b)
	require.Equal(t, -600, x.call("xpu_event_query", e), "the first record is pending")
	pause.Remove()
	x.must("xpu_event_wait", e)
	x.must("xpu_event_query", e)
	require.EqualValues(t, 1, x.peek(addr))

	x.store(a, addr, 2)
	x.must("xpu_event_record", e, a)
	x.must("xpu_stream_wait_event", b, e)
	x.must("xpu_event_destroy", e) // while it is pending
	x.store(b, addr, 3)
	x.must("xpu_wait", b)
	require.EqualValues(t, 3, x.peek(addr))
	x.broke()

	require.Equal(t, badParam, x.call("xpu_event_wait", e))
	require.Equal(t, badParam, x.call("xpu_stream_destroy", 0))
	x.broke("dead handle", "dead handle")
}

func TestXPUHas256Streams(t *testing.T) {
	x := newXPU(t, sim.Config{})
	var last uintptr
	for range 256 {
		last = x.stream()
	}
	require.Equal(t, -716, x.fails("xpu_stream_create"))
	x.must("xpu_stream_destroy", last)
	x.stream()
	newXPU(t, sim.Config{}).stream()
}

func TestXPUPinnedMemory(t *testing.T) {
	other := newXPU(t, sim.Config{})
	foreign := other.out("xpu_host_alloc", 8, 0)
	x := newXPU(t, sim.Config{})
	addr, s := x.malloc(8), x.stream()
	require.Equal(t, badParam, x.fails("xpu_host_alloc", 8, 1))
	require.Equal(t, -706, x.fails("xpu_host_alloc", 1<<60, 0))

	own, err := unix.Mmap(-1, 0, 4*kib, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	require.NoError(t, err)
	defer func() { require.NoError(t, unix.Munmap(own)) }()
	own[0] = 9
	host := uintptr(unsafe.Pointer(&own[0]))
	require.Equal(t, badParam, x.call("xpu_memcpy_async", addr, host, 1, toDevice, s))
	x.broke("pageable copy")
	x.must("xpu_host_register", host, 8, 0)
	require.Equal(t, -816, x.call("xpu_host_register", host+4, 8, 0))
	x.must("xpu_memcpy_async", addr, host, 1, toDevice, s)
	x.must("xpu_memcpy_async", host+1, addr, 1, toHost, s)
	x.must("xpu_wait", s)
	require.Equal(t, badParam, x.call("xpu_host_free", host))
	x.broke("bad address")
	x.must("xpu_host_unregister", host)
	require.Equal(t, []byte{9, 9, 0}, own[:3])
	require.Zero(t, x.ledger().PinnedBytes)

	x.must("xpu_memcpy", addr, foreign, 8, toDevice)
	require.Equal(t, badParam, x.call("xpu_memcpy_async", addr, foreign, 8, toDevice, s))
	x.broke("wrong device")
	require.Equal(t, badParam, x.call("xpu_host_free", foreign))
	other.broke("wrong device")
	other.choose()
	other.must("xpu_host_free", foreign)
}

func TestXPUPeerCopy(t *testing.T) {
	from := newXPU(t, sim.Config{})
	addr := from.malloc(8)
	from.store(0, addr, 4)
	from.must("xpu_wait", 0)
	from.store(0, addr+1, 5)
	to := newXPU(t, sim.Config{})
	to.malloc(8)
	to.must("xpu_memcpy_peer", to.id, addr, from.id, addr, 1)
	require.EqualValues(t, 4, to.peek(addr))
	to.broke()
	to.must("xpu_memcpy_peer", to.id, addr, from.id, addr, 2)
	to.broke("race")
	require.Equal(t, badParam, to.call("xpu_memcpy_peer", to.id, addr, to.id, addr+4, 1))
	require.Equal(t, noCard, to.call("xpu_memcpy_peer", to.id, addr, 2, addr, 1))
	require.Equal(t, badParam, to.call("xpu_memcpy", addr, addr+4, 1, 3))
}

func TestXPUHostCopiesHaveALimit(t *testing.T) {
	const tooLong = 87209*4*kib + 1
	x := newXPU(t, sim.Config{})
	addr, host, s := x.malloc(2*tooLong), x.out("xpu_host_alloc", tooLong, 0), x.stream()
	require.Equal(t, -999, x.call("xpu_memcpy", addr, host, tooLong, toDevice))
	require.Equal(t, -999, x.call("xpu_memcpy", host, addr, tooLong, toHost))
	require.Equal(t, -999, x.call("xpu_memcpy_async", addr, host, tooLong, toDevice, s))
	require.Equal(t, -999, x.call("xpu_memcpy_async", host, addr, tooLong, toHost, s))
	x.must("xpu_memcpy", addr, addr+tooLong, tooLong, withinDevice)
}

func TestXPUCaptureFollowsCUDAsRules(t *testing.T) {
	require.Nil(t, newXPU(t, sim.Config{Face: sim.XPU4}).lookup("cuStreamIsCapturing"))
	for code, ruin := range map[int]func(x *xpu, captured uintptr) int{
		-900: func(x *xpu, _ uintptr) int { return x.fails("xpu_malloc", 8, mainKind) },
		-905: func(x *xpu, captured uintptr) int { return x.call("xpu_stream_wait_event", 0, captured) },
		-907: func(x *xpu, captured uintptr) int { return x.call("xpu_event_query", captured) },
	} {
		x := newXPU(t, sim.Config{})
		s, addr := x.stream(), x.malloc(8)
		capture, ok := x.BeginCapture(device.Stream(s))
		require.True(t, ok)
		x.store(s, addr, 1)
		x.must("xpu_memcpy_async", addr, addr+4, 4, withinDevice, s)
		captured := x.record(s)
		require.Zero(t, x.ledger().Pending, "all of it went into the graph")

		require.Equal(t, code, ruin(x, captured))
		x.broke("broken capture")
		require.Equal(t, -901, x.call("xpu_event_record", captured, s))
		require.False(t, capture.End())
	}
}
