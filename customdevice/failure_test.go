//go:build cgo

package customdevice_test

import (
	"errors"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/internal/backend/backendtest"
)

func TestEveryFailureReachesTheCaller(t *testing.T) {
	r := load(t, "throwing")
	dev, other := r.open(0), r.open(1)
	caps, addr, s, e := dev.Capabilities(), r.alloc(dev, 2*kib), r.stream(dev), r.event(dev)
	here, there := device.PeerAddr{Addr: addr}, device.PeerAddr{Index: 1, Addr: r.alloc(other, kib)}
	host := make([]byte, kib)
	list := func() error { _, err := r.List(); return err }
	for _, c := range []struct {
		slot   int64
		name   string
		thrown error // the kind of an exception
		call   func() error
	}{
		{32, "set_device", nil, func() error { return backendtest.ErrOf(dev.Bind()) }},
		{32, "set_device", nil, func() error { return backendtest.ErrOf(dev.Alloc(kib)) }},
		{56, "create_stream", nil, func() error { return backendtest.ErrOf(dev.NewStream(0)) }},
		{64, "destroy_stream", device.ErrDeviceLost, func() error { return dev.DestroyStream(s) }},
		{72, "query_stream", nil, func() error { return backendtest.ErrOf(caps.QueryStream(s)) }},
		{88, "create_event", nil, func() error { return backendtest.ErrOf(dev.NewEvent()) }},
		{96, "record_event", nil, func() error { return dev.RecordEvent(e, s) }},
		{104, "destroy_event", device.ErrDeviceLost, func() error { return dev.DestroyEvent(e) }},
		{112, "query_event", nil, func() error { return backendtest.ErrOf(caps.QueryEvent(e)) }},
		{120, "synchronize_device", nil, caps.WaitDevice},
		{128, "synchronize_stream", nil, func() error { return dev.WaitStream(s) }},
		{136, "synchronize_event", nil, func() error { return dev.WaitEvent(e) }},
		{144, "stream_wait_event", nil, func() error { return caps.StreamWaitEvent(s, e) }},
		{216, "device_memory_allocate", device.ErrOutOfMemory, func() error { return backendtest.ErrOf(dev.Alloc(kib)) }},
		{224, "device_memory_deallocate", device.ErrDeviceLost, func() error { return dev.Free(addr, 2*kib) }},
		{232, "device_memory_set", nil, func() error { return caps.SyncFill(addr, 1, kib) }},
		{240, "host_memory_allocate", device.ErrOutOfMemory, func() error { return backendtest.ErrOf(caps.Pinned.Alloc(kib)) }},
		{248, "host_memory_deallocate", device.ErrDeviceLost, func() error { return caps.Pinned.Free(host) }},
		{272, "memory_copy_h2d", nil, func() error { return dev.Upload(addr, host) }},
		{280, "memory_copy_d2h", nil, func() error { return dev.Download(host, addr) }},
		{288, "memory_copy_d2d", nil, func() error { return dev.Copy(addr, addr+kib, kib) }},
		{296, "memory_copy_p2p", nil, func() error { return caps.SyncPeerCopy(here, there, kib) }},
		{304, "async_memory_copy_h2d", nil, func() error { return caps.Async.Upload(s, addr, host) }},
		{312, "async_memory_copy_d2h", nil, func() error { return caps.Async.Download(s, host, addr) }},
		{320, "async_memory_copy_d2d", nil, func() error { return caps.Async.Copy(s, addr, addr+kib, kib) }},
		{328, "async_memory_copy_p2p", nil, func() error { return caps.Peer.Copy(s, here, there, kib) }},
		{400, "get_device_count", nil, list},
		{408, "get_device_list", nil, list},
		{416, "device_memory_stats", nil, list},
		{424, "device_min_chunk_size", nil, list},
		{440, "device_max_alloc_size", nil, list},
		{448, "device_extra_padding_size", nil, list},
	} {
		var got *device.Error
		require.ErrorAs(t, r.failing(c.slot, throwError, c.call), &got, c.name)
		assert.Equal(t, c.name, got.Call)
		assert.Equal(t, "throwing", got.Backend)
		assert.Equal(t, `C++ exception: 100%s broken\n\x1b[2J`, got.Text)
		assert.Equal(t, c.thrown, got.Kind, c.name)

		require.ErrorAs(t, r.failing(c.slot, internalError, c.call), &got, c.name)
		assert.Equal(t, internalError, got.Code)
		assert.ErrorIs(t, got, device.ErrDeviceLost, c.name)
	}
}

func TestStatuses(t *testing.T) {
	r := load(t, "throwing")
	dev := r.open(0)
	caps, addr, e := dev.Capabilities(), r.alloc(dev, 1), r.event(dev)
	upload := func() error { return dev.Upload(addr, []byte{1}) }
	assert.NoError(t, r.failing(slotUpload, warning, upload))
	assert.EqualError(t, r.failing(slotUpload, failed, upload), "throwing:0: memory_copy_h2d: FAILED: the plugin could not do it (code 2)")
	assert.ErrorIs(t, r.failing(slotUpload, misused, upload), device.ErrInvalid)
	assert.ErrorContains(t, r.failing(slotUpload, -1, upload), "unrecognised status (code -1)")
	assert.ErrorIs(t, r.failing(slotUpload, throwBadAlloc, upload), device.ErrOutOfMemory)
	assert.ErrorContains(t, r.failing(slotUpload, throwInt, upload), "no std::exception")
	assert.NoError(t, r.failing(slotGetDevice, throwError, upload), "a thread may have no device yet")
	assert.Zero(t, r.callsTo(slotUpload, func() { assert.Error(t, r.failing(slotSetDevice, failed, upload)) }))

	for _, status := range []int64{success, warning, failed} {
		assert.NoError(t, r.failing(slotQueryEvent, status, func() error {
			done, err := caps.QueryEvent(e)
			assert.Equal(t, status == success, done)
			return err
		}))
	}
	for _, status := range []int64{success, warning, failed, misused, 77} {
		// None of them writes the address.
		assert.ErrorIs(t, r.failing(slotAllocate, status, func() error { return backendtest.ErrOf(dev.Alloc(1)) }), device.ErrOutOfMemory)
		assert.ErrorIs(t, r.failing(slotHostAllocate, status, func() error { return backendtest.ErrOf(caps.Pinned.Alloc(1)) }), device.ErrOutOfMemory)
	}
}

// This plugin ends the process if a request that does not fit reaches it.
func TestWhatCannotFitNeverReachesThePlugin(t *testing.T) {
	r := load(t, "layout_b")
	r.set(&r.maxAlloc, 8*mib)
	dev := r.open(0)
	assert.ErrorIs(t, backendtest.ErrOf(dev.Alloc(8*mib+1)), device.ErrOutOfMemory)
	assert.ErrorIs(t, backendtest.ErrOf(dev.Capabilities().Pinned.Alloc(1<<56)), device.ErrOutOfMemory)

	r.set(&r.used, 253*mib) // another tenant
	assert.ErrorIs(t, backendtest.ErrOf(dev.Alloc(3*mib+1)), device.ErrOutOfMemory)
	var wg sync.WaitGroup
	for range 8 {
		second := r.open(0)
		wg.Go(func() {
			for range 500 {
				addr, err := second.Alloc(2 * mib)
				if !errors.Is(err, device.ErrOutOfMemory) && assert.NoError(t, err) {
					assert.NoError(t, second.Free(addr, 2*mib))
				}
			}
		})
	}
	wg.Wait()
	r.alloc(dev, 3*mib)
}

func TestTheHostsFreeFigureRefusesNothing(t *testing.T) {
	r := load(t, "host_figures")
	r.set(&r.used, 1) // it now reports nothing free
	dev := r.open(0)
	assert.Zero(t, r.callsTo(slotStats, func() { r.alloc(dev, mib) }))
	assert.Zero(t, r.callsTo(slotAllocate, func() {
		assert.ErrorIs(t, backendtest.ErrOf(dev.Alloc(dev.Info().Memory+1)), device.ErrOutOfMemory)
	}))
}
