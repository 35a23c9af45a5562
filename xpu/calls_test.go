//go:build cgo

package xpu

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/internal/backend/backendtest"
)

// operations maps the calls that each operation must make on XRE 5 to the operation.
func operations(dev device.Device) map[string]func() error {
	caps, host := dev.Capabilities(), make([]byte, 3)
	const s, e, large = 7, 5, 5 << 30
	return map[string]func() error{
		"malloc(5368709120,0)":        func() error { return backendtest.ErrOf(dev.Alloc(large)) },
		"malloc(9,1)":                 func() error { return backendtest.ErrOf(caps.L3.Alloc(9)) },
		"free(100)":                   func() error { return dev.Free(100, 9) },
		"free(101)":                   func() error { return caps.L3.Free(101, 9) },
		"host_alloc(8,0)":             func() error { return backendtest.ErrOf(caps.Pinned.Alloc(8)) },
		"host_free(-1)":               func() error { return caps.Pinned.Free(host) },
		"memcpy(100,-1,3,1) wait(0)":  func() error { return dev.Upload(100, host) },
		"memcpy(-1,100,3,0) wait(0)":  func() error { return dev.Download(host, 100) },
		"memcpy(200,100,9,2) wait(0)": func() error { return dev.Copy(200, 100, 9) },
		"memcpy_async(100,-1,3,1,7)":  func() error { return caps.Async.Upload(s, 100, host) },
		"memcpy_async(-1,100,3,0,7)":  func() error { return caps.Async.Download(s, host, 100) },
		"memcpy_async(200,100,9,2,7)": func() error { return caps.Async.Copy(s, 200, 100, 9) },
		"stream_create()":             func() error { return backendtest.ErrOf(dev.NewStream(3)) },
		"stream_destroy(7)":           func() error { return dev.DestroyStream(s) },
		"wait(7)":                     func() error { return dev.WaitStream(s) },
		"wait(0)":                     func() error { return dev.WaitStream(0) },
		"stream_wait_event(7,5)":      func() error { return caps.StreamWaitEvent(s, e) },
		"event_create()":              func() error { return backendtest.ErrOf(dev.NewEvent()) },
		"event_destroy(5)":            func() error { return dev.DestroyEvent(e) },
		"event_record(5,7)":           func() error { return dev.RecordEvent(e, s) },
		"event_wait(5)":               func() error { return dev.WaitEvent(e) },
		"event_query(5)":              func() error { return backendtest.ErrOf(caps.QueryEvent(e)) },
	}
}

func TestEachCallBindsActsAndRestores(t *testing.T) {
	r := newRecorder(t)
	for calls, op := range operations(r.open(1)) {
		for _, earlier := range []int32{0, 64, 65} {
			r.Current = earlier
			assert.NoError(t, op())
			assert.Equal(t, fmt.Sprintf("current_device() set_device(1) %s set_device(%d)", calls, earlier), r.calls())
		}
		r.Current = 1
		assert.NoError(t, op())
		assert.Equal(t, "current_device() "+calls, r.calls())
	}
}

func TestEveryStatusIsChecked(t *testing.T) {
	r := newRecorder(t)
	for calls, op := range operations(r.open(1)) {
		for call := range strings.FieldsSeq("current_device() set_device(1) " + calls) {
			name, _, _ := strings.Cut("xpu_"+call, "(")
			r.Fail(name, 0, -716)
			var failed *device.Error
			require.ErrorAs(t, op(), &failed, calls)
			want := device.Error{Backend: "xpu", Index: 1, Call: name, Code: -716, Text: failed.Text}
			if name == "xpu_wait" && strings.HasPrefix(calls, "memcpy") {
				want.Kind = device.ErrDeviceLost // the copy may still be running
			}
			assert.Equal(t, want, *failed)
			assert.Zero(t, r.Current, "%s left the thread bound", calls)
			assert.True(t, strings.HasSuffix(strings.TrimSuffix(r.calls(), " set_device(0)"), call), "%s went on after %s failed", calls, call)
		}
	}
}

func TestFailedRestoreIsNeverRetriedAndLeaksNothing(t *testing.T) {
	undo := map[string]string{
		"malloc(5368709120,0)": "free(100)", "malloc(9,1)": "free(101)", "host_alloc(8,0)": "host_free(-1)",
		"stream_create()": "stream_destroy(7)", "event_create()": "event_destroy(5)",
	}
	r := newRecorder(t)
	r.open(0)
	for calls, op := range operations(r.open(1)) {
		r.Current = 0
		r.Fail("xpu_set_device", 1, -716)
		assert.ErrorIs(t, op(), device.ErrDeviceLost, calls)
		_, after, _ := strings.Cut(r.calls(), "set_device(0)")
		assert.Equal(t, undo[calls], strings.TrimPrefix(after, " current_device() "))
	}
}

func TestAThreadsDefaultCardNeedNotBeUsable(t *testing.T) {
	r := newRecorder(t)
	r.Fail("xpu_set_device", 1, -701)
	dev := r.open(3)
	for calls, op := range operations(dev) {
		r.Current = 0
		r.Fail("xpu_set_device", 1, -701)
		assert.NoError(t, op(), calls)
	}
	r.Current = 0
	r.Fail("xpu_set_device", 1, -701)
	b, err := dev.Bind()
	require.NoError(t, err)
	assert.NoError(t, dev.Unbind(b))
}

func TestACopyEndsOrLosesTheDevice(t *testing.T) {
	r := newRecorder(t)
	dev := r.open(0)
	download := func() error { return dev.Download(make([]byte, 3), 100) }
	r.Fail("xpu_wait", 0, -715, 814)
	assert.NoError(t, download())
	assert.Equal(t, "current_device() memcpy(-1,100,3,0) wait(0) wait(0) wait(0)", r.calls())

	r.Lasting = 1
	for _, status := range []int32{-715, -814, -716, -707} {
		r.Fail("xpu_wait", 0, status, status)
		assert.ErrorIs(t, download(), device.ErrDeviceLost, status)
	}
	for status, kind := range map[int32]error{-715: device.ErrDeviceLost, -814: device.ErrDeviceLost, -707: device.ErrInvalid} {
		r.Fail("xpu_memcpy", 0, status)
		assert.ErrorIs(t, download(), kind, status)
	}
}

func TestXRE4CopiesWithoutWaiting(t *testing.T) {
	r := newRecorder(t, newInXRE5...)
	assert.NoError(t, r.open(0).Copy(200, 100, 9))
	assert.Equal(t, "current_device() memcpy(200,100,9,2)", r.calls())
}

func TestPeerCopyRunsOnItsSource(t *testing.T) {
	r := newRecorder(t, newInXRE5...)
	peerCopy, other := r.open(1).Capabilities().SyncPeerCopy, r.open(3)
	here, there := device.PeerAddr{Index: 1, Addr: 200}, device.PeerAddr{Index: 3, Addr: 100}
	assert.NoError(t, peerCopy(here, there, 9))
	assert.Equal(t, "current_device() set_device(3) memcpy_peer(1,200,3,100,9) set_device(0)", r.calls())

	r.Fail("xpu_memcpy_peer", 0, -808)
	assert.ErrorIs(t, peerCopy(there, here, 9), device.ErrDeviceLost)
	r.calls()
	assert.ErrorIs(t, peerCopy(here, here, 9), device.ErrInvalid)
	require.NoError(t, other.Close())
	assert.ErrorIs(t, peerCopy(here, there, 9), device.ErrUnavailable)
	assert.ErrorIs(t, peerCopy(there, here, 9), device.ErrUnavailable)
	assert.Empty(t, r.calls())
}

func TestAllocSpansRegionsOnlyWhenItMust(t *testing.T) {
	r := newRecorder(t)
	dev := r.open(0)
	const once, twice = "current_device() malloc(1048576,0)", " current_device() malloc(1048576,17)"
	r.Fail("xpu_malloc", 0, -705)
	addr, err := dev.Alloc(1 << 20)
	assert.NoError(t, err)
	assert.EqualValues(t, 117, addr)
	assert.Equal(t, once+twice, r.calls())

	for second, want := range map[int32]error{
		-705: device.ErrOutOfMemory, -707: device.ErrOutOfMemory, -712: device.ErrOutOfMemory,
		-1: device.ErrOutOfMemory, -801: device.ErrOutOfMemory, -718: device.ErrDeviceLost,
	} {
		r.Fail("xpu_malloc", 0, -705, second)
		assert.ErrorIs(t, backendtest.ErrOf(dev.Alloc(1<<20)), want, second)
		assert.Equal(t, once+twice, r.calls())
	}
	r.Fail("xpu_malloc", 0, -705)
	assert.ErrorIs(t, backendtest.ErrOf(dev.Alloc(pageSize)), device.ErrOutOfMemory)
	r.Fail("xpu_malloc", 0, -705)
	assert.ErrorIs(t, backendtest.ErrOf(r.open(1).Capabilities().L3.Alloc(1<<20)), device.ErrOutOfMemory, "L3 never becomes main memory")
}

func TestNullIsNotASuccess(t *testing.T) {
	r := newRecorder(t)
	dev := r.open(0)
	r.Null = 1
	for _, err := range []error{
		backendtest.ErrOf(dev.Alloc(1)), backendtest.ErrOf(dev.Capabilities().Pinned.Alloc(1)),
		backendtest.ErrOf(dev.NewStream(0)), backendtest.ErrOf(dev.NewEvent()),
	} {
		assert.ErrorContains(t, err, "returned null")
	}
}

func TestOnly600MeansNotReady(t *testing.T) {
	r := newRecorder(t)
	query := r.open(0).Capabilities().QueryEvent
	for status, fails := range map[int32]bool{0: false, -600: false, 600: false, -1: true, -714: true, -715: true, -716: true} {
		r.Fail("xpu_event_query", 0, status)
		done, err := query(5)
		assert.Equal(t, status == 0, done, status)
		assert.Equal(t, fails, err != nil, status)
	}
	r.Fail("xpu_event_wait", 0, -600)
	assert.Error(t, r.open(0).WaitEvent(5), "a wait has no such answer")
}

func TestBadArgumentsNeverReachTheRuntime(t *testing.T) {
	r := newRecorder(t)
	dev := r.open(1)
	caps := dev.Capabilities()
	for i, err := range []error{
		dev.Free(0, 1), caps.L3.Free(0, 1), dev.Copy(100, 108, 9), caps.Async.Copy(7, 108, 100, 9),
		dev.DestroyStream(0), dev.DestroyEvent(0), dev.RecordEvent(0, 7), dev.WaitEvent(0),
		backendtest.ErrOf(caps.QueryEvent(0)), caps.StreamWaitEvent(7, 0), dev.Unbind(0), dev.Unbind(2 << 32),
	} {
		assert.ErrorIs(t, err, device.ErrInvalid, i)
	}
	assert.Empty(t, r.calls())
}

func TestUnbindRestoresTheVeryNumber(t *testing.T) {
	r := newRecorder(t)
	a, b := r.open(1), r.open(70)
	r.Current = 64
	outer, err := a.Bind()
	require.NoError(t, err)
	inner, err := b.Bind()
	require.NoError(t, err)
	assert.ErrorIs(t, a.Unbind(inner), device.ErrInvalid)
	assert.NoError(t, b.Unbind(inner))
	assert.NoError(t, a.Close())
	assert.NoError(t, a.Unbind(outer))
	assert.Equal(t, "current_device() set_device(1) current_device() set_device(70) set_device(1) set_device(64)", r.calls())

	r.Fail("xpu_set_device", 0, -701)
	assert.ErrorIs(t, backendtest.ErrOf(b.Bind()), device.ErrUnavailable)
	assert.ErrorIs(t, b.Unbind(inner), device.ErrInvalid)
}

func TestOperationsAllocateNothing(t *testing.T) {
	dev := newRecorder(t).open(1)
	query := dev.Capabilities().QueryEvent
	assert.Zero(t, testing.AllocsPerRun(10, func() {
		if dev.RecordEvent(5, 7) != nil || backendtest.ErrOf(query(5)) != nil || dev.WaitStream(7) != nil {
			t.Error("a call failed")
		}
	}))
}

func TestLongHostCopiesGoInPiecesAndStopAtAFailure(t *testing.T) {
	r := newRecorder(t)
	dev, host := r.open(0), make([]byte, 2<<28+5)
	const first = "current_device() memcpy(100,-1,268435456,1) wait(0) current_device() memcpy(-1,-1,268435456,1)"
	assert.NoError(t, dev.Upload(100, host))
	assert.Equal(t, first+" wait(0) current_device() memcpy(-1,-1,5,1) wait(0)", r.calls())

	r.Fail("xpu_memcpy", 1, -707)
	assert.ErrorIs(t, dev.Upload(100, host), device.ErrInvalid)
	assert.Equal(t, first, r.calls(), "the first piece has landed, and the third is not tried")

	assert.NoError(t, dev.Capabilities().Async.Download(7, host[:1<<28], 100))
	assert.Equal(t, "current_device() memcpy_async(-1,100,268435456,0,7)", r.calls())
}
