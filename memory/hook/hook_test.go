//go:build cgo

package hook_test

import (
	"errors"
	"math"
	"strings"
	"sync"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/internal/addressonly"
	"github.com/sluice/sluice/internal/pairbench"
	"github.com/sluice/sluice/memory"
	"github.com/sluice/sluice/memory/hook"
	"github.com/sluice/sluice/memory/hook/internal/guest"
)

const mib = 1 << 20

// rig is a hook named "engine" in a scope named "model", with one stream.
type rig struct {
	*hook.Hook
	t       testing.TB
	dev     device.Device
	pool    *memory.Pool
	model   *memory.Scope
	s       *memory.Stream
	handler hook.Handler
}

func open(t testing.TB, spec string) device.Device {
	dev, err := sluice.Open(spec)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, dev.Close()) })
	return dev
}

func newRig(t testing.TB, dev device.Device, quota int64) *rig {
	return newRigWith(t, dev, quota, memory.Config{})
}

func newRigWith(t testing.TB, dev device.Device, quota int64, config memory.Config) *rig {
	r := &rig{t: t, dev: dev}
	var err error
	r.pool, err = memory.New(dev, config)
	require.NoError(t, err)
	r.model, err = r.pool.NewScope(memory.ScopeConfig{Name: "model", Limit: quota})
	require.NoError(t, err)
	r.s = r.stream()
	r.Hook, err = hook.New(r.model, "engine", r.s)
	require.NoError(t, err)
	r.handler = r.Handler()
	t.Cleanup(func() { assert.NoError(t, errors.Join(r.Close(), r.pool.Close())) })
	return r
}

func (r *rig) stream() *memory.Stream {
	s, err := r.pool.NewStream(memory.StreamConfig{})
	require.NoError(r.t, err)
	return s
}

func (r *rig) alloc(size uint64, s *memory.Stream) device.Addr {
	r.t.Helper()
	addr, status := guest.Alloc(r.handler, size, s.Handle())
	require.Equal(r.t, guest.OK, status, r.Err())
	return addr
}

func (r *rig) free(addr device.Addr, s *memory.Stream) {
	r.t.Helper()
	require.Equal(r.t, guest.OK, guest.Free(r.handler, addr, 0, s.Handle()), r.Err())
}

func (r *rig) scratch() hook.Scratch {
	scratch, err := r.NewScratch(r.s)
	require.NoError(r.t, err)
	return scratch
}

// statusOf also checks that a failed alloc gave NULL.
func statusOf(addr device.Addr, status guest.Status) guest.Status {
	if status != guest.OK && addr != 0 {
		return -1
	}
	return status
}

func TestStructsMatchTheHeader(t *testing.T) {
	require.EqualValues(t, guest.HandlerSize, unsafe.Sizeof(hook.Handler{}))
	require.EqualValues(t, guest.ScratchSize, unsafe.Sizeof(hook.Scratch{}))

	r := newRig(t, open(t, "host"), 0)
	long, err := hook.New(r.model, strings.Repeat("é", 40))
	require.NoError(t, err)
	name := long.Handler().Name
	require.Equal(t, strings.Repeat("é", 31)+"\x00\x00", string(name[:]))
	require.NoError(t, long.Close())
}

func TestRefusalLeavesItsTypedCause(t *testing.T) {
	r := newRig(t, open(t, "host"), 10*mib)
	kept := r.alloc(8*mib, r.s)
	require.Equal(t, guest.OutOfMemory, statusOf(guest.Alloc(r.handler, 3*mib, r.s.Handle())))
	err := r.Err()
	var oom *memory.OOMError
	require.ErrorAs(t, err, &oom)
	require.ErrorIs(t, err, memory.ErrQuota)
	require.Equal(t, []memory.Owner{{Scope: "model/engine", Allocated: 8 * mib}}, oom.Owners, "it names foreign callers")
	require.NoError(t, r.Err())

	require.Equal(t, guest.OutOfMemory, statusOf(guest.Alloc(r.handler, math.MaxUint64, r.s.Handle())))
	require.ErrorIs(t, r.Err(), memory.ErrTooLarge)
	r.free(kept, r.s)
	r.alloc(10*mib, r.s)
	require.Equal(t, hook.Stats{Allocs: 2, Frees: 1, Failures: 2, Live: 10 * mib}, r.Stats())
}

func TestMisuseGetsAStatusAndCorruptsNothing(t *testing.T) {
	r := newRig(t, open(t, "host"), 0)
	h, scratch, stranger := r.s.Handle(), r.scratch(), r.stream().Handle()
	kept, freed := r.alloc(1000, r.s), r.alloc(100, r.s)
	r.free(freed, r.s)
	other, err := r.pool.Alloc(r.s, mib)
	require.NoError(t, err)

	for text, misuse := range map[string]func() guest.Status{
		"no live block":       func() guest.Status { return guest.Free(r.handler, other.Addr(), 0, h) },
		"is no live block":    func() guest.Status { return guest.Free(r.handler, freed, 100, h) },
		"which is no live":    func() guest.Status { return guest.Free(r.handler, kept+8, 0, h) },
		"1000 were allocated": func() guest.Status { return guest.Free(r.handler, kept, 999, h) },
		"was not given":       func() guest.Status { return guest.Free(r.handler, kept, 0, stranger) },
		"AddStream":           func() guest.Status { return statusOf(guest.Alloc(r.handler, 1, stranger)) },
		"NULL":                func() guest.Status { return guest.AllocIntoNull(r.handler, h) },
		"level":               func() guest.Status { return guest.FreeScratch(scratch) },
		"no such level":       func() guest.Status { return statusOf(guest.AllocScratch(scratch, 1, 0)) },
	} {
		require.Equal(t, guest.Invalid, misuse(), text)
		err := r.Err()
		require.ErrorIs(t, err, memory.ErrInvalid)
		require.ErrorContains(t, err, text)
		require.EqualValues(t, 1000+mib, r.pool.Stats().Allocated)
	}
	wild := r.handler
	wild.Context = math.MaxUint64
	require.Equal(t, guest.Invalid, statusOf(guest.Alloc(wild, 1, h)))
	require.Zero(t, r.alloc(0, r.s))
	r.free(0, r.s)

	require.Equal(t, guest.OK, guest.Save(scratch))
	require.Equal(t, guest.Invalid, statusOf(guest.AllocScratch(scratch, 1, 2)))
	require.Equal(t, guest.OK, statusOf(guest.AllocScratch(scratch, 1, 1)))
	require.NoError(t, errors.Join(r.Close(), other.Free()))
	require.Zero(t, r.pool.Stats().Allocated)
	next, err := hook.New(r.model, "next", r.s)
	require.NoError(t, err)
	for i, status := range []guest.Status{
		statusOf(guest.Alloc(r.handler, 1, h)), guest.Free(r.handler, kept, 0, h),
		guest.Save(scratch), statusOf(guest.AllocScratch(scratch, 1, 0)), guest.FreeScratch(scratch),
	} {
		require.Equal(t, guest.Closed, status, i)
	}
	require.ErrorIs(t, r.AddStream(r.s), memory.ErrClosed)
	require.Equal(t, hook.Stats{}, next.Stats())
	require.NoError(t, next.Close())
}

func TestHookOutlivesItsStreamAndScope(t *testing.T) {
	r := newRig(t, open(t, "host"), 0)
	first, second, other := r.alloc(1, r.s), r.alloc(1, r.s), r.stream()
	require.NoError(t, errors.Join(r.AddStream(other), r.s.Close()))
	require.Equal(t, guest.Closed, statusOf(guest.Alloc(r.handler, 1, r.s.Handle())))
	r.free(first, r.s)
	r.free(r.alloc(1, other), r.s)

	require.NoError(t, r.model.Close())
	r.free(second, r.s)
	require.Equal(t, guest.Closed, statusOf(guest.Alloc(r.handler, 1, other.Handle())))

	_, err := hook.New(nil, "")
	require.ErrorIs(t, err, memory.ErrInvalid)
	require.ErrorIs(t, r.AddStream(nil), memory.ErrInvalid)
	require.ErrorIs(t, r.AddStream(newRig(t, r.dev, 0).s), memory.ErrInvalid)
}

type panicky struct{ device.Device }

func (panicky) Alloc(int64) (device.Addr, error) { panic("a bug in a backend") }

func TestPanicDoesNotUnwindThroughC(t *testing.T) {
	r := newRig(t, panicky{open(t, "host")}, 0)
	require.Equal(t, guest.Failed, statusOf(guest.Alloc(r.handler, 1, r.s.Handle())))
	require.ErrorContains(t, r.Err(), "a bug in a backend")
}

func TestHookThatWasNeverMade(t *testing.T) {
	for _, h := range []*hook.Hook{nil, new(hook.Hook)} {
		_, err := h.NewScratch(nil)
		for _, err := range []error{err, h.AddStream(nil), h.Err(), h.Close()} {
			require.ErrorIs(t, err, memory.ErrInvalid)
		}
		require.Zero(t, h.Stats())
		require.Equal(t, guest.Invalid, statusOf(guest.Alloc(h.Handler(), 1, 0)))
	}
}

func TestManyThreadsAndAClose(t *testing.T) {
	r := newRig(t, open(t, "host"), 0)
	var warm, done sync.WaitGroup
	for range 8 {
		s := r.stream()
		require.NoError(t, r.AddStream(s))
		warm.Add(1)
		done.Go(func() {
			sizes := []int64{100, mib, 3 * mib}
			assert.Equal(t, guest.OK, guest.Pairs(r.handler, s.Handle(), sizes, 200))
			warm.Done()
			assert.Equal(t, guest.Closed, guest.Pairs(r.handler, s.Handle(), sizes, math.MaxInt))
		})
	}
	warm.Wait()
	require.NoError(t, r.Close())
	done.Wait()
	require.Zero(t, r.pool.Stats().Allocated)
}

// BenchmarkPairFromC reports what a warm pair from a C thread costs, over two empty
// calls from C to Go.
func BenchmarkPairFromC(b *testing.B) {
	r := newRig(b, addressonly.New(1<<40), 0)
	var random pairbench.Sizes
	sizes := make([]int64, pairbench.Cycle)
	for i := range sizes {
		sizes[i] = random.Next()
	}
	for range 10 {
		r.alloc(uint64(random.Next()), r.s)
	}
	const n = 40 * pairbench.Cycle
	var pairs, ratios []float64
	for b.Loop() {
		start := b.Elapsed()
		guest.EmptyPairs(n)
		middle := b.Elapsed()
		require.Equal(b, guest.OK, guest.Pairs(r.handler, r.s.Handle(), sizes, n))
		took := float64(b.Elapsed() - middle)
		pairs, ratios = append(pairs, took/n), append(ratios, took/float64(middle-start))
	}
	b.ReportMetric(pairbench.Median(pairs), "ns/op")
	b.ReportMetric(pairbench.Median(ratios), "x-callbacks")
}
