//go:build fake

package memory_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/fake"
	"github.com/sluice/sluice/memory"
)

// unknownError is a CUDA status that is neither sticky nor a lack of memory.
const unknownError = 999

func TestRefusedFreeStaysCountedAndUnused(t *testing.T) {
	r := newSimRig(t, noVirtual, memory.Config{})
	s := r.stream()
	x := r.alloc(s, 10*mib)
	r.free(x)
	r.sim.Inject(fake.Fault{Call: fake.Free, Nth: 1, Code: unknownError})
	require.ErrorContains(t, r.Trim(r.ctx), "cuMemFree")
	require.EqualValues(t, 10*mib, r.Stats().Reserved)

	y := r.alloc(s, 10*mib)
	require.NotEqual(t, x.Addr(), y.Addr())
	require.NoError(t, r.Trim(r.ctx))
	require.EqualValues(t, 10*mib, r.Stats().Reserved)
	r.free(y)
}

// The free may have taken effect, and the address be someone else's by now.
func TestFatalFreeIsNotRepeated(t *testing.T) {
	r := newSimRig(t, noVirtual, memory.Config{})
	r.free(r.alloc(r.stream(), 10*mib))
	r.sim.Inject(fake.Fault{Call: fake.Free, Sticky: true})
	require.ErrorIs(t, r.Trim(r.ctx), device.ErrDeviceLost)
	require.ErrorIs(t, r.Trim(r.ctx), device.ErrDeviceLost)
	require.ErrorIs(t, r.Close(), device.ErrDeviceLost)
	require.EqualValues(t, 1, r.calls(fake.Free))
}

func TestCloseNeedsNoEvents(t *testing.T) {
	r := newSimRig(t, everything, memory.Config{})
	s := r.stream()
	r.free(r.filled(s, 10*mib, 1))
	r.sim.Inject(fake.Fault{Call: fake.EventRecord, Code: unknownError})
	require.ErrorContains(t, r.Close(), "cuEventRecord")
	require.Zero(t, r.Stats().Reserved)
}

func TestAnotherTenantIsOutOfMemoryNotAFault(t *testing.T) {
	r := newSimRig(t, everything, memory.Config{})
	s := r.stream()
	r.free(r.filled(s, 20*mib, 1), r.filled(s, 10*mib, 1))
	leave := r.sim.Occupy(50 * mib)
	x := r.alloc(s, 50*mib)
	var oom *memory.OOMError
	require.ErrorAs(t, errorOf(r.Alloc(s, mib)), &oom)
	require.ErrorContains(t, oom, "OUT_OF_MEMORY")
	leave()
	r.free(x, r.alloc(s, 50*mib))
	require.Equal(t, r.sim.Ledger().PeakBytes, r.Stats().PeakReserved)
}

func TestLostDeviceSurfacesAndCloseReturns(t *testing.T) {
	r := newSimRig(t, everything, memory.Config{})
	s := r.stream()
	r.free(r.filled(s, 10*mib, 1))
	r.sim.Inject(fake.Fault{Call: fake.EventRecord, Code: 700, Sticky: true})
	require.ErrorIs(t, s.Wait(r.ctx), device.ErrDeviceLost)
	require.ErrorIs(t, errorOf(r.Alloc(s, 30*mib)), device.ErrDeviceLost)
	require.ErrorIs(t, r.Trim(r.ctx), device.ErrDeviceLost)
	require.ErrorIs(t, r.Close(), device.ErrDeviceLost)
}

func TestCloseIsBoundedAndFinishesLater(t *testing.T) {
	r := newSimRig(t, everything, memory.Config{CloseTimeout: 10 * time.Millisecond})
	s := r.stream()
	resume := r.pause()
	r.free(r.filled(s, 10*mib, 1))
	require.ErrorIs(t, r.Close(), context.DeadlineExceeded)
	require.EqualValues(t, 10*mib, r.sim.Ledger().Bytes)

	resume()
	for err := r.Close(); err != nil; err = r.Close() {
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.NoError(t, r.ctx.Err())
	}
	require.Zero(t, r.sim.Ledger().Bytes)
}

func TestStalledMallocStopsNoCacheHit(t *testing.T) {
	r := newSimRig(t, noVirtual, memory.Config{})
	s := r.stream()
	r.free(r.alloc(s, kib))
	entered, release := r.sim.Stall(fake.Malloc)
	defer release()
	result := inBackground(func() error {
		b, err := r.Alloc(s, 10*mib)
		return errors.Join(err, b.Free())
	})
	<-entered
	r.free(r.alloc(s, kib))
	require.EqualValues(t, 2*mib, r.Stats().Reserved)
	release()
	require.NoError(t, <-result)
}
