//go:build fake

package memory_test

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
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

const (
	// A mark is markPrefix and an owner's number, at every markStride bytes of a buffer.
	markPrefix = 0x5eed5eed << 32
	markStride = 512
)

// tenants is goroutines that each serve requests, and close each other's scopes and streams.
// Their kernels look for the marks of other owners.
type tenants struct {
	simRig
	seed    uint64
	owners  atomic.Uint64
	models  [2]atomic.Pointer[memory.Scope]
	streams [3]atomic.Pointer[memory.Stream]
	latest  atomic.Pointer[memory.Scope]
}

// marker is a scope, and the mark that it writes.
type marker struct {
	*memory.Scope
	mark uint64
}

// marked is a buffer whose first done bytes have its owner's mark.
type marked struct {
	memory.Buffer
	mark uint64
	done int64
}

func (m *tenants) newMarker(sc *memory.Scope) marker { return marker{sc, markPrefix | m.owners.Add(1)} }

func (m *tenants) check(err error) bool {
	expected := []error{
		memory.ErrClosed, memory.ErrFreed, memory.ErrInvalid, memory.ErrTooLarge, device.ErrOutOfMemory, context.DeadlineExceeded,
	}
	if m.seed%5 == 4 {
		expected = append(expected, device.ErrDeviceLost)
	}
	assert.True(m.t, err == nil || slices.ContainsFunc(expected, func(e error) bool { return errors.Is(err, e) }), "%v", err)
	return err == nil
}

// touch queues a kernel that checks the buffer's bytes, and marks them.
func (m *tenants) touch(s *memory.Stream, b *marked) {
	mark, done := b.mark, int(b.done)
	kernel := func(mem [][]byte) {
		for at := 0; at+8 <= len(mem[0]); at += markStride {
			got := binary.LittleEndian.Uint64(mem[0][at:])
			if got != mark && (got>>32 == markPrefix>>32 || at+8 <= done) {
				m.t.Errorf("owner %#x found %#x at byte %d of %d, of which it had marked %d", mark, got, at, len(mem[0]), done)
				return
			}
			binary.LittleEndian.PutUint64(mem[0][at:], mark)
		}
	}
	if m.check(s.Launch(func(h device.Stream) error { return fake.Kernel(h, kernel, fake.Write(b.Addr(), b.Size())) }, b.Write())) {
		b.done = b.Size()
	}
}

func (m *tenants) replaceModel(random *rand.Rand, i int) {
	config := memory.ScopeConfig{Name: fmt.Sprint(i), Limit: 28 * mib, Granular: random.IntN(3) == 0, Guarantee: int64(m.seed%2) * 4 * mib}
	if model, err := m.NewScope(config); m.check(err) {
		m.check(m.models[i].Swap(model).Close())
	}
}

func (m *tenants) serve(random *rand.Rand) {
	model, bytes := m.models[random.IntN(2)].Load(), 1+random.Int64N(12*mib>>random.IntN(4))
	ctx, cancel := context.WithTimeout(m.ctx, time.Duration(random.Int64N(int64(10*time.Millisecond))))
	defer cancel()
	request, err := model.Admit(ctx, bytes)
	if random.IntN(4) == 0 { // It may as well be a plain scope, in the main heap.
		_ = request.Close()
		request, err = model.NewScope(memory.ScopeConfig{})
	}
	if !m.check(err) {
		return
	}
	defer func() { m.check(request.Close()) }()
	m.latest.Store(request)
	owners := []marker{m.newMarker(request)}
	var buffers [4]marked
	for range 12 {
		in, b, s := owners[random.IntN(len(owners))], &buffers[random.IntN(4)], m.streams[random.IntN(3)].Load()
		size := 1 + random.Int64N(1+bytes>>random.IntN(5))
		use := func(next memory.Buffer, err error) {
			if m.check(err) {
				m.check(b.Free())
				*b = marked{Buffer: next, mark: in.mark}
				m.touch(s, b)
			}
		}
		switch random.IntN(14) {
		case 0, 1, 2:
			use(in.Alloc(s, size))
		case 3, 4:
			use(in.AllocGrowable(s, 1+size/4, size<<random.IntN(3)))
		case 5, 6:
			b.Buffer, err = b.Grow(b.Size() + size/4)
			m.check(err)
			m.touch(s, b)
		case 7:
			m.touch(s, b)
		case 8:
			m.check(b.Free())
		case 9, 10:
			m.check(in.Resize(2 * size))
		case 11:
			if inner, err := in.TryAdmit(size); m.check(err) {
				owners = append(owners, m.newMarker(inner))
			}
		case 12:
			if release, err := s.Lend(b.Read()); m.check(err) {
				m.check(b.Free())
				m.check(in.Close())
				m.disturb(random)
				release()
			}
		default:
			m.disturb(random)
		}
	}
}

func (m *tenants) disturb(random *rand.Rand) {
	switch random.IntN(8) {
	case 0:
		m.replaceModel(random, random.IntN(2))
	case 1, 2:
		m.check(m.latest.Load().Close())
	case 3, 4:
		m.check(m.latest.Load().Resize(1 + random.Int64N(8*mib)))
	case 5:
		m.check(m.Trim(m.ctx))
	default:
		if s, err := m.NewStream(memory.StreamConfig{}); m.check(err) {
			m.check(m.streams[random.IntN(3)].Swap(s).Close())
		}
	}
}

func TestRacingTenantsKeepTheirBytesToThemselves(t *testing.T) {
	for seed := range uint64(10) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			config := memory.Config{AllocTimeout: 2 * time.Millisecond, IdleTimeout: 5 * time.Millisecond, CloseTimeout: time.Minute}
			mix := []mix{everything, everything, noVirtual, noWait, everything, noQuery, everything}[seed%7]
			m := &tenants{simRig: newSimRigOn(t, fake.Config{Memory: 40 * mib, Seed: seed}, mix, config), seed: seed}
			for i := range m.streams {
				m.streams[i].Store(m.stream())
			}
			for i := range m.models {
				m.replaceModel(rand.New(rand.NewPCG(seed, 0)), i)
			}
			var done sync.WaitGroup
			for i := range uint64(6) {
				done.Go(func() {
					random := rand.New(rand.NewPCG(seed, i))
					for n := range 12 {
						if seed%5 == 4 && i == 0 && n == 8 {
							m.kill()
						}
						m.serve(random)
					}
				})
			}
			done.Wait()
			m.closeScopes(m.models[0].Load(), m.models[1].Load())
			if seed%5 == 4 {
				require.ErrorIs(t, m.Ping(m.ctx), device.ErrDeviceLost)
				require.ErrorIs(t, m.Close(), device.ErrDeviceLost)
				return
			}
			require.NoError(t, m.Trim(m.ctx))
			whole, err := m.Admit(m.ctx, 40*mib)
			require.NoError(t, err, "some counter has not come back")
			m.closeScopes(whole)
			require.NoError(t, m.Close())
			requireEmpty(t, m.Stats())
		})
	}
}
