//go:build fake

package memory_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/fake"
	"github.com/sluice/sluice/memory"
)

// unknownError is a CUDA status that is neither sticky nor a lack of memory.
const unknownError = 999

// busyProgram makes every kind of driver call, carries on after failures, and
// returns them all.
func busyProgram(r *rig) error {
	var errs []error
	try := func(err error) { errs = append(errs, err) }
	buffer := func(b memory.Buffer, err error) memory.Buffer { try(err); return b }
	stream := func(s *memory.Stream, err error) *memory.Stream { try(err); return s }

	a, b := stream(r.NewStream(memory.StreamConfig{})), stream(r.NewStream(memory.StreamConfig{Priority: 1}))
	x, y, host := buffer(r.Alloc(a, 2*mib)), buffer(r.Alloc(b, 2*mib)), buffer(r.AllocHost(a, 2*mib))
	data := make([]byte, 2*mib)
	try(a.Upload(r.ctx, x, data))
	try(b.Copy(y, x))
	filler := buffer(r.Alloc(b, 2*mib))
	try(x.Free())
	x = buffer(r.Alloc(a, 2*mib)) // behind a wait
	try(filler.Free())
	try(a.Fill(x, 1))
	try(b.Copy(host, x))
	try(errorOf(host.Bytes(r.ctx)))
	try(a.Download(r.ctx, data, y))
	try(b.Fill(x, 2))
	try(errors.Join(x.Free(), y.Free(), host.Free(), b.Close()))
	x = buffer(r.Alloc(a, 6*mib)) // after giving segments back
	try(a.Fill(x, 3))
	try(x.Free())

	x, y = buffer(r.Alloc(a, 2*mib)), buffer(r.Alloc(a, 2*mib))
	last := buffer(r.Alloc(a, 2*mib))
	try(errors.Join(x.Free(), last.Free()))
	x = buffer(r.Alloc(a, 4*mib)) // as a view, if it can
	try(a.Fill(x, 4))
	try(errors.Join(x.Free(), y.Free()))
	x = buffer(buffer(r.AllocGrowable(a, mib, 4*mib)).Grow(3 * mib))
	try(a.Fill(x, 5))
	try(errors.Join(x.Free(), r.Trim(r.ctx), a.Wait(r.ctx), r.Close()))
	return errors.Join(errs...)
}

func TestEveryFailedDriverCallSurfaces(t *testing.T) {
	common := []fake.Call{
		fake.HostAlloc, fake.HostFree, fake.Copy, fake.Fill,
		fake.StreamCreate, fake.StreamDestroy, fake.StreamQuery, fake.StreamWaitEvent,
		fake.EventCreate, fake.EventDestroy, fake.EventRecord, fake.EventQuery, fake.EventWait,
	}
	failEach(t, noVirtual, append(common, fake.Malloc, fake.Free))
	failEach(t, everything, append(common,
		fake.Reserve, fake.Unreserve, fake.Create, fake.Release, fake.Map, fake.SetAccess, fake.Unmap))
}

func failEach(t *testing.T, m mix, kinds []fake.Call) {
	for _, kind := range kinds {
		for nth, reached := 1, true; reached; nth++ {
			t.Run(fmt.Sprint(m.name, "/", kind, " ", nth), func(t *testing.T) {
				reached = false
				r := newSimRig(t, m, memory.Config{Limit: 6 * mib})
				before := r.calls(kind)
				r.sim.Inject(fake.Fault{Call: kind, Nth: nth, Code: unknownError})
				err := busyProgram(r.rig)
				if reached = r.calls(kind)-before >= int64(nth); !reached {
					require.NoError(t, err)
					require.Greater(t, nth, 1, "the program never makes this call")
					return
				}
				var failure *device.Error
				require.ErrorAs(t, err, &failure)
				require.Equal(t, unknownError, failure.Code)
			})
		}
	}
}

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
