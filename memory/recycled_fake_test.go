//go:build fake

package memory_test

import (
	"errors"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/fake"
	"github.com/sluice/sluice/memory"
)

// shelf keeps what is given back to a driver, for the next call that asks for the same size.
type shelf[T device.Addr | device.Physical | []byte] struct {
	mu     sync.Mutex
	bySize map[int64][]T
	reused int
}

func (s *shelf[T]) take(size int64, fresh func(int64) (T, error)) (T, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	kept := s.bySize[size]
	if len(kept) == 0 {
		return fresh(size)
	}
	s.bySize[size] = kept[1:]
	s.reused++
	return kept[0], nil
}

func (s *shelf[T]) put(item T, size int64) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.bySize == nil {
		s.bySize = make(map[int64][]T)
	}
	s.bySize[size] = append(s.bySize[size], item)
	return nil
}

func (s *shelf[T]) empty(free func(T, int64) error) (err error) {
	for size, kept := range s.bySize {
		for _, item := range kept {
			err = errors.Join(err, free(item, size))
		}
	}
	return err
}

// recycling is a driver that hands freed memory out again with its bytes, as a real one may.
type recycling struct {
	device.Device
	caps     device.Capabilities
	main, l3 shelf[device.Addr]
	handles  shelf[device.Physical]
	pinned   shelf[[]byte]
}

func (d *recycling) Capabilities() device.Capabilities       { return d.caps }
func (d *recycling) Alloc(size int64) (device.Addr, error)   { return d.main.take(size, d.Device.Alloc) }
func (d *recycling) Free(addr device.Addr, size int64) error { return d.main.put(addr, size) }
func (d *recycling) reused() int {
	return d.main.reused + d.l3.reused + d.handles.reused + d.pinned.reused
}

func newRecycling(t *testing.T, dev device.Device) *recycling {
	own := dev.Capabilities()
	d := &recycling{Device: dev, caps: own}
	d.caps.Pinned = &device.PinnedMemory{
		Alloc: func(size int64) ([]byte, error) { return d.pinned.take(size, own.Pinned.Alloc) },
		Free:  func(b []byte) error { return d.pinned.put(b, int64(len(b))) },
	}
	if own.L3 != nil {
		l3 := *own.L3
		l3.Alloc, l3.Free = func(size int64) (device.Addr, error) { return d.l3.take(size, own.L3.Alloc) }, d.l3.put
		d.caps.L3 = &l3
		t.Cleanup(func() { assert.NoError(t, d.l3.empty(own.L3.Free)) })
	}
	if own.Virtual != nil {
		vm, sizes := *own.Virtual, new(sync.Map)
		vm.Create = func(size int64) (device.Physical, error) {
			handle, err := d.handles.take(size, own.Virtual.Create)
			sizes.Store(handle, size)
			return handle, err
		}
		vm.Release = func(handle device.Physical) error {
			size, _ := sizes.Load(handle)
			return d.handles.put(handle, size.(int64))
		}
		d.caps.Virtual = &vm
	}
	t.Cleanup(func() {
		assert.NoError(t, d.main.empty(dev.Free))
		assert.NoError(t, d.pinned.empty(func(b []byte, _ int64) error { return own.Pinned.Free(b) }))
		assert.NoError(t, d.handles.empty(func(handle device.Physical, _ int64) error { return own.Virtual.Release(handle) }))
	})
	return d
}

// onDevice returns a rig with another pool, on a device that stands for the rig's own.
func (r simRig) onDevice(dev device.Device) *rig {
	other := *r.rig
	pool, err := memory.New(dev, memory.Config{})
	require.NoError(r.t, err)
	r.t.Cleanup(func() { assert.NoError(r.t, pool.Close()) })
	other.Pool = pool
	return &other
}

func TestMemoryThatComesBackFromTheDriverHoldsNoScopesBytes(t *testing.T) {
	for _, c := range []struct {
		name, alice, bob string
		otherPool        bool
	}{
		{"to another scope", "scope", "scope", false},
		{"to another request", "request", "request", false},
		{"to the pool itself", "scope", "pool", false},
		{"from a pool that had no scopes yet", "pool", "scope", false},
		{"to a scope of another pool", "scope", "scope", true},
		{"from another pool with no scopes", "pool", "scope", true},
		{"to another pool with no scopes", "scope", "pool", true},
	} {
		for _, face := range []fake.Face{fake.CUDA, fake.XPU5} {
			t.Run(c.name+"/"+face.String(), func(t *testing.T) {
				for _, w := range ways {
					base := newSimRigOn(t, fake.Config{Face: face}, everything, memory.Config{})
					dev := newRecycling(t, base.dev)
					r := base.onDevice(dev)
					s := r.stream()
					alice, end := owners[c.alice](r)
					b, err := w.get(alice, s)
					require.NoError(t, err)
					next, err := alice.Alloc(s, 512)
					require.NoError(t, errors.Join(err, s.Fill(b, secret), s.Fill(next, secret), b.Free(), next.Free()))
					end()
					require.NoError(t, r.Trim(r.ctx))

					if c.otherPool {
						r = base.onDevice(dev)
						s = r.stream()
					}
					bob, end := owners[c.bob](r)
					b, err = w.get(bob, s)
					require.NoError(t, err)
					require.Positive(t, dev.reused(), w.name)
					next = r.allocIn(bob, s, 512) // This is a hit after a small one.
					r.requirePrivate(s, b)
					r.requirePrivate(s, next)
					r.free(b, next)
					end()
				}
			})
		}
	}
}

func TestStagingThatComesBackFromTheDriverHoldsNoScopesBytes(t *testing.T) {
	for name, owner := range owners {
		t.Run(name, func(t *testing.T) {
			base := newSimRig(t, everything, memory.Config{})
			dev := newRecycling(t, base.dev)
			first, second := base.onDevice(dev), base.onDevice(dev)
			s, alice := first.stream(), first.scope(first, memory.ScopeConfig{})
			require.NoError(t, s.Upload(first.ctx, first.allocIn(alice, s, kib), noise(1, kib)))
			size := first.Stats().StagingReserved
			require.NoError(t, errors.Join(alice.Close(), first.Trim(first.ctx)))

			bob, end := owner(second)
			s = second.stream()
			b, err := bob.AllocHost(s, size)
			require.NoError(t, err)
			require.Positive(t, dev.pinned.reused)
			second.requirePrivate(s, b)
			second.free(b)
			end()
		})
	}
}
