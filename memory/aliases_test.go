package memory_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/memory"
)

func (r *rig) borrowOn(s *memory.Stream, addr device.Addr, size int64) memory.Buffer {
	r.t.Helper()
	b, err := s.Borrow(addr, size, nil)
	require.NoError(r.t, err)
	return b
}

func TestBorrowsOfTheSameBytesAreOrdered(t *testing.T) {
	onEachDevice(t, memory.Config{}, func(t *testing.T, r *rig) {
		e, a, b := r.engine(3*kib), r.stream(), r.stream()
		front, back := r.borrowOn(a, e.addr, 2*kib), r.borrowOn(b, e.addr+kib, 2*kib)
		require.NoError(t, a.Fill(front, 1))
		r.expectFilled(b, r.slice(back, 0, kib), 1)
		require.NoError(t, b.Fill(back, 2))
		r.expectFilled(a, r.slice(front, kib, kib), 2)

		finish := openLaunch(t, a, r.rawFill(front, 3), front.Write())
		require.ErrorIs(t, b.Fill(back, 0), memory.ErrConflict)
		r.free(front)
		require.ErrorIs(t, b.Fill(back, 0), memory.ErrConflict, "the Launch still has the bytes")
		require.NoError(t, b.Fill(r.slice(back, kib, kib), 0), "these are not shared")
		finish()
		r.expectFilled(b, r.slice(back, 0, kib), 3)
		r.free(back)
		require.NoError(t, errors.Join(a.Wait(r.ctx), b.Wait(r.ctx)))
	})
}

func TestABorrowFollowsTheWorkOfAnEarlierOneThatWasFreed(t *testing.T) {
	onEachDevice(t, memory.Config{}, func(t *testing.T, r *rig) {
		e, a, b := r.engine(kib), r.stream(), r.stream()
		for value := range byte(20) {
			first := r.borrowOn(a, e.addr, kib)
			require.NoError(t, a.Fill(first, value))
			r.free(first)
			second := r.borrowOn(b, e.addr, kib)
			r.expectFilled(b, second, value)
			r.free(second)
		}
	})
}

func TestABorrowOfThePoolsOwnBytesIsOrderedWithTheirBuffer(t *testing.T) {
	onEachDevice(t, memory.Config{}, func(t *testing.T, r *rig) {
		a, b := r.stream(), r.stream()
		request, err := r.Admit(r.ctx, 8*mib)
		require.NoError(t, err)
		inRequest, err := request.Alloc(a, 3*mib)
		require.NoError(t, err)
		for _, own := range []memory.Buffer{r.alloc(a, 2*kib), r.alloc(a, 3*mib), r.growable(a, mib, 8*mib), inRequest} {
			require.NoError(t, a.Fill(own, 1))
			borrowed := r.borrowOn(b, own.Addr()+kib, kib)
			r.expectFilled(b, borrowed, 1)
			require.NoError(t, b.Fill(borrowed, 2))
			r.expectFilled(a, r.slice(own, kib, kib), 2)
			r.free(borrowed, own)
		}
		require.NoError(t, request.Close())
	})
}

func TestPanicInAReleaseFunctionIsAnError(t *testing.T) {
	r := newRig(t, card{spec: "host"}, everything, memory.Config{})
	e := r.engine(kib)
	x, err := e.Borrow(e.addr, kib, func() { panic("oops") })
	require.NoError(t, err)
	r.free(x)
	require.ErrorContains(t, r.Close(), "panic in the release function of a borrowed buffer: oops")
}

func TestALendOfABorrowIsOrderedWithThePoolsOwnBuffer(t *testing.T) {
	onEachDevice(t, memory.Config{}, func(t *testing.T, r *rig) {
		s, consumer := r.stream(), r.stream()
		own := r.filled(s, kib, 1)
		borrowed := r.borrowOn(s, own.Addr(), kib)
		release := r.lend(consumer, borrowed.Write())
		require.NoError(t, consumer.Launch(r.rawFill(borrowed, 2)))
		r.expectFilled(s, own, 2)
		require.NoError(t, consumer.Launch(r.rawFill(borrowed, 3)))
		release()
		r.expectFilled(s, own, 3)
		r.free(borrowed, own)
	})
}
