//go:build cgo

package xpu

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/internal/backend/backendtest"
)

func TestListFollowsTheRuntimesNumbers(t *testing.T) {
	r := newRecorder(t)
	d, err := newDriver(r.Resolve)
	require.NoError(t, err)
	cards, err := d.list()
	require.NoError(t, err)
	require.Len(t, cards, 2)
	assert.Equal(t, "Kunlunxin R200", cards[0].Name)
	assert.Equal(t, device.Info{Backend: "xpu", Index: 3, Name: "Kunlunxin generation 3 (model 300)",
		Driver: "XRE 5, runtime 5.7, driver 4.33", Memory: 32 << 30, Alignment: 64, Simulated: simulated}, cards[1])
	assert.NotContains(t, r.calls(), "set_device")

	r.Fail("xpu_device_get_attr", 0, -713)
	rest, err := d.list()
	assert.Equal(t, cards[1:], rest, "one bad card does not hide the others")
	assert.ErrorContains(t, err, "xpu:0: xpu_device_get_attr")

	d.count = 0
	_, err = d.list()
	assert.ErrorIs(t, err, device.ErrUnavailable)
}

func TestOpenAsksTheRuntimeWhetherACardExists(t *testing.T) {
	r := newRecorder(t)
	assert.Equal(t, "xpu:70", r.open(70).Info().Spec())
	assert.Zero(t, r.Current)
	for _, index := range []int{2, 1 << 32} {
		_, err := r.tryOpen(index)
		assert.ErrorIs(t, err, device.ErrUnavailable)
		assert.ErrorContains(t, err, "no such card (code -701); found xpu:0, xpu:3")
	}
	_, err := Open(-1)
	assert.ErrorIs(t, err, device.ErrInvalid)

	for _, symbol := range []string{"xpu_device_count", "xpu_device_get_attr", "xpu_current_device", "xpu_set_device"} {
		r.Fail(symbol, 0, -707)
		_, err := r.tryOpen(0)
		assert.ErrorIs(t, err, device.ErrUnavailable)
		assert.ErrorContains(t, err, symbol)
	}
}

func TestWhatTheRuntimeWillNotSay(t *testing.T) {
	r := newRecorder(t, newInXRE5...)
	r.Fail("xpu_get_driver_version", 0, -712)
	assert.Equal(t, "XRE 4, runtime 5.7, driver unknown (code -712)", r.open(1).Info().Driver)

	r.Fail("xpu_device_get_attr", 1, -712, -707)
	dev := r.open(1)
	assert.Zero(t, dev.Info().Memory)
	assert.Nil(t, dev.Capabilities().L3)
	assert.Nil(t, r.open(0).Capabilities().L3, "its size is 0")

	r.Fail("xpu_device_get_attr", 2, -802)
	_, err := r.tryOpen(1)
	assert.ErrorIs(t, err, device.ErrDeviceLost)
}

var (
	offeredByXRE4 = []string{"StreamWaitEvent", "SyncPeerCopy", "L3", "Pinned", "Retain"}
	offeredByXRE5 = slices.Concat(offeredByXRE4, []string{"QueryEvent", "Async"})

	// With XPUML and the CUDA look-alike beside the runtime.
	offeredByWholeXRE4 = slices.Concat(offeredByXRE4, []string{"MemoryInfo"})
	offeredByWholeXRE5 = slices.Concat(offeredByXRE5, []string{"MemoryInfo", "Capturing", "WaitDevice"})
)

func TestMissingSymbolCostsOnlyWhatNeedsIt(t *testing.T) {
	costs := map[string]string{
		"xpu_host_alloc": "Pinned", "xpu_host_free": "Pinned", "xpu_memcpy_peer": "SyncPeerCopy",
		"xpu_stream_wait_event": "StreamWaitEvent", "xpu_event_query": "QueryEvent", "xpu_memcpy_async": "Async",
	}
	r := newRecorder(t)
	for i, symbol := range runtimeSymbols {
		r.Hidden = []string{symbol}
		d, err := newDriver(r.Resolve)
		if i < requiredSymbols {
			assert.ErrorIs(t, err, device.ErrUnavailable)
			assert.ErrorContains(t, err, "libxpurt lacks "+symbol)
			continue
		}
		require.NoError(t, err)
		cards, err := d.list()
		assert.NoError(t, err)
		assert.Len(t, cards, 2)
		want := slices.DeleteFunc(slices.Clone(offeredByXRE5), func(name string) bool { return name == costs[symbol] })
		assert.ElementsMatch(t, want, backendtest.Offered(r.open(1)), symbol)
	}
}

func TestEveryCodeHasAName(t *testing.T) {
	for _, span := range [][2]int{{701, 720}, {800, 817}} {
		for code := span[0]; code <= span[1]; code++ {
			negated, plain := statusError(false, 0, "call", -code), statusError(false, 0, "call", code)
			assert.Regexp(t, "^XPUERR_[A-Z_]+: ", negated.Text)
			assert.Equal(t, -code, negated.Code)
			plain.Code = -code
			assert.Equal(t, negated, plain)
		}
	}
}

func TestStatusKinds(t *testing.T) {
	for _, tc := range []struct {
		xre5 bool
		call string
		code int
		kind error
		says string
	}{
		{false, "xpu_malloc", -705, device.ErrOutOfMemory, "xpu:0: xpu_malloc: XPUERR_NOMEM: out of memory (code -705)"},
		{false, "xpu_host_alloc", -706, device.ErrOutOfMemory, "NOCPUMEM"},
		{false, "xpu_host_alloc", -12, device.ErrOutOfMemory, "ENOMEM"},
		{false, "xpu_memcpy", -22, device.ErrInvalid, "EINVAL"},
		{false, "xpu_wait", -714, device.ErrDeviceLost, "KEXCEPTION"},
		{false, "xpu_wait", -715, nil, "may still be running"},
		{false, "xpu_event_record", -712, device.ErrDeviceLost, "refuses new work"},
		{false, "xpu_host_alloc", -712, device.ErrUnsupported, "NOSUPPORT"},
		{false, "xpu_malloc", -2, device.ErrUnavailable, "ENOENT"},
		{true, "xpu_malloc", -2, device.ErrOutOfMemory, "CUDA_ERROR_OUT_OF_MEMORY"},
		{true, "xpu_set_device", -2, device.ErrUnavailable, "ENOENT"},
		{true, "xpu_malloc", -705, device.ErrOutOfMemory, "NOMEM"},
		{true, "xpu_wait", -700, device.ErrDeviceLost, "ILLEGAL_ADDRESS"},
		{true, "xpu_wait", -702, device.ErrDeviceLost, "watchdog"},
		{true, "xpu_wait", -220, device.ErrDeviceLost, "NVLINK_UNCORRECTABLE"},
		{true, "xpu_wait", -226, device.ErrDeviceLost, "CONTAINED"},
		{true, "xpu_event_query", -721, device.ErrDeviceLost, "TENSOR_MEMORY_LEAK"},
		{true, "xpu_memcpy", -911, device.ErrDeviceLost, "EXTERNAL_DEVICE"},
		{true, "xpu_wait", -810, device.ErrDeviceLost, "MPS_CLIENT_TERMINATED"},
		{true, "xpu_set_device", -810, device.ErrUnavailable, "MCUUNINIT"},
		{true, "xpu_device_count", -100, device.ErrUnavailable, "XPU_VISIBLE_DEVICES, CUDA_VISIBLE_DEVICES"},
		{true, "xpu_memcpy", -34, nil, "ERANGE"},
		{false, "xpu_wait", -226, nil, "unrecognised status"},
		{true, "xpu_set_device", -702, device.ErrUnavailable, "UNINIT"},
		{false, "xpu_wait", -600, nil, "unrecognised status (code -600)"},
		{true, "xpu_wait", -1 << 31, nil, "unrecognised status"},
	} {
		err := statusError(tc.xre5, 0, tc.call, tc.code)
		assert.Equal(t, tc.kind, err.Kind, err.Error())
		assert.ErrorContains(t, err, tc.says)
	}
}
