//go:build cgo

package customdevice_test

import (
	"errors"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/customdevice"
	"github.com/sluice/sluice/device"
)

func TestVendorsPluginsWork(t *testing.T) {
	for _, name := range []string{"npu", "mlu", "sdaa", "metax_gpu", "iluvatar_gpu", "intel_gpu", "intel_hpu", "custom_cpu"} {
		t.Run(name, func(t *testing.T) {
			for scenario := range scenarios {
				output, err := inChild(t, scenario, name)
				assert.NoError(t, err, "%s:\n%s", scenario, output)
			}
		})
	}
}

// Each plugin here has one habit, and a device type that the table does not know.
// The habits that only sluice smoke meets are tested with it, in cmd/sluice/internal/smoke.
func TestEachHabitDoesHarmWithoutItsRemedy(t *testing.T) {
	const crash, missedLookup = "SIGSEGV|SIGBUS|fault|AddressSanitizer", "a lookup missed"
	for name, c := range map[string]struct{ recipe, scenario, harm string }{
		"get_selects":     {"vendor.c -DHABITS=GET_SELECTS", "second card", "a card that nobody opened"},
		"staged_uploads":  {"vendor.c -DHABITS=STAGED_UPLOADS", "crowd", "spinning for ever"},
		"stale_events":    {`vendor.c -DHABITS=STALE_EVENTS -DFLAG="FLAGS_unknown"`, "crowd", "wrong bytes|" + crash},
		"unlocked_tables": {"vendor.c -DHABITS=UNLOCKED_TABLES", "crowd", missedLookup},
		"unlocked_sets":   {"vendor.c -DHABITS=UNLOCKED_SETS", "crowd", missedLookup},
		"unlocked_list":   {"vendor.c -DHABITS=UNLOCKED_LIST", "crowd", missedLookup + "|lost an update"},
		"idle_events":     {"vendor.c -DHABITS=IDLE_EVENTS|NO_QUERY", "crowd", "wrong bytes|" + crash},
		"eighth_free":     {"vendor.c -DHABITS=EIGHTH_FREE", "large", "that the plugin reports free"},
		"shared_staging":  {"vendor.c -DHABITS=SHARED_STAGING", "crowd", "wrong bytes"},
	} {
		t.Run(name, func(t *testing.T) {
			recipes[name] = "gcc " + c.recipe
			output, err := inChild(t, c.scenario, name)
			assert.Error(t, err)
			assert.Regexp(t, c.harm, output)
		})
	}
}

func TestHabitsAreThoseOfTheDeviceType(t *testing.T) {
	assert.Empty(t, load(t, "layout_b").Habits())
	r := load(t, "mlu")
	require.Len(t, r.Habits(), 2)
	assert.Contains(t, r.Habits()[0].Remedy, "FLAGS_mlu_reuse_event")
}

func TestTheEventFlagOverridesTheUsers(t *testing.T) {
	output, err := inChild(t, "crowd", "mlu", "FLAGS_mlu_reuse_event=1")
	assert.NoError(t, err, output)

	// The program may also change it after its start.
	t.Setenv("FLAGS_mlu_reuse_event", "1")
	name := freshName()
	recipes[name] = "gcc vendor.c -DHABITS=STALE_EVENTS"
	r := load(t, name)
	assert.Zero(t, *(*int32)(r.symbol("reuse_events")))
}

func TestAPluginThatWasLoadedBeforeItsFlagIsRefused(t *testing.T) {
	env := []string{"LD_PRELOAD=" + build(t, "mlu"), "ASAN_OPTIONS=verify_asan_link_order=0:intercept_tls_get_addr=0"}
	output, err := inChild(t, "large", "mlu", env...)
	assert.Error(t, err)
	assert.Contains(t, output, "started with FLAGS_mlu_reuse_event=0")

	output, err = inChild(t, "large", "mlu", append(env, "FLAGS_mlu_reuse_event=0")...)
	assert.NoError(t, err, output)
}

func TestAPluginWithIdleEventsNeedsAStreamWait(t *testing.T) {
	recipes["no_stream_wait"] = `gcc vendor.c -DHABITS=INTEL_GPU -DDROP=SYNC_STREAM -DTYPE="intel_gpu"`
	_, err := customdevice.Load(build(t, "no_stream_wait"))
	assert.ErrorContains(t, err, "lacks required slots: synchronize_stream")
}

func TestOnlyTheFirstCardOpenedIsOffered(t *testing.T) {
	output, err := inChild(t, "second card", "intel_hpu")
	require.NoError(t, err, output)
	assert.Equal(t, "listed intel_hpu:1\n"+
		"intel_hpu:0: device unavailable: the plugin serves one card in a process, and this one holds intel_hpu:1\n", output)
}

func TestCapacityWithoutTheStatisticsSlot(t *testing.T) {
	dev := load(t, "custom_cpu").open(0)
	assert.Equal(t, load(t, "host_figures").open(0).Info().Memory, dev.Info().Memory)
	assert.Nil(t, dev.Capabilities().MemoryInfo)
}

func TestBrokenSlotsAreNoCapabilities(t *testing.T) {
	r := load(t, "intel_gpu")
	dev := r.open(0)
	caps := dev.Capabilities()
	assert.True(t, caps.Pinned == nil && caps.Peer == nil && caps.SyncPeerCopy == nil && caps.StreamWaitEvent == nil && caps.MemoryInfo == nil, "%+v", caps)
	assert.EqualValues(t, 60*mib, dev.Info().Memory)
	for _, slot := range r.Missing() {
		assert.NotEqual(t, "host_memory_allocate", slot.Name, "the plugin fills it")
	}
}

func TestANewThreadGetsItsEarlierCardBack(t *testing.T) {
	r := load(t, "npu")
	zero, one := r.open(0), r.open(1)
	var wg sync.WaitGroup
	for range 2 * runtime.NumCPU() {
		wg.Go(func() {
			runtime.LockOSThread() // for good, so that the thread ends and others are made
			b, err := one.Bind()
			_, listErr := r.List()
			assert.NoError(t, errors.Join(err, listErr))
			addr, err := zero.Alloc(kib)
			assert.NoError(t, errors.Join(err, zero.Free(addr, kib)))
			assert.EqualValues(t, 1, r.lastSet.Load())
			assert.NoError(t, one.Unbind(b))
		})
		wg.Wait()
	}
}

// whileHeld runs others while call is stuck in a slot. They fail the test if they wait for it.
func (r rig) whileHeld(slot int, call, others func() error) {
	const patience = 30 * time.Second
	var wg sync.WaitGroup
	defer wg.Wait()
	before := r.calls[slot/8].Load()
	r.heldSlot.Store(int64(slot))
	defer r.heldSlot.Store(0)
	wg.Go(func() { assert.NoError(r.t, call()) })
	require.Eventually(r.t, func() bool { return r.calls[slot/8].Load() > before }, patience, time.Millisecond)

	passed := make(chan struct{})
	wg.Go(func() {
		defer close(passed)
		assert.NoError(r.t, others())
	})
	select {
	case <-passed:
	case <-time.After(patience):
		r.t.Error("the calls waited for the one that is stuck")
	}
}

func TestTurnsDoNotWaitBehindABlockedCall(t *testing.T) {
	r := load(t, "npu")
	dev := r.open(0)
	caps, addr, s, e := dev.Capabilities(), r.alloc(dev, kib), r.stream(dev), r.event(dev)
	host, err := caps.Pinned.Alloc(kib)
	require.NoError(t, err)
	upload := func() error { return caps.Async.Upload(s, addr, host) }
	record := func() error { return dev.RecordEvent(e, s) }

	r.whileHeld(slotRecordEvent, record, upload)
	r.whileHeld(slotSyncEvent, func() error { return dev.WaitEvent(e) }, func() error {
		other, err := dev.NewStream(0)
		return errors.Join(err, upload(), caps.StreamWaitEvent(other, e), dev.WaitStream(other), dev.DestroyStream(other))
	})
	assert.NoError(t, errors.Join(dev.WaitStream(s), caps.Pinned.Free(host)))
}

func TestEventsThatStandForTheirStream(t *testing.T) {
	r := load(t, "intel_gpu")
	dev := r.open(0)
	e := r.event(dev)
	waits := func(call func() error) int64 {
		return r.callsTo(slotSyncStream, func() { require.NoError(t, call()) })
	}
	wait := func() error { return dev.WaitEvent(e) }
	s, err := dev.NewStream(0)
	require.NoError(t, err)
	record := func() error { return dev.RecordEvent(e, s) }

	assert.Zero(t, waits(record), "recording does not block")
	assert.EqualValues(t, 1, waits(wait))
	assert.Zero(t, waits(wait), "it has completed")
	require.NoError(t, errors.Join(record(), dev.DestroyStream(s)))
	assert.Zero(t, waits(wait), "its stream is gone")
	assert.ErrorIs(t, dev.WaitEvent(e+1000), device.ErrInvalid)

	// The owner of a stream that was made elsewhere may destroy it unseen.
	s = *(*device.Stream)(r.symbol("foreign_stream"))
	assert.EqualValues(t, 1, waits(record))
}
