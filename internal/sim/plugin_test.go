//go:build fake && cgo

package sim_test

import (
	"runtime"
	"slices"
	"strings"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/internal/sim"
	"github.com/sluice/sluice/internal/sim/raw"
)

const failed, refused = 2, 3

// slots names the words of the table's stable prefix.
var slots = strings.Fields(`- initialize finalize init_device set_device get_device deinit_device
	create_stream destroy_stream query_stream stream_add_callback create_event record_event destroy_event query_event
	synchronize_device synchronize_stream synchronize_event stream_wait_event - - - - - - - -
	allocate deallocate set host_allocate host_deallocate unified_allocate unified_deallocate
	h2d d2h d2d p2p async_h2d async_d2h async_d2d async_p2p - - - - - - - -
	count list stats min_chunk max_chunk max_alloc padding init_alloc realloc`)

// loaded is what a host gives to InitPlugin, in words.
type loaded struct {
	params [32]uintptr
	table  [512]uintptr
}

func load(deviceType string, paramsSize, tableSize uintptr) *loaded {
	l := &loaded{}
	var pin runtime.Pinner // which also keeps l off the stack
	pin.Pin(l)
	defer pin.Unpin()
	for i := range l.table {
		l.table[i] = ^uintptr(0)
	}
	l.params[0], l.params[1], l.table[0] = paramsSize, uintptr(unsafe.Pointer(&l.table)), tableSize
	raw.Call(sim.LookupPlugin(deviceType), uintptr(unsafe.Pointer(&l.params)))
	return l
}

func (l *loaded) slot(name string) unsafe.Pointer {
	return *(*unsafe.Pointer)(unsafe.Pointer(&l.table[slices.Index(slots, name)]))
}

func (l *loaded) missing() (names []string) {
	for _, name := range slots {
		if name != "-" && l.slot(name) == nil {
			names = append(names, name)
		}
	}
	return names
}

func (l *loaded) devices(t *testing.T) []uintptr {
	var n uintptr
	ids := slices.Repeat([]uintptr{^uintptr(0)}, 1024)
	require.Zero(t, raw.Call(l.slot("count"), uintptr(unsafe.Pointer(&n))))
	require.Zero(t, raw.Call(l.slot("list"), uintptr(unsafe.Pointer(&ids[0]))))
	require.Equal(t, ^uintptr(0), ids[n])
	return ids[:n]
}

// plugin is a private device. Its rig passes the device's struct to each slot.
type plugin struct {
	*rig
	*loaded
	id  int32
	pin runtime.Pinner
}

func newColdPlugin(t *testing.T, cfg sim.Config) *plugin {
	cfg.Face = sim.Plugin
	p := &plugin{rig: newRig(t, cfg)}
	p.pin.Pin(p)
	t.Cleanup(p.pin.Unpin)
	deviceType, _, _ := strings.Cut(p.Spec(), ":")
	p.loaded, p.id = load(deviceType, 96, 0), int32(p.Device)
	p.lookup, p.lead = p.slot, []uintptr{uintptr(unsafe.Pointer(&p.id))}
	return p
}

// newPlugin makes one that is prepared, and current on the test's thread.
func newPlugin(t *testing.T, cfg sim.Config) *plugin {
	p := newColdPlugin(t, cfg)
	if !cfg.Minimal {
		p.must("initialize")
		t.Cleanup(func() { p.must("finalize") })
		p.must("init_device")
	}
	p.must("set_device")
	return p
}

func (p *plugin) peek(addr uintptr) byte { return byte(p.out("d2h", addr, 1)) }

func (p *plugin) record(s uintptr) uintptr {
	e := p.out("create_event")
	p.must("record_event", s, e)
	return e
}

func TestPluginHandshake(t *testing.T) {
	require.Equal(t, []string{"fake"}, sim.PluginTypes())
	require.Nil(t, sim.LookupPlugin("npu"))
	refusal := load("fake", 88, 904)
	require.Zero(t, refusal.params[5], "device_type")
	require.Equal(t, []uintptr{904, ^uintptr(0)}, refusal.table[:2])

	for _, l := range []*loaded{load("fake", 96, 904), load("fake", 0, 920)} {
		require.Equal(t, "fake\x00", string((*(**[5]byte)(unsafe.Pointer(&l.params[5])))[:]))
		require.Equal(t, []uintptr{0, 1, 1}, l.params[2:5])
		require.Zero(t, l.table[0], "the size field is cleared too")
		require.Equal(t, []uintptr{0, ^uintptr(0)}, l.table[920/8-1:920/8+1])
		require.Empty(t, l.missing())
		require.Equal(t, []uintptr{0}, l.devices(t))
	}
}

func TestDefaultPluginDevice(t *testing.T) {
	p := newColdPlugin(t, sim.Config{})
	p.loaded, p.id = load("fake", 96, 0), 0
	p.lookup = p.slot
	before := len(sim.DefaultViolations())
	p.must("initialize")
	p.must("init_device")
	var free uintptr
	require.EqualValues(t, 80*gib, p.out("stats", uintptr(unsafe.Pointer(&free))), "a thread starts on device 0")
	require.NotEqual(t, p.out("create_stream"), p.out("create_stream"))
	p.must("deinit_device")
	p.must("finalize")
	require.Equal(t, refused, p.call("finalize"))
	require.Equal(t, []sim.Violation{
		{Kind: "leak", Text: "fake:0: 2 stream(s) left when the device was closed"}, {Kind: "misuse", Text: "finalize has no initialize to match it"},
	}, sim.DefaultViolations()[before:])
}

func TestPluginSlotsFollowTheConfig(t *testing.T) {
	types := map[string]bool{"fake": true}
	for mix := range 16 {
		cfg := sim.Config{NoEventQuery: mix&1 != 0, NoStreamWait: mix&2 != 0, NoAsyncCopy: mix&4 != 0, Synchronous: mix&8 != 0}
		var want []string
		for bit, names := range []string{"query_event", "stream_wait_event", "async_h2d async_d2h async_d2d async_p2p"} {
			if mix&(1<<bit) != 0 {
				want = append(want, strings.Fields(names)...)
			}
		}
		p := newPlugin(t, cfg)
		require.Equal(t, want, p.missing())
		require.Regexp(t, `^\w+:\d+$`, p.Spec())
		types[strings.Split(p.Spec(), ":")[0]] = true
	}
	require.Len(t, types, 17)

	p := newPlugin(t, sim.Config{Minimal: true})
	require.Equal(t,
		strings.Fields("set_device get_device create_event record_event destroy_event synchronize_event allocate deallocate h2d d2h d2d count list"),
		slices.DeleteFunc(slices.Clone(slots), func(name string) bool { return name == "-" || p.slot(name) == nil }))
	addr := p.out("allocate", 8)
	p.store(0, addr, 6)
	p.must("synchronize_event", p.record(0))
	require.EqualValues(t, 6, p.peek(addr))
}

func TestPluginListFollowsItsDevices(t *testing.T) {
	a, b := newPlugin(t, sim.Config{}), newPlugin(t, sim.Config{})
	newPlugin(t, sim.Config{NoAsyncCopy: true})
	require.ElementsMatch(t, []uintptr{uintptr(a.Device), uintptr(b.Device)}, a.devices(t))
	b.Drop()
	require.Equal(t, []uintptr{uintptr(a.Device)}, a.devices(t))
	require.Equal(t, refused, b.call("set_device"))
}

func TestPluginDeviceMustBePrepared(t *testing.T) {
	p := newColdPlugin(t, sim.Config{})
	breach := func(slot string, args ...uintptr) {
		t.Helper()
		require.Equal(t, refused, p.fails(slot, args...), slot)
		p.broke("misuse")
	}
	logical := p.id
	breach("init_device")
	p.must("initialize")
	defer p.must("finalize")
	p.must("set_device")
	breach("allocate", 8)
	p.must("init_device")
	physical := p.id
	require.NotEqual(t, logical, physical)
	p.must("deallocate", p.out("allocate", 8), 8)

	p.id = logical
	breach("allocate", 8)
	breach("set_device")
	breach("init_device")
	p.id = physical
	p.must("deinit_device")
	breach("allocate", 8)
	breach("deinit_device")
	breach("init_device")
	p.id = logical
	p.must("init_device")
}

func TestPluginSlotsRelyOnTheThreadsDevice(t *testing.T) {
	a := newPlugin(t, sim.Config{})
	addr, s := a.out("allocate", 8), a.out("create_stream")
	newPlugin(t, sim.Config{NoEventQuery: true}) // another plugin, with a current device of its own
	a.peek(addr)
	require.Equal(t, refused, onNewThread(func() int { return a.fails("allocate", 8) }))
	a.broke("wrong device")

	b := newPlugin(t, sim.Config{})
	var current int32
	raw.Call(a.slot("get_device"), uintptr(unsafe.Pointer(&current)))
	require.Equal(t, b.id, current)
	require.Equal(t, refused, a.fails("allocate", 8))
	require.ErrorIs(t, launch(s, addr, 1), device.ErrInvalid)
	require.Equal(t, refused, b.call("synchronize_stream", s))
	a.broke("wrong device", "wrong device", "wrong device")
	require.Equal(t, refused, b.call("deallocate", addr, 8))
	b.broke("wrong device")

	require.Zero(t, raw.Call(a.slot("set_device"), uintptr(unsafe.Pointer(new(int32)))), "back to where a thread starts")
	require.Equal(t, refused, b.fails("allocate", 8))
	b.broke("wrong device")
}

func TestPluginMemory(t *testing.T) {
	p := newPlugin(t, sim.Config{Memory: mib})
	require.Equal(t, []uintptr{512, 32, mib}, []uintptr{p.out("min_chunk"), p.out("padding"), p.out("max_alloc")})
	addr := p.out("allocate", 100)
	require.Equal(t, addr+512, p.out("allocate", 1))
	require.Equal(t, failed, p.fails("allocate", mib))
	require.Equal(t, refused, p.fails("allocate", 0))
	var free uintptr
	require.EqualValues(t, mib, p.out("stats", uintptr(unsafe.Pointer(&free))))
	require.EqualValues(t, mib-101, free)

	host, unified := p.out("host_allocate", 8), p.out("unified_allocate", 8)
	p.must("set", unified, 3, 8)
	require.EqualValues(t, 3, p.peek(unified))
	require.Equal(t, refused, p.call("set", host, 3, 8))
	require.Equal(t, refused, p.call("host_deallocate", unified, 8))
	p.broke("bad address", "bad address")
	require.Equal(t, refused, p.call("deallocate", addr, 512))
	require.Equal(t, refused, p.call("host_deallocate", host, 0))
	p.broke("misuse", "misuse")
	p.must("deallocate", addr, 100)
	p.must("host_deallocate", host, 8)
	p.must("unified_deallocate", unified, 8)
}

func TestPluginAddressesCanBeMisalignedOrOverlap(t *testing.T) {
	for misaligned, remainder := range map[bool]uintptr{false: 0, true: 16} {
		p := newPlugin(t, sim.Config{Alignment: 4096, Padding: 64, Misaligned: misaligned})
		require.Equal(t, []uintptr{4096, 64}, []uintptr{p.out("min_chunk"), p.out("padding")})
		a, b := p.out("allocate", 4096), p.out("allocate", 1)
		require.Equal(t, []uintptr{remainder, remainder}, []uintptr{a % 4096, b % 4096})
		require.GreaterOrEqual(t, b, a+4096)
		p.must("set", a, 1, 4096)
		p.must("deallocate", a, 4096)
		require.Equal(t, a, p.out("allocate", 4096))
	}

	p := newPlugin(t, sim.Config{Overlapping: true})
	first := p.out("allocate", 8)
	require.Equal(t, first, p.out("allocate", 16))
	require.NotEqual(t, first, p.out("allocate", 32))
	require.EqualValues(t, 40, p.ledger().Bytes)
}

func TestPluginSlotsThatIgnoreQueuedWork(t *testing.T) {
	for name, test := range map[string]struct {
		act  func(p *plugin, s, e, addr uintptr)
		kind string
	}{
		"d2h":    {func(p *plugin, _, _, addr uintptr) { p.peek(addr) }, "race"},
		"h2d":    {func(p *plugin, _, _, addr uintptr) { p.must("h2d", addr, uintptr(unsafe.Pointer(new(byte))), 1) }, "race"},
		"d2d":    {func(p *plugin, _, _, addr uintptr) { p.must("d2d", addr+1, addr, 1) }, "race"},
		"p2p":    {func(p *plugin, _, _, addr uintptr) { p.must("p2p", p.lead[0], addr+1, addr, 1) }, "race"},
		"set":    {func(p *plugin, _, _, addr uintptr) { p.must("set", addr, 0, 8) }, "race"},
		"free":   {func(p *plugin, _, _, addr uintptr) { p.must("deallocate", addr, 8) }, "free in use"},
		"stream": {func(p *plugin, s, _, _ uintptr) { p.must("destroy_stream", s) }, "misuse"},
		"event":  {func(p *plugin, _, e, _ uintptr) { p.must("destroy_event", e) }, "misuse"},
	} {
		t.Run(name, func(t *testing.T) {
			p := newPlugin(t, sim.Config{Manual: true})
			for _, asked := range []bool{true, false} {
				s, addr := p.out("create_stream"), p.out("allocate", 8)
				p.store(s, addr, 1)
				e := p.record(s)
				require.Equal(t, failed, p.call("query_event", e))
				require.Equal(t, failed, p.call("query_stream", s))
				p.Drain() // which the host does not know of
				if asked {
					p.must("query_event", e)
				}
				p.broke()
				test.act(p, s, e, addr)
			}
			p.broke(test.kind)
		})
	}
}

func TestNullAndDestroyedHandlesAreRefused(t *testing.T) {
	p := newPlugin(t, sim.Config{})
	s, e := p.out("create_stream"), p.out("create_event")
	deadStream, deadEvent := p.out("create_stream"), p.out("create_event")
	p.must("destroy_stream", deadStream)
	p.must("destroy_event", deadEvent)
	calls := func(badStream, badEvent uintptr) (codes []int) {
		return []int{
			p.call("record_event", badStream, e), p.call("record_event", s, badEvent),
			p.call("stream_wait_event", badStream, e), p.call("stream_wait_event", s, badEvent),
			p.call("async_d2d", badStream, 0, 0, 0),
			p.call("synchronize_stream", badStream), p.call("synchronize_event", badEvent),
			p.call("query_stream", badStream), p.call("query_event", badEvent),
			p.call("destroy_stream", badStream), p.call("destroy_event", badEvent),
		}
	}
	for _, bad := range [][2]uintptr{{0, 0}, {deadStream, deadEvent}} {
		require.Equal(t, slices.Repeat([]int{refused}, 11), calls(bad[0], bad[1]))
		p.broke(slices.Repeat([]string{"dead handle"}, 11)...)
	}
	require.Equal(t, make([]int, 11), calls(s, e))
	require.ErrorIs(t, sim.Launch(0, nil, nil), device.ErrInvalid)
	p.broke("dead handle")
}

func TestPluginQueues(t *testing.T) {
	for seed := range uint64(8) {
		far := newPlugin(t, sim.Config{})
		there := far.out("allocate", 8)
		p := newPlugin(t, sim.Config{Seed: seed})
		a, b := p.out("create_stream"), p.out("create_stream")
		addr, host := p.out("allocate", 8), p.out("host_allocate", 8)
		pause := p.Pause()
		p.store(a, addr, 7)
		p.must("async_d2h", a, host, addr, 1)
		p.must("stream_wait_event", b, p.record(a))
		p.must("async_h2d", b, addr+1, host, 1)
		p.must("async_d2d", b, addr+2, addr+1, 1)
		far.must("async_p2p", p.lead[0], b, there, addr+2, 1)
		p.must("stream_add_callback", b, raw.Counter(), host+4)
		p.must("set", addr+4, 0, 4)
		p.must("d2h", host+4, addr+4, 4)
		require.Equal(t, 8, p.ledger().Pending)
		pause.Remove()
		p.must("synchronize_device")

		p.must("h2d", addr+4, host+4, 4)
		require.EqualValues(t, 1, p.peek(addr+4), "calls of the callback")
		p.must("p2p", far.lead[0], addr+3, there, 1)
		require.EqualValues(t, 7, p.peek(addr+3))
		require.Equal(t, refused, p.call("async_d2h", a, uintptr(unsafe.Pointer(new(byte))), addr, 1))
		p.broke("pageable copy")
	}
}

func TestSynchronousPlugin(t *testing.T) {
	newCard(t, sim.Config{}) // bound earlier, so the null stream is not its
	other, p := newPlugin(t, sim.Config{Synchronous: true}), newPlugin(t, sim.Config{Synchronous: true})
	p.Pause()
	handle := uintptr(0x55)
	p.must("create_stream", uintptr(unsafe.Pointer(&handle)))
	p.must("create_event", uintptr(unsafe.Pointer(&handle)))
	require.EqualValues(t, 0x55, handle, "it is never written")
	addr := p.out("allocate", 8)
	p.must("deallocate", p.out("allocate", 0), 0)

	p.store(0, addr, 5)
	var got byte
	p.must("async_d2h", 0, uintptr(unsafe.Pointer(&got)), addr, 1)
	require.EqualValues(t, 5, got)
	p.must("record_event", 0, 0)
	p.must("query_event", 0)
	p.must("destroy_event", 0)
	p.broke()
	require.Equal(t, refused, p.call("synchronize_stream", handle))
	require.Equal(t, refused, p.call("destroy_event", 0))
	p.broke("dead handle", "dead handle")

	other.must("set_device")
	other.out("create_stream")
	require.ErrorIs(t, launch(0, addr, 6), device.ErrInvalid)
	other.broke("wrong device")
	other.must("deinit_device")
	other.broke("leak")

	later := newCard(t, sim.Config{})
	later.store(0, later.out("cuMemAlloc_v2", 8), 1)
}
