//go:build fake

package memory_test

import (
	"errors"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/fake"
	"github.com/sluice/sluice/memory"
)

func TestMemoryThatAGraphMayUseIsKeptUntilReclaim(t *testing.T) {
	for name, use := range map[string]func(r simRig, e *engine, capture func() (end func() bool)){
		"allocated and freed in it": func(r simRig, e *engine, capture func() func() bool) {
			r.free(r.alloc(e.Stream, 20*mib)) // so that the next is a hit
			defer capture()()
			r.free(r.alloc(e.Stream, 20*mib))
		},
		"allocated in it": func(r simRig, e *engine, capture func() func() bool) {
			end := capture()
			x := r.growable(e.Stream, 20*mib, 20*mib)
			end()
			r.free(x)
		},
		"freed in it": func(r simRig, e *engine, capture func() func() bool) {
			x := r.alloc(e.Stream, 20*mib)
			defer capture()()
			r.free(x)
		},
		"freed on it": func(r simRig, e *engine, capture func() func() bool) {
			x := r.alloc(r.stream(), 20*mib)
			defer capture()()
			require.NoError(r.t, x.FreeOn(e.Stream))
		},
		"its request closes in it": func(r simRig, e *engine, capture func() func() bool) {
			request := r.admit(r, 20*mib)
			r.allocIn(request, e.Stream, 20*mib)
			defer capture()()
			r.closeScopes(request)
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newSimRig(t, everything, memory.Config{Limit: 30 * mib, AllocTimeout: -1})
			e, s := r.engine(kib), r.stream()
			use(r, e, func() func() bool { return r.sim.Capture(e.Handle()) })
			require.NoError(t, e.Wait(r.ctx))
			require.ErrorIs(t, errorOf(r.Alloc(e.Stream, 20*mib)), device.ErrOutOfMemory)
			require.NoError(t, errors.Join(e.Close(), r.Trim(r.ctx))) // a graph may outlive its stream
			require.EqualValues(t, 20*mib, r.Stats().Pending)

			require.NoError(t, errors.Join(e.Reclaim(), e.Reclaim(), r.Trim(r.ctx)))
			require.Zero(t, r.Stats().Reserved)
			r.free(r.alloc(s, 20*mib))
		})
	}
}

func TestPoolCloseReclaimsWhatGraphsKept(t *testing.T) {
	r := newSimRig(t, everything, memory.Config{})
	e := r.engine(kib)
	end := r.sim.Capture(e.Handle())
	r.free(r.alloc(e.Stream, mib))
	require.ErrorIs(t, e.Reclaim(), memory.ErrCapturing)
	require.True(t, end())
	require.NoError(t, r.Close())
	require.Zero(t, r.Stats().Reserved)
}

func TestConsumersWorkAfterItsStreamsCloseIsFollowed(t *testing.T) {
	for _, face := range []fake.Face{fake.CUDA, fake.Plugin} {
		t.Run(face.String(), func(t *testing.T) {
			r := newSimRigOn(t, fake.Config{Face: face}, everything, memory.Config{Limit: 30 * mib})
			e, s := r.engine(kib), r.stream()
			x := r.alloc(s, 20*mib)
			release := r.lend(e.Stream, x.Write())
			require.NoError(t, e.Close())
			lateFill := func(value byte) {
				unbind, err := r.dev.Bind()
				require.NoError(t, err)
				require.NoError(t, errors.Join(r.rawFill(x, value)(e.Handle()), r.dev.Unbind(unbind)))
			}
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			lateFill(1)
			r.expectFilled(s, x, 1)
			require.NoError(t, s.Fill(x, 2))

			r.free(x)
			lateFill(3)
			release()
			y := r.filled(s, 20*mib, 4)
			require.NoError(t, r.dev.WaitStream(e.Handle()))
			r.expectFilled(s, y, 4)
			r.free(y)
		})
	}
}

func TestWithoutADeviceWaitALateConsumerKeepsTheMemory(t *testing.T) {
	r := newSimRigOn(t, fake.Config{Face: fake.XPU4}, everything, memory.Config{})
	e, s := r.engine(kib), r.stream()
	x := r.alloc(s, 20*mib)
	release := r.lend(e.Stream, x.Read())
	require.NoError(t, e.Close())
	require.ErrorIs(t, s.Fill(x, 1), memory.ErrConflict)
	r.free(x)
	release()
	require.NoError(t, r.Trim(r.ctx))
	require.EqualValues(t, 20*mib, r.Stats().Pending)
	require.NoError(t, errors.Join(e.Reclaim(), r.Trim(r.ctx)))
	require.Zero(t, r.Stats().Reserved)
}

func TestABorrowedStreamsCloseWaitsForCallsThatNameIt(t *testing.T) {
	r := newSimRig(t, everything, memory.Config{})
	handle, err := r.dev.NewStream(0)
	require.NoError(t, err)
	s, err := r.BorrowStream(handle)
	require.NoError(t, err)
	finish := openLaunch(t, s, noWork)
	destroyed := inBackground(func() error { return errors.Join(s.Close(), r.dev.DestroyStream(handle)) })
	for !s.Closed() {
		runtime.Gosched()
	}
	for range 1000 { // a Close that did not wait would get to destroy the stream
		runtime.Gosched()
	}
	finish()
	require.NoError(t, <-destroyed)
}

func TestABorrowedStreamMayBeClosedWithinItsOwnLaunch(t *testing.T) {
	r := newSimRig(t, everything, memory.Config{})
	e := r.engine(kib)
	require.NoError(t, e.Launch(func(device.Stream) error { return e.Close() }))
}
