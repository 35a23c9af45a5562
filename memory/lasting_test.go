package memory_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/memory"
)

// watchedClose tells when a retained Device is closed.
type watchedClose struct {
	device.Device
	closed chan<- error
}

func (w watchedClose) Close() error {
	err := w.Device.Close()
	w.closed <- err
	return err
}

// closeInReadmeOrder closes a pool that has memory of every kind, and then its device.
// hold keeps the pool from finishing until the function that it returns is called.
func closeInReadmeOrder(t *testing.T, c card, hold func(*rig, *memory.Stream, memory.Buffer) (end func())) {
	letGo := make(chan error, 1)
	r := newRig(t, c, mix{"watched", func(caps *device.Capabilities) {
		retain := caps.Retain
		caps.Retain = func() (device.Device, error) {
			dev, err := retain()
			return watchedClose{dev, letGo}, err
		}
	}}, memory.Config{CloseTimeout: time.Millisecond})
	s := r.stream()
	kept := []memory.Buffer{r.alloc(s, kib), r.allocHost(s, kib), r.growable(s, 3*mib, 8*mib)}
	if l3, err := r.AllocL3(s, kib); err == nil {
		kept = append(kept, l3)
	}
	require.NoError(t, s.Upload(r.ctx, kept[0], make([]byte, kib)))
	end := hold(r, s, kept[0])
	r.free(kept...)

	require.ErrorIs(t, r.Close(), context.DeadlineExceeded)
	require.NoError(t, r.dev.Close())
	_, err := r.dev.Alloc(1)
	require.ErrorIs(t, err, device.ErrUnavailable)
	require.Empty(t, letGo)

	end()
	for err = r.Close(); errors.Is(err, context.DeadlineExceeded) && r.ctx.Err() == nil; {
		err = r.Close()
	}
	require.NoError(t, err)
	st := r.Stats()
	require.Zero(t, st.Reserved+st.HostReserved+st.StagingReserved+st.L3Reserved)
	require.Len(t, letGo, 1)
	require.NoError(t, <-letGo)
}

func TestLentMemoryGoesBackAfterTheDeviceIsClosed(t *testing.T) {
	for _, target := range targets(t) {
		t.Run(target.name, func(t *testing.T) {
			closeInReadmeOrder(t, target.claim(t, 1), func(_ *rig, s *memory.Stream, b memory.Buffer) func() {
				release, err := s.Lend(b.Read())
				require.NoError(t, err)
				return release
			})
		})
	}
}
