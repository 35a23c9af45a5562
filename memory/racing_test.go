//go:build fake

package memory_test

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/fake"
	"github.com/sluice/sluice/memory"
)

// melee is a few streams, requests and buffers, on which goroutines make any call
// at any time, whatever the others have just closed or freed.
type melee struct {
	simRig
	model    *memory.Scope
	streams  [3]atomic.Pointer[memory.Stream]
	requests [3]atomic.Pointer[memory.Scope]
	buffers  [8]atomic.Pointer[memory.Buffer]
}

func (m *melee) step(random *rand.Rand) error {
	stream, request, slot := &m.streams[random.IntN(3)], &m.requests[random.IntN(3)], &m.buffers[random.IntN(8)]
	s, in, b, size := stream.Load(), request.Load(), *slot.Load(), 1+random.Int64N(512<<random.IntN(15))
	replace := func(b memory.Buffer, err error) error { return errors.Join(err, slot.Swap(&b).Free()) }
	ctx, cancel := context.WithTimeout(m.ctx, time.Millisecond)
	defer cancel()
	switch random.IntN(16) {
	case 0, 1:
		return replace(in.Alloc(s, size))
	case 2:
		return replace(m.model.Alloc(s, size))
	case 3, 4:
		return replace(in.AllocGrowable(s, size, 12*mib))
	case 5, 6:
		return errorOf(b.Grow(b.Size() + size))
	case 7, 8:
		return s.Launch(func(h device.Stream) error { return fake.Kernel(h, nil, fake.Write(b.Addr(), b.Size())) }, b.Write())
	case 9:
		release, err := s.Lend(b.Read())
		if err != nil {
			return err
		}
		defer release()
		return errors.Join(b.Free(), in.Close())
	case 10:
		return in.Resize(3 * size)
	case 11, 12:
		next, err := m.model.Admit(ctx, 8*mib+size)
		if err != nil {
			return err
		}
		return request.Swap(next).Close()
	case 13:
		next, err := m.NewStream(memory.StreamConfig{})
		if err != nil {
			return err
		}
		return stream.Swap(next).Close()
	case 14:
		return m.Trim(ctx)
	}
	rec, err := m.NewRecorder(io.Discard, memory.RecorderConfig{})
	if err != nil {
		return err
	}
	m.Holdings()
	m.Stats()
	return errors.Join(replace(m.Alloc(s, size)), rec.Close())
}

func TestRequestsRaceWithEveryClose(t *testing.T) {
	expected := []error{
		memory.ErrClosed, memory.ErrFreed, memory.ErrInvalid, memory.ErrConflict, device.ErrOutOfMemory, context.DeadlineExceeded,
	}
	for seed := range uint64(12) {
		config := memory.Config{AllocTimeout: time.Millisecond, IdleTimeout: time.Millisecond, CloseTimeout: time.Minute, NoVirtualMemory: seed%4 == 3}
		m := &melee{simRig: newSimRigOn(t, fake.Config{Memory: 64 * mib, Seed: seed}, everything, config)}
		m.model = m.scope(m, memory.ScopeConfig{Limit: 56 * mib, Guarantee: int64(seed%2) * 16 * mib})
		for i := range m.streams {
			m.streams[i].Store(m.stream())
			m.requests[i].Store(m.admit(m.model, 8*mib))
		}
		for i := range m.buffers {
			m.buffers[i].Store(new(memory.Buffer))
		}
		var done sync.WaitGroup
		for i := range uint64(4) {
			done.Go(func() {
				random := rand.New(rand.NewPCG(seed, i))
				for range 300 {
					err := m.step(random)
					assert.True(t, err == nil || slices.ContainsFunc(expected, func(e error) bool { return errors.Is(err, e) }), "seed %d: %v", seed, err)
				}
				if seed%3 == 0 { // while the others go on
					if err := m.Close(); err != nil {
						assert.IsType(t, new(memory.LeakError), err, "seed %d: %v", seed, err)
					}
				}
			})
		}
		done.Wait()
		m.closeScopes(m.model)
		for i := range m.buffers {
			_ = m.buffers[i].Load().Free() // most went with their scope
		}
		if seed%3 != 0 { // the counters must have come back to where all of the limit can be had
			require.NoError(t, m.Trim(m.ctx))
			whole, err := m.Admit(m.ctx, 64*mib)
			require.NoError(t, err)
			m.closeScopes(whole, m.scope(whole, memory.ScopeConfig{Guarantee: 64 * mib}))
		}
		require.NoError(t, m.Close())
		requireEmpty(t, m.Stats())
	}
}
