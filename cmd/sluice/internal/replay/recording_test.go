package replay_test

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/cmd/sluice/internal/replay"
	"github.com/sluice/sluice/cmd/sluice/internal/trace"
	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/internal/addressonly"
	"github.com/sluice/sluice/internal/bytesize"
	"github.com/sluice/sluice/memory"
)

const kib, mib = bytesize.KiB, bytesize.MiB

// rig is a pool whose recordings the tests read back and replay.
type rig struct {
	*memory.Pool
	t *testing.T
}

// roomyRig is on a device of addresses only, where sizes cost nothing.
func roomyRig(t *testing.T, config memory.Config) *rig {
	pool, err := memory.New(addressonly.New(1<<40), config)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, pool.Close()) })
	return &rig{pool, t}
}

func (r *rig) stream() *memory.Stream {
	s, err := r.NewStream(memory.StreamConfig{})
	require.NoError(r.t, err)
	return s
}

func (r *rig) alloc(s *memory.Stream, size int64) memory.Buffer {
	b, err := r.Alloc(s, size)
	require.NoError(r.t, err)
	return b
}

func (r *rig) free(b memory.Buffer) { require.NoError(r.t, b.Free()) }

func (r *rig) admit(size int64) *memory.Scope {
	request, err := r.TryAdmit(size)
	require.NoError(r.t, err)
	return request
}

func (r *rig) record(w io.Writer, config memory.RecorderConfig) *memory.Recorder {
	rec, err := r.NewRecorder(w, config)
	require.NoError(r.t, err)
	return rec
}

func (r *rig) churn(s *memory.Stream, pairs int) {
	for range pairs {
		r.free(r.alloc(s, kib))
	}
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

// busy allocates, grows and frees at random, in and out of requests, until it has made steps.
func (r *rig) busy(seed uint64, steps int) {
	random, s := rand.New(rand.NewPCG(seed, 0)), r.stream()
	request := r.admit(1 << 30)
	defer func() { assert.NoError(r.t, request.Close()) }()
	var live [8]memory.Buffer
	for range steps {
		b, size := &live[random.IntN(len(live))], 1+random.Int64N(64*kib)
		err := b.Free()
		assert.NoError(r.t, err)
		switch random.IntN(50) {
		case 0:
			if *b, err = request.AllocGrowable(s, size, mib); err == nil {
				*b, err = b.Grow(2 * size)
			}
		case 1, 2, 3, 4, 5, 6, 7, 8, 9:
			*b, err = request.Alloc(s, size)
		default:
			*b, err = r.Alloc(s, size)
		}
		assert.NoError(r.t, err)
	}
	for _, b := range live {
		assert.NoError(r.t, b.Free())
	}
}

func TestRecordingHasThePoolsPeak(t *testing.T) {
	for seed := range uint64(8) {
		r := roomyRig(t, memory.Config{NoVirtualMemory: seed%2 == 0})
		var workers sync.WaitGroup
		work := func(steps int) {
			for i := range uint64(4) {
				workers.Go(func() { r.busy(4*seed+i, steps) })
			}
		}
		s := r.stream()
		r.churn(s, 1000) // which earns it credit
		weights := r.alloc(s, 100)
		r.ResetPeaks()

		var text bytes.Buffer
		rec := r.record(&text, memory.RecorderConfig{})
		work(2000)
		r.churn(s, 1000)
		workers.Wait()
		require.NoError(t, rec.Close())
		tr, err := trace.Read("recording", &text)
		require.NoError(t, err)
		require.Equal(t, r.Stats().PeakAllocated, tr.PeakLive)
		require.Len(t, tr.Leftover, 1)

		// A recording may also begin and end in the midst of things.
		work(2000)
		for range 5 {
			rec = r.record(&text, memory.RecorderConfig{})
			r.churn(s, 100)
			require.NoError(t, rec.Close())
			_, err = trace.Read("recording", &text)
			require.NoError(t, err)
		}
		workers.Wait()
		r.free(weights)
		require.Zero(t, r.Stats().Allocated)
	}
}

// serve ends each of its jobs' buffers in one of the ways that there are.
func (r *rig) serve(seed uint64, jobs int) (err error) {
	random := rand.New(rand.NewPCG(seed, 0))
	job := func(open func() (*memory.Scope, error)) (err error) {
		s, err := r.NewStream(memory.StreamConfig{})
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, s.Close()) }()
		sc, err := open()
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, sc.Close()) }()
		for range 20 {
			size := 1 + random.Int64N(64*kib)
			b, err := sc.Alloc(s, size)
			if err != nil {
				return err
			}
			switch random.IntN(8) {
			case 0:
				err = s.Launch(func(device.Stream) error { return b.Free() }, b.Write())
			case 1:
				var release func()
				if release, err = s.Lend(b.Write()); err == nil {
					defer release()
					err = b.Free()
				}
			case 2:
				if b, err = sc.AllocGrowable(s, size, 3*mib); err == nil {
					_, err = b.Grow(40 * size)
				}
			case 3, 4:
				err = b.Free()
			}
			if err != nil {
				return err
			}
		}
		if random.IntN(2) == 0 { // before its buffers
			return s.Close()
		}
		return nil
	}
	for range jobs {
		err = errors.Join(err,
			job(func() (*memory.Scope, error) { return r.Admit(r.t.Context(), 128*mib) }),
			job(func() (*memory.Scope, error) {
				return r.NewScope(memory.ScopeConfig{Name: "model", Guarantee: int64(seed%2) * mib})
			}))
	}
	return err
}

func TestRecordingReplaysWithTheSamePeak(t *testing.T) {
	for seed := range uint64(4) {
		r := roomyRig(t, memory.Config{NoVirtualMemory: seed%2 == 0})
		var text bytes.Buffer
		rec := r.record(&text, memory.RecorderConfig{})
		var workers sync.WaitGroup
		for i := range uint64(4) {
			workers.Go(func() { assert.NoError(t, r.serve(seed*i, 20)) })
		}
		for range 100 { // as a scrape would
			r.Holdings()
			r.Accounts()
			r.Stats()
		}
		workers.Wait()
		require.NoError(t, rec.Close())

		tr, err := trace.Read("recording", &text)
		require.NoError(t, err)
		require.Empty(t, tr.Leftover)
		require.LessOrEqual(t, tr.Streams, 4)
		result, err := replay.Run(t.Context(), tr, replay.Config{})
		require.NoError(t, err)
		require.Equal(t, r.Stats().PeakAllocated, result.PeakLive)
	}
}

func TestRecordingsBeginAndEndAmidRequests(t *testing.T) {
	r := roomyRig(t, memory.Config{})
	s := r.stream()
	var workers sync.WaitGroup
	defer workers.Wait()
	for seed := range uint64(4) {
		workers.Go(func() { assert.NoError(t, r.serve(seed, 20)) })
	}
	for range 50 {
		var text bytes.Buffer
		rec := r.record(&text, memory.RecorderConfig{})
		r.churn(s, 10)
		require.NoError(t, rec.Close())
		_, err := trace.Read("recording", &text)
		require.NoError(t, err)
	}
}

func TestSlowWriterGetsAWholePrefix(t *testing.T) {
	r := roomyRig(t, memory.Config{})
	s, release := r.stream(), make(chan struct{})
	var text bytes.Buffer
	rec := r.record(writerFunc(func(p []byte) (int, error) {
		<-release
		return text.Write(p)
	}), memory.RecorderConfig{Backlog: 4 * kib})
	r.churn(s, 10_000)
	close(release)
	require.ErrorIs(t, rec.Close(), memory.ErrBacklog)
	require.InDelta(t, 4*kib, text.Len(), 200)
	require.Contains(t, text.String(), "stopped early")
	_, err := trace.Read("recording", &text)
	require.NoError(t, err)
	require.Zero(t, r.Stats().Allocated)
}
