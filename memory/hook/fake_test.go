//go:build fake && cgo

package hook_test

import (
	"bytes"
	"errors"
	"fmt"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/fake"
	"github.com/sluice/sluice/memory"
	"github.com/sluice/sluice/memory/hook/internal/guest"
)

// borrow makes a stream as an engine would, and gives it to the hook.
func (r *rig) borrow() *memory.Stream {
	handle, err := r.dev.NewStream(0)
	require.NoError(r.t, err)
	s, err := r.pool.BorrowStream(handle)
	require.NoError(r.t, errors.Join(err, r.AddStream(s)))
	r.t.Cleanup(func() {
		assert.NoError(r.t, errors.Join(s.Close(), r.dev.WaitStream(handle), r.dev.DestroyStream(handle)))
	})
	return s
}

func (r *rig) fill(addr device.Addr, size int64, value byte, s *memory.Stream) {
	require.NoError(r.t, r.dev.Capabilities().Fill(s.Handle(), addr, value, size))
}

func TestEveryArgumentArrives(t *testing.T) {
	r := newRig(t, open(t, "cuda:1"), 0)
	s := r.borrow()
	require.NotZero(t, s.Handle())
	addr := r.alloc(12345, s)
	require.Zero(t, addr%256)
	require.EqualValues(t, 12345, r.model.Stats().Allocated)
	require.NoError(t, r.dev.Capabilities().CheckAddr(addr, 12345))
	require.Error(t, open(t, "cuda:0").Capabilities().CheckAddr(addr, 12345))

	require.Equal(t, guest.Invalid, guest.Free(r.handler, addr, 12345, 0xabcdef012345))
	require.ErrorContains(t, r.Err(), "0xabcdef012345")
	require.Equal(t, guest.Invalid, guest.Free(r.handler, addr, 1<<40, s.Handle()))
	require.ErrorContains(t, r.Err(), fmt.Sprintf("%d bytes at %#x", 1<<40, uint64(addr)))
	require.Equal(t, guest.OK, guest.Free(r.handler, addr, 12345, s.Handle()))
}

func TestFreeCoversTheWorkOfBothStreams(t *testing.T) {
	sim := fake.New(t, fake.Config{Memory: 4 * mib})
	r := newRigWith(t, open(t, sim.Spec()), 0, memory.Config{AllocTimeout: -1}) // so that it follows a paused stream
	a, b := r.borrow(), r.borrow()
	for _, use := range []struct{ works, next *memory.Stream }{{b, a}, {a, b}} {
		addr := r.alloc(4*mib, a)
		require.NoError(t, errors.Join(a.Wait(t.Context()), b.Wait(t.Context())))
		resume := sim.PauseStream(use.works.Handle())
		r.fill(addr, 4*mib, 1, use.works)
		r.free(addr, b)

		// The simulator reports a race unless this is ordered after that.
		require.Equal(t, addr, r.alloc(4*mib, use.next))
		r.fill(addr, 4*mib, 2, use.next)
		r.free(addr, use.next)
		resume()
	}
}

func TestCAndGoShareIdleMemory(t *testing.T) {
	sim := fake.New(t, fake.Config{Memory: 200 * mib})
	r := newRig(t, open(t, sim.Spec()), 0)
	r.free(r.alloc(70*mib, r.s), r.s)
	b, err := r.pool.Alloc(r.stream(), 70*mib)
	require.NoError(t, errors.Join(err, b.Free()))
	require.EqualValues(t, 70*mib, sim.Ledger().PeakBytes)
}

func TestMemoryOfACapturedGraphIsNotReused(t *testing.T) {
	sim := fake.New(t, fake.Config{})
	r := newRig(t, open(t, sim.Spec()), 0)
	s := r.borrow()
	before := r.alloc(mib, s)
	end := sim.Capture(s.Handle())
	addr := r.alloc(mib, s)
	r.free(addr, s)
	r.free(before, s)
	after := r.alloc(mib, s)
	require.True(t, end())
	r.free(after, s)

	require.NotContains(t, []device.Addr{before, addr, after}, r.alloc(mib, s))
	require.EqualValues(t, 3*mib, r.Stats().Captured)
	require.NoError(t, r.Close())
	require.Zero(t, r.pool.Stats().Allocated)
}

// kernels runs the stand-in's kernels on the first bytes of their blocks, and has
// the simulator judge them whole.
func (r *rig) kernels(results *[]byte) guest.Kernel {
	return func(s device.Stream, dst, src device.Addr, size int64, add byte) error {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		earlier, err := r.dev.Bind()
		if err != nil {
			return err
		}
		var ranges []fake.Range
		if src != 0 {
			ranges = append(ranges, fake.Read(src, size))
		}
		if dst != 0 {
			ranges = append(ranges, fake.Write(dst, size))
		}
		return errors.Join(fake.Kernel(s, func(mem [][]byte) {
			switch {
			case dst == 0:
				*results = append(*results, mem[0][0])
			case src == 0:
				mem[0][0] = add
			default:
				mem[1][0] = mem[0][0] + add
			}
		}, ranges...), r.dev.Unbind(earlier))
	}
}

// takeTurns has the stand-in and Go code use the card in turn, and returns its peak.
func takeTurns(t *testing.T, face fake.Face, config memory.Config, merged, copiesFirst, goFirst bool) int64 {
	const unit, goPeak, rounds = 12 * mib, 80 * mib, 6
	sim := fake.New(t, fake.Config{Face: face, Memory: 1 << 30})
	r := newRigWith(t, open(t, sim.Spec()), 0, config)
	pool, s := r.pool, r.s
	if !merged {
		own := newRig(t, open(t, sim.Spec()), 0)
		pool, s = own.pool, own.s
	}
	xdnn := guest.NewXDNN(r.scratch(), copiesFirst)
	defer xdnn.Close()

	var results []byte
	var mallocs int64
	for round := range rounds {
		if goFirst || round > 0 {
			b, err := pool.Alloc(s, goPeak)
			require.NoError(t, err)
			require.NoError(t, s.Launch(func(h device.Stream) error { return fake.Kernel(h, nil, fake.Write(b.Addr(), goPeak)) }, b.Write()))
			require.NoError(t, b.Free())
		}

		waits := sim.Ledger().Calls[fake.StreamWait] + sim.Ledger().Calls[fake.EventWait]
		require.NoError(t, r.s.Launch(func(device.Stream) error {
			assert.True(t, xdnn.Layer(unit, round%2 == 1, r.kernels(&results)), r.Err())
			return nil
		}))
		if round > 1 {
			// XRE 4 cannot queue the clearing of what Go code has had.
			if face != fake.XPU4 || !merged || config.NoClearing {
				require.Equal(t, waits, sim.Ledger().Calls[fake.StreamWait]+sim.Ledger().Calls[fake.EventWait], "scratch memory needs no wait")
			}
			require.Equal(t, mallocs, sim.Ledger().Calls[fake.Malloc])
		}
		mallocs = sim.Ledger().Calls[fake.Malloc]
		require.NoError(t, errors.Join(s.Wait(t.Context()), r.s.Wait(t.Context())))
	}
	require.Equal(t, bytes.Repeat([]byte{7}, rounds), results)
	require.Equal(t, []int64{0, 5 * unit}, []int64{r.model.Stats().Allocated, r.model.Stats().PeakAllocated})
	return sim.Ledger().PeakBytes
}

func TestOnePoolNeedsTheLargerPeakAndTwoTheSum(t *testing.T) {
	for _, face := range []fake.Face{fake.XPU4, fake.XPU5} {
		for order := range 8 {
			copiesFirst, goFirst, config := order&1 != 0, order&2 != 0, memory.Config{NoClearing: order&4 != 0}
			merged, separate := takeTurns(t, face, config, true, copiesFirst, goFirst), takeTurns(t, face, config, false, copiesFirst, goFirst)
			t.Log(face, "one pool:", merged/mib, "MiB, two:", separate/mib, "MiB")
			require.LessOrEqual(t, merged, int64(80*mib*11/10))
			require.GreaterOrEqual(t, separate, int64(140*mib))
		}
	}
}

func TestAttachShrinksTheContextsOwnArena(t *testing.T) {
	r := newRig(t, open(t, fake.New(t, fake.Config{Face: fake.XPU5}).Spec()), 0)
	xdnn := guest.NewXDNN(r.scratch(), true)
	defer xdnn.Close()
	require.EqualValues(t, 1, xdnn.Arena())
}

func TestScratchFollowsItsContextsStreamAndFailsWithNull(t *testing.T) {
	sim := fake.New(t, fake.Config{Face: fake.XPU5})
	r := newRig(t, open(t, sim.Spec()), 5*mib)
	xdnn := guest.NewXDNN(r.scratch(), false)
	defer xdnn.Close()
	var first, second []byte

	require.False(t, xdnn.Layer(2*mib, true, r.kernels(&first)))
	require.ErrorIs(t, r.Err(), memory.ErrQuota)
	require.Zero(t, r.model.Stats().Allocated)

	resume := sim.PauseStream(r.s.Handle())
	require.True(t, xdnn.Layer(mib, true, r.kernels(&first)))
	other := r.borrow()
	xdnn.SetStream(other.Handle())
	require.True(t, xdnn.Layer(mib, true, r.kernels(&second)))
	resume()
	require.NoError(t, errors.Join(r.s.Wait(t.Context()), other.Wait(t.Context())))
	require.Equal(t, []byte{7, 7}, append(first, second...))
}

func TestScratchFreeCoversTheStreamThatItNames(t *testing.T) {
	sim := fake.New(t, fake.Config{Memory: 4 * mib})
	r := newRigWith(t, open(t, sim.Spec()), 0, memory.Config{AllocTimeout: -1}) // so that it follows a paused stream
	scratch, other := r.scratch(), r.borrow()
	require.Equal(t, guest.OK, guest.Save(scratch))
	addr, status := guest.AllocScratch(scratch, 4*mib, 0)
	require.Equal(t, guest.OK, status)
	resume := sim.PauseStream(other.Handle())
	r.fill(addr, 4*mib, 1, other)
	scratch.Stream = other.Handle()
	require.Equal(t, guest.OK, guest.FreeScratch(scratch))

	// The simulator reports a race unless this is ordered after that.
	require.Equal(t, addr, r.alloc(4*mib, r.s))
	r.fill(addr, 4*mib, 2, r.s)
	resume()
}

func TestBlockIsKeptWhileItsOwnStreamCaptures(t *testing.T) {
	sim := fake.New(t, fake.Config{})
	r := newRig(t, open(t, sim.Spec()), 0)
	s := r.borrow()
	addr := r.alloc(mib, s)
	end := sim.Capture(s.Handle())
	r.free(addr, r.s)
	require.True(t, end())
	require.EqualValues(t, mib, r.Stats().Captured)
}

func TestRecycledHandleNamesTheNewStream(t *testing.T) {
	r := newRig(t, open(t, fake.New(t, fake.Config{}).Spec()), 0)
	old := r.borrow()
	require.NoError(t, old.Close())
	s, err := r.pool.BorrowStream(old.Handle())
	require.NoError(t, errors.Join(err, r.AddStream(s)))
	r.free(r.alloc(mib, s), s)
	require.NoError(t, s.Close())
}
