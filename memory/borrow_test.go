package memory_test

import (
	"errors"
	"math"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/memory"
)

// engine is another user of the card, with a stream and memory of its own.
type engine struct {
	*memory.Stream
	addr     device.Addr
	releases atomic.Int32
	released chan struct{}
}

func (r *rig) engine(size int64) *engine {
	r.t.Helper()
	handle, err := r.dev.NewStream(0)
	require.NoError(r.t, err)
	e := &engine{released: make(chan struct{})}
	e.addr, err = r.dev.Alloc(size)
	require.NoError(r.t, err)
	e.Stream, err = r.BorrowStream(handle)
	require.NoError(r.t, err)
	r.t.Cleanup(func() {
		assert.NoError(r.t, errors.Join(e.Close(), r.dev.WaitStream(handle), r.dev.DestroyStream(handle), r.dev.Free(e.addr, size)))
	})
	return e
}

func (e *engine) release() {
	if e.releases.Add(1) == 1 {
		close(e.released)
	}
}

func (r *rig) borrow(e *engine, size int64) memory.Buffer {
	r.t.Helper()
	b, err := e.Borrow(e.addr, size, e.release)
	require.NoError(r.t, err)
	return b
}

// write queues a fill as the engine would, behind the pool's back.
func (r *rig) write(e *engine, size int64, value byte) {
	r.t.Helper()
	raw, err := e.Borrow(e.addr, size, nil)
	require.NoError(r.t, err)
	require.NoError(r.t, errors.Join(e.Launch(r.rawFill(raw, value)), raw.Free()))
}

func TestBorrowedMemoryIsOrderedAndReleasedOnce(t *testing.T) {
	onEachMix(t, memory.Config{}, func(t *testing.T, r *rig) {
		const size = 100 * kib
		e, s, other := r.engine(size), r.stream(), r.stream()
		r.write(e, size, 7)
		x := r.borrow(e, size)
		st := r.Stats()
		require.Equal(t, e.addr, x.Addr())
		require.Equal(t, []int64{size, 0, 0}, []int64{st.Borrowed, st.Allocated, st.Reserved})

		y := r.alloc(s, size)
		require.NoError(t, errors.Join(s.Copy(y, x), other.Fill(x, 8), e.Close(), other.Close(), x.Free()))
		require.ErrorIs(t, x.Free(), memory.ErrFreed)
		<-e.released
		// With no wait of its own, the owner finds the work done.
		got := make([]byte, 1)
		require.NoError(t, r.dev.Download(got, e.addr+size-1))
		require.Equal(t, []byte{8}, got)

		r.expectFilled(s, y, 7)
		r.free(y)
		require.NoError(t, r.Close())
		require.EqualValues(t, 1, e.releases.Load())
		require.Zero(t, r.Stats().Borrowed)
	})
}

func TestReadOnlyBorrowRefusesWrites(t *testing.T) {
	onEachDevice(t, memory.Config{}, func(t *testing.T, r *rig) {
		e, s := r.engine(kib), r.stream()
		r.write(e, kib, 7)
		x, err := e.BorrowReadOnly(e.addr, kib, e.release)
		require.NoError(t, err)
		y := r.filled(s, kib, 1)
		for _, err := range []error{
			s.Fill(x, 1), s.Fill(r.slice(x, 1, 1), 1), s.Copy(x, y), s.Upload(r.ctx, x, make([]byte, kib)),
			s.Launch(func(device.Stream) error { return errors.New("called") }, y.Read(), x.Write()),
		} {
			require.ErrorIs(t, err, memory.ErrReadOnly)
			require.ErrorIs(t, err, memory.ErrInvalid)
		}
		r.expectFilled(s, x, 7)
		r.free(x, y)
		<-e.released
		next := r.filled(e.Stream, kib, 2) // on the same record
		r.free(next)
	})
}

func TestBadBorrowsAreRefused(t *testing.T) {
	onEachDevice(t, memory.Config{}, func(t *testing.T, r *rig) {
		e := r.engine(kib)
		x, again := r.borrow(e, kib), r.borrow(e, kib)
		errs := []error{
			errorOf(e.Borrow(0, 1, e.release)), errorOf(e.Borrow(e.addr, 0, e.release)), errorOf(e.Borrow(e.addr, -1, e.release)),
			errorOf(e.Borrow(math.MaxUint64, 2, e.release)), errorOf((*memory.Stream)(nil).Borrow(e.addr, 1, e.release)),
			errorOf(x.Grow(2 * kib)), errorOf(x.Bytes(r.ctx)), e.Copy(x, again),
		}
		if r.dev.Capabilities().CheckAddr != nil {
			errs = append(errs, errorOf(e.Borrow(0x1000, 1, e.release)))
		}
		for i, err := range errs {
			require.ErrorIs(t, err, memory.ErrInvalid, i)
		}

		r.free(again)
		var leak *memory.LeakError
		require.ErrorAs(t, r.Close(), &leak)
		require.Equal(t, []memory.Leak{{Addr: e.addr, Size: kib, Kind: memory.KindBorrowed}}, withoutSites(leak))
		require.EqualValues(t, 2, e.releases.Load())
	})
}
