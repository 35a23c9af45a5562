//go:build cgo && fake

package cuda

import (
	"context"
	"errors"
	"math"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/fake"
	"github.com/sluice/sluice/internal/sim"
)

const testPTX = `// .entry commented(.param .u8 a)
.version 7.0
.target sm_52
.address_size 64
.file 1 "a//b.cu"
.func helper(.param .b32 x) { ret; }
.visible .entry idle() { ret; }
.visible .entry mark(.param .u64 .ptr .global .align 8 at) .maxntid 64, 1, 1 { { ret; } }
.entry record(.param .align 4 .b8 pair[12]) { ret; }
.visible .entry mixed(
	.param .s8 a, .param .f64 b, /* .param .u64 gone, */ .param .u16 c,
	.param .f32 d, .param .u64 e, .param .s32 f
) { ret; }
`

var single = LaunchConfig{Grid: Dim{X: 1}, Block: Dim{X: 1}}

// kernelRig is a card with testPTX loaded.
type kernelRig struct {
	t      *testing.T
	card   *fake.Sim
	dev    device.Device
	stream device.Stream
	module *Module
}

// openWithout opens a card through a driver that lacks the symbols.
func openWithout(t *testing.T, card *fake.Sim, hidden ...string) device.Device {
	d, err := newDriver(func(symbol string) unsafe.Pointer {
		if slices.Contains(hidden, symbol) {
			return nil
		}
		return sim.LookupCUDA(symbol)
	})
	require.NoError(t, err)
	dev, err := d.open(ordinal(t, card))
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, dev.Close()) })
	return dev
}

func newKernelRig(t *testing.T, hidden ...string) kernelRig {
	card := fake.New(t, fake.Config{})
	dev := openWithout(t, card, hidden...)
	module, err := LoadModule(struct{ device.Device }{dev}, []byte(testPTX))
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, module.Close()) })
	card.RegisterKernel("idle", func(fake.KernelCall) (func([][]byte), []fake.Range) { return nil, nil })
	card.RegisterKernel("mark", func(call fake.KernelCall) (func([][]byte), []fake.Range) {
		return func(mem [][]byte) { mem[0][0] = 7 }, []fake.Range{fake.Write(call.Args[0].Addr(), 1)}
	})
	return kernelRig{t, card, dev, newStream(t, dev), module}
}

func (r kernelRig) kernel(name string) *Kernel {
	k, err := r.module.Kernel(name)
	require.NoError(r.t, err)
	return k
}

func callsTo(card *fake.Sim, name string) (n int) {
	for _, record := range card.Log() {
		if record.Name == name {
			n++
		}
	}
	return n
}

func allocate(t *testing.T, dev device.Device, size int64) device.Addr {
	addr, err := dev.Alloc(size)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, dev.Free(addr, size)) })
	return addr
}

func TestKernelReceivesItsShapeAndArguments(t *testing.T) {
	r := newKernelRig(t)
	var got fake.KernelCall
	r.card.RegisterKernel("mixed", func(call fake.KernelCall) (func([][]byte), []fake.Range) {
		got = call
		return nil, nil
	})
	config := LaunchConfig{Grid: Dim{X: math.MaxInt32, Z: 3}, Block: Dim{X: 4, Y: 5}, SharedBytes: 100 << 10}
	require.NoError(t, r.kernel("mixed").Launch(r.stream, config,
		Value(int8(-2)), Value(math.Pi), Value(uint16(65535)), Value(float32(-1.5)), Value(device.Addr(1<<60+1)), Value(int32(-7))))
	assert.Equal(t, [3]int{math.MaxInt32, 1, 3}, got.Grid)
	assert.Equal(t, [3]int{4, 5, 1}, got.Block)
	assert.Equal(t, 100<<10, got.SharedBytes)
	a := got.Args
	assert.Equal(t, []any{int64(-2), math.Pi, uint64(65535), -1.5, device.Addr(1<<60 + 1), int64(-7)},
		[]any{a[0].Int(), a[1].Float(), a[2].Uint(), a[3].Float(), a[4].Addr(), a[5].Int()})
}

func TestKernelsAreJudgedForRaces(t *testing.T) {
	r := newKernelRig(t)
	addr, other := allocate(t, r.dev, 1), newStream(t, r.dev)
	for _, s := range []device.Stream{r.stream, other} {
		require.NoError(t, r.kernel("mark").Launch(s, single, Value(addr)))
	}
	require.NoError(t, r.module.Close())
	violations := r.card.Violations()
	require.Len(t, violations, 1)
	assert.Equal(t, fake.Race, violations[0].Kind)
}

func TestBadLaunchNamesItsCause(t *testing.T) {
	for _, hidden := range []string{"", "cuFuncGetParamInfo"} {
		r := newKernelRig(t, hidden)
		idle, mark := r.kernel("idle"), r.kernel("mark")
		shaped := func(grid, block Dim, shared int) error {
			return idle.Launch(r.stream, LaunchConfig{grid, block, shared})
		}
		one := Dim{X: 1}
		for says, err := range map[string]error{
			"grid {0 1 1}":                      idle.Launch(r.stream, LaunchConfig{}),
			"grid {4294967297 1 1}":             shaped(Dim{X: 1<<32 + 1}, one, 0),
			"grid {1 -1 1}":                     shaped(Dim{X: 1, Y: -1}, one, 0),
			"block {1 1 65}":                    shaped(one, Dim{X: 1, Z: 65}, 0),
			"more than 1024 threads":            shaped(one, Dim{X: 64, Y: 32}, 0),
			"-1 bytes of shared":                shaped(one, one, -1),
			"SharedBytes:1048576":               shaped(one, one, 1<<20),
			"takes 0 arguments, and got 1":      idle.Launch(r.stream, single, Value(1.0)),
			"takes 1 arguments, and got 0":      mark.Launch(r.stream, single),
			"takes 6 arguments":                 r.kernel("mixed").Launch(r.stream, single),
			"4 bytes, and its parameter has 8":  mark.Launch(r.stream, single, Value(int32(1))),
			"argument 0 has 0 bytes":            mark.Launch(r.stream, single, Arg{}),
			"8 bytes, and its parameter has 12": r.kernel("record").Launch(r.stream, single, Value(1.0)),
			"a different stream on each thread": idle.Launch(2, single),
		} {
			assert.ErrorIs(t, err, device.ErrInvalid, says)
			assert.ErrorContains(t, err, says)
		}
		assert.Zero(t, r.card.Ledger().Calls[fake.Launch])
	}
}

func TestMissingKernel(t *testing.T) {
	r := newKernelRig(t)
	for _, name := range []string{"", "absent", "helper", "commented", "idle\x00"} {
		_, err := r.module.Kernel(name)
		assert.ErrorIs(t, err, device.ErrInvalid, name)
		assert.ErrorContains(t, err, `kernel "`+strings.TrimSuffix(name, "\x00"))
	}
}

func TestKernelWithNoGoFunctionFails(t *testing.T) {
	card, dev := openSimulated(t)
	module, err := LoadModule(dev, []byte(testPTX+"\x00"))
	require.NoError(t, err)
	idle, err := module.Kernel("idle")
	require.NoError(t, err)
	assert.ErrorContains(t, idle.Launch(0, single), "launching idle")
	violations := card.Violations()
	require.Len(t, violations, 1)
	assert.Contains(t, violations[0].Text, "idle, which has no Go function")
	assert.NoError(t, module.Close())
}

func TestBadImageGivesTheCompilersLog(t *testing.T) {
	card, dev := openSimulated(t)
	for _, tc := range []struct {
		right, wrong, log string
		kind              error
	}{
		{".version 7.0", "hello", "line 2; fatal   : Missing .version", device.ErrInvalid},
		{".version 7.0", ".version 99.0", "Unsupported .version", device.ErrUnsupported},
		{"sm_52", "sm_120", "line 3", device.ErrInvalid},
		{".u16 c", ".u16", "line 11; fatal   : Parsing error near ','", device.ErrInvalid},
		{"{ { ret; } }", "{ { ret; }", "Parsing error", device.ErrInvalid},
		{"record", "idle", "Duplicate", device.ErrInvalid},
	} {
		_, err := LoadModule(dev, []byte(strings.Replace(testPTX, tc.right, tc.wrong, 1)))
		var refused *CompileError
		require.ErrorAs(t, err, &refused, tc.wrong)
		assert.Contains(t, refused.Log, tc.log)
		assert.ErrorContains(t, err, tc.log)
		assert.ErrorContains(t, err, "cuModuleLoadDataEx")
		assert.ErrorIs(t, err, tc.kind)
	}
	for image, says := range map[string]string{"": "empty", "\x00": "empty", "\x7fELF\x00\x01": "not PTX text"} {
		_, err := LoadModule(dev, []byte(image))
		assert.ErrorIs(t, err, device.ErrInvalid)
		assert.ErrorContains(t, err, says)
	}
	require.NoError(t, dev.Close())
	assert.EqualValues(t, 1, card.Ledger().Calls[fake.Close], "no failed load holds the context")
}

type otherBackend struct{ device.Device }

func (otherBackend) Info() device.Info { return device.Info{Backend: "xpu"} }

func TestLoadModuleNeedsAnOpenCardThatRunsKernels(t *testing.T) {
	_, closed := openSimulated(t)
	require.NoError(t, closed.Close())
	for dev, want := range map[device.Device]error{
		nil:            device.ErrInvalid,
		otherBackend{}: device.ErrUnsupported,
		closed:         device.ErrUnavailable,
		openWithout(t, fake.New(t, fake.Config{}), "cuLaunchKernel"): device.ErrUnsupported,
	} {
		_, err := LoadModule(dev, []byte(testPTX))
		assert.ErrorIs(t, err, want)
	}
}

func TestModuleCloseWaitsForItsOwnKernelsOnly(t *testing.T) {
	r := newKernelRig(t)
	addr, stuck, mark := allocate(t, r.dev, 2), newStream(t, r.dev), r.kernel("mark")
	resume := r.card.PauseStream(stuck)
	require.NoError(t, r.dev.Capabilities().Fill(stuck, addr+1, 0, 1))
	gone, err := r.dev.NewStream(0)
	require.NoError(t, err)
	require.NoError(t, errors.Join(mark.Launch(gone, single, Value(addr)), r.dev.DestroyStream(gone)))
	end := r.card.Capture(r.stream)

	require.NoError(t, r.module.Close())
	assert.True(t, end())
	assert.Equal(t, 1, callsTo(r.card, "cuModuleUnload"))
	assert.Zero(t, r.card.Ledger().Events)
	got := make([]byte, 1)
	require.NoError(t, r.dev.Download(got, addr))
	assert.Equal(t, []byte{7}, got)

	assert.ErrorIs(t, mark.Launch(r.stream, single, Value(addr)), device.ErrUnavailable)
	_, err = r.module.Kernel("mark")
	assert.ErrorContains(t, err, "the module was closed")
	resume()
	assert.NoError(t, r.dev.WaitStream(stuck))
}

func TestModuleStaysLoadedForALaunchThatCannotBeFollowed(t *testing.T) {
	for name, launch := range map[string]func(kernelRig) error{
		"in a graph": func(r kernelRig) error {
			end := r.card.Capture(r.stream)
			defer func() { assert.True(t, end()) }()
			return r.kernel("idle").Launch(r.stream, single)
		},
		"with no event": func(r kernelRig) error {
			r.card.Inject(fake.Fault{Call: fake.EventCreate, Code: 2})
			return r.kernel("idle").Launch(r.stream, single)
		},
		"with no record": func(r kernelRig) error {
			r.card.Inject(fake.Fault{Call: fake.EventRecord})
			return r.kernel("idle").Launch(r.stream, single)
		},
	} {
		r := newKernelRig(t)
		require.NoError(t, errors.Join(launch(r), r.module.Close()), name)
		assert.Zero(t, callsTo(r.card, "cuModuleUnload"), name)
	}
}

func TestLaunchesReuseEventsPastAStuckStream(t *testing.T) {
	r := newKernelRig(t)
	idle, stuck := r.kernel("idle"), newStream(t, r.dev)
	r.card.PauseStream(stuck)
	require.NoError(t, idle.Launch(stuck, single))
	for range 10 * reuseAbove {
		require.NoError(t, errors.Join(idle.Launch(r.stream, single), r.dev.WaitStream(r.stream)))
	}
	assert.Less(t, r.card.Ledger().PeakEvents, 2*reuseAbove)
}

func TestLaunchRacesWithModuleClose(t *testing.T) {
	for range 20 {
		r := newKernelRig(t)
		idle := r.kernel("idle")
		var wg sync.WaitGroup
		for range 4 {
			s := newStream(t, r.dev)
			wg.Go(func() {
				var err error
				for i := 0; err == nil; i++ {
					if err = idle.Launch(s, single); i == 30 {
						assert.NoError(t, r.module.Close())
					}
				}
				assert.ErrorIs(t, err, device.ErrUnavailable)
			})
		}
		wg.Wait()
		assert.Equal(t, 1, callsTo(r.card, "cuModuleUnload"))
	}
}

func TestModuleOutlivesItsDevice(t *testing.T) {
	card, dev := openSimulated(t)
	module, err := LoadModule(dev, []byte(testPTX))
	require.NoError(t, errors.Join(err, dev.Close()))
	assert.Zero(t, card.Ledger().Calls[fake.Close])
	require.NoError(t, module.Close())
	assert.EqualValues(t, 1, card.Ledger().Calls[fake.Close])
}

func TestModuleCloseGivesUpOnAStuckKernelAndFinishesLater(t *testing.T) {
	r := newKernelRig(t)
	r.module.closeTimeout = time.Millisecond
	resume := r.card.PauseStream(r.stream)
	require.NoError(t, r.kernel("idle").Launch(r.stream, single))

	require.ErrorIs(t, r.module.Close(), context.DeadlineExceeded)
	assert.Zero(t, callsTo(r.card, "cuModuleUnload"))
	resume()
	require.Eventually(t, func() bool { return callsTo(r.card, "cuModuleUnload") == 1 }, time.Minute, time.Millisecond)
}
