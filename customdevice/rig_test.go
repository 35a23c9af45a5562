//go:build cgo

package customdevice_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/customdevice"
	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/internal/dl"
)

const (
	kib = 1 << 10
	mib = 1 << 20
)

// The offsets of slots, as in testdata/harness.h.
const (
	slotInitialize    = 8
	slotFinalize      = 16
	slotInitDevice    = 24
	slotSetDevice     = 32
	slotGetDevice     = 40
	slotDeinitDevice  = 48
	slotRecordEvent   = 96
	slotDestroyEvent  = 104
	slotQueryEvent    = 112
	slotSyncDevice    = 120
	slotSyncStream    = 128
	slotSyncEvent     = 136
	slotAllocate      = 216
	slotHostAllocate  = 240
	slotUpload        = 272
	slotDeviceList    = 408
	slotStats         = 416
	slotMinChunk      = 424
	firstUnstableSlot = 472
)

// What a slot can be made to do.
const (
	success = iota
	warning
	failed
	misused
	internalError
)

const (
	throwError = 100 + iota
	throwBadAlloc
	throwInt
)

// control mirrors the struct of that name in testdata/harness.h.
type control struct {
	failSlot, failWith                          atomic.Int64
	misuse, lastSet, live                       atomic.Int64
	capacity, used, minChunk, padding, maxAlloc atomic.Int64
	cards, uncounted                            atomic.Int64
	repeat, refusedID                           atomic.Int64
	heldSlot, signal                            atomic.Int64
	calls                                       [firstUnstableSlot / 8]atomic.Int64
}

// recipes has the compiler's arguments for each library. Its name is also its
// device type, unless the recipe says otherwise.
var recipes = map[string]string{
	"layout_a":   "gcc strict.c -DPARAMS_SIZE=88 -DTABLE_SIZE=904",
	"layout_b":   "gcc strict.c -DPARAMS_SIZE=96 -DTABLE_SIZE=920",
	"layout_c":   "gcc strict.c -DPARAMS_SIZE=96 -DTABLE_SIZE=1032",
	"layout_d":   "gcc strict.c -DPARAMS_SIZE=96 -DTABLE_SIZE=1040",
	"future":     "gcc strict.c -DPARAMS_SIZE=112 -DTABLE_SIZE=1208",
	"throwing":   "g++ strict.c",
	"custom_cpu": "gcc quirky.c -DPARAMS_SIZE=88 -DTABLE_SIZE=904 -DCRASHING_STATS",
	"example":    "gcc ../../examples/plugin/plugin.c -I.. -std=c99 -pedantic",
	"no_waits":   "gcc strict.c -DDROP=QUERY_STREAM,QUERY_EVENT,SYNC_DEVICE,SYNC_STREAM,STREAM_WAIT_EVENT",
	"sparse": "gcc strict.c -DSURVIVES -DDROP=CREATE_STREAM,QUERY_STREAM,QUERY_EVENT,SYNC_STREAM,STREAM_WAIT_EVENT," +
		"MEMORY_SET,HOST_DEALLOCATE,P2P,STATS,MIN_CHUNK,MAX_ALLOC,PADDING",
	"no_destroy":   "gcc strict.c -DDROP=DESTROY_STREAM",
	"in_root":      "gcc strict.c",
	"host_figures": "gcc quirky.c",

	"npu":          "gcc vendor.c -DHABITS=NPU",
	"mlu":          "gcc vendor.c -DHABITS=MLU",
	"sdaa":         "gcc vendor.c -DHABITS=GET_SELECTS",
	"metax_gpu":    "gcc vendor.c -DHABITS=METAX",
	"iluvatar_gpu": "gcc vendor.c -DHABITS=METAX|RECORD_WAITS",
	"intel_gpu":    "gcc vendor.c -DHABITS=INTEL_GPU",
	"intel_hpu":    "gcc vendor.c -DHABITS=INTEL_HPU",

	"no_plugin":          "gcc broken.c",
	"refuses":            "gcc broken.c -DREFUSES",
	"undefined":          "gcc broken.c -DUNDEFINED",
	"aborts":             "gcc broken.c -DABORTS",
	"exits":              "gcc broken.c -DEXITS",
	"vanishes":           "gcc broken.c -DVANISHES",
	"init_throws":        "g++ broken.c -DINIT_THROWS",
	"constructor_throws": "g++ broken.c -DCONSTRUCTOR_THROWS",
	"incomplete":         "gcc strict.c -DDROP=SYNC_EVENT,D2D",
	"init_fails":         "gcc strict.c -DFAIL_SLOT=INITIALIZE -DFAIL_WITH=FAILED",
	"too_old":            "gcc strict.c -DMINOR=0",
	"taken":              `gcc quirky.c -DTYPE="layout_b"`,
	"reserved":           `gcc quirky.c -DTYPE="cuda"`,
	"malformed":          `gcc quirky.c -DTYPE="a:%s\n"`,
	"like_simulator":     `gcc quirky.c -DTYPE="fake"`,
}

var buildDir string

func TestMain(m *testing.M) {
	if scenario := os.Getenv(scenarioVariable); scenario != "" {
		if err := runScenario(scenario, os.Args[1]); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		return
	}
	var err error
	if buildDir, err = os.MkdirTemp("", "plugins"); err == nil {
		err = os.Unsetenv("CUSTOM_DEVICE_ROOT")
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	defer func() { _ = os.RemoveAll(buildDir) }()
	m.Run()
}

func compile(t *testing.T, compiler string, args ...string) {
	t.Helper()
	cmd := exec.Command(compiler, append([]string{"-Wall", "-Wextra", "-Werror"}, args...)...)
	cmd.Dir = "testdata"
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s\n%s", cmd, output)
}

// build returns the path of a library, which is compiled once in a run.
func build(t *testing.T, name string) string {
	t.Helper()
	path := filepath.Join(buildDir, "lib"+name+".so")
	if _, err := os.Stat(path); err == nil {
		return path
	}
	words := strings.Fields(recipes[name])
	args := slices.Concat(words[1:], []string{"-shared", "-fPIC", "-pthread", "-o", path})
	if !strings.Contains(recipes[name], "-DTYPE") {
		args = append(args, fmt.Sprintf("-DTYPE=%q", name))
	}
	compile(t, words[0], args...)
	return path
}

// rig is a loaded test plugin. A test that has one fails if the plugin sees
// misuse or a leak. Plugins last as long as the process, so tests take turns.
type rig struct {
	*customdevice.Plugin
	*control
	t      *testing.T
	symbol dl.Resolver
}

func load(t *testing.T, name string) rig {
	t.Helper()
	p, err := customdevice.Load(build(t, name))
	require.NoError(t, err)
	resolve, err := dl.Open(p.Path())
	require.NoError(t, err)
	r := rig{p, (*control)(resolve("control")), t, resolve}
	if r.control != nil {
		misuse, live := r.misuse.Load(), r.live.Load()
		t.Cleanup(func() {
			assert.Equal(t, misuse, r.misuse.Load(), "misuse seen by the plugin")
			assert.Equal(t, live, r.live.Load(), "objects left in the plugin")
		})
	}
	return r
}

// freshName is one that no recipe has yet.
func freshName() string { return fmt.Sprint("fresh", len(recipes)) }

// loadFresh loads a strict plugin none of whose cards is initialised yet.
func loadFresh(t *testing.T) rig {
	t.Helper()
	name := freshName()
	recipes[name] = "gcc strict.c"
	return load(t, name)
}

func (r rig) open(index int) device.Device {
	r.t.Helper()
	dev, err := customdevice.Open(r.Type(), index)
	require.NoError(r.t, err)
	r.t.Cleanup(func() { assert.NoError(r.t, dev.Close()) })
	return dev
}

// set changes a control until the test ends.
func (r rig) set(field *atomic.Int64, value int64) {
	old := field.Swap(value)
	r.t.Cleanup(func() { field.Store(old) })
}

// failing runs f while a slot does something else than its work.
func (r rig) failing(slot, with int64, f func() error) error {
	r.failWith.Store(with)
	r.failSlot.Store(slot)
	defer r.failSlot.Store(0)
	return f()
}

// callsTo counts the calls to a slot while f runs.
func (r rig) callsTo(slot int, f func()) int64 {
	before := r.calls[slot/8].Load()
	f()
	return r.calls[slot/8].Load() - before
}

func (r rig) alloc(dev device.Device, size int64) device.Addr {
	r.t.Helper()
	addr, err := dev.Alloc(size)
	require.NoError(r.t, err)
	r.t.Cleanup(func() { assert.NoError(r.t, dev.Free(addr, size)) })
	return addr
}

func (r rig) stream(dev device.Device) device.Stream {
	r.t.Helper()
	s, err := dev.NewStream(0)
	require.NoError(r.t, err)
	r.t.Cleanup(func() { assert.NoError(r.t, dev.DestroyStream(s)) })
	return s
}

func (r rig) event(dev device.Device) device.Event {
	r.t.Helper()
	e, err := dev.NewEvent()
	require.NoError(r.t, err)
	r.t.Cleanup(func() { assert.NoError(r.t, dev.DestroyEvent(e)) })
	return e
}
