package memory_test

import (
	"errors"
	"slices"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/memory"
)

// allocator is what a Pool and a Scope share.
type allocator interface {
	Alloc(*memory.Stream, int64) (memory.Buffer, error)
	AllocHost(*memory.Stream, int64) (memory.Buffer, error)
	AllocPreferL3(*memory.Stream, int64) (memory.Buffer, error)
	AllocGrowable(s *memory.Stream, size, maximum int64) (memory.Buffer, error)
	NewScope(memory.ScopeConfig) (*memory.Scope, error)
	TryAdmit(int64) (*memory.Scope, error)
}

type modelScope struct {
	*memory.Scope
	parent *modelScope
	bytes  int64 // if it was admitted
}

func (s *modelScope) within(other *modelScope) bool {
	return s != nil && (s == other || s.parent.within(other))
}

func (m *model) drawAllocator(t *rapid.T, pool int) (*modelScope, allocator) {
	if pool != 0 || len(m.scopes) == 0 || rapid.IntRange(0, 3).Draw(t, "unscoped") == 3 {
		return nil, m.rigs[pool]
	}
	s := m.drawScope(t)
	return s, s
}

func (m *model) drawScope(t *rapid.T) *modelScope {
	if len(m.scopes) == 0 {
		t.Skip("no scope")
	}
	return rapid.SampledFrom(m.scopes).Draw(t, "scope")
}

func drawBytes(t *rapid.T) int64 {
	return rapid.SampledFrom([]int64{8 * mib, 6 * mib, 5*mib + 100, 2 * mib, 300 * kib, 5 * kib, 12 * mib}).Draw(t, "bytes")
}

// refused accepts a lack of memory, and no other failure.
func refused(t *rapid.T, err error) bool {
	if errors.Is(err, device.ErrOutOfMemory) {
		return true
	}
	require.NoError(t, err)
	return false
}

func (m *model) newScope(t *rapid.T) {
	parent, from := m.drawAllocator(t, 0)
	s, err := from.NewScope(rapid.SampledFrom([]memory.ScopeConfig{
		{}, {Limit: 10 * mib}, {Guarantee: 3 * mib}, {Limit: 8 * mib, Guarantee: 5 * mib},
	}).Draw(t, "config"))
	if !refused(t, err) {
		m.scopes = append(m.scopes, &modelScope{s, parent, 0})
	}
}

func (m *model) admit(t *rapid.T) {
	parent, from := m.drawAllocator(t, 0)
	bytes := drawBytes(t)
	if s, err := from.TryAdmit(bytes); !refused(t, err) {
		m.scopes = append(m.scopes, &modelScope{s, parent, bytes})
	}
}

func (m *model) resize(t *rapid.T) {
	s, bytes := m.drawScope(t), drawBytes(t)
	if s.bytes == 0 {
		require.ErrorIs(t, s.Resize(bytes), memory.ErrInvalid)
	} else if !refused(t, s.Resize(bytes)) {
		s.bytes = bytes
	}
}

func (m *model) closeScope(t *rapid.T) {
	closed := m.drawScope(t)
	require.NoError(t, closed.Close())
	m.scopes = slices.DeleteFunc(m.scopes, func(s *modelScope) bool { return s.within(closed) })
	m.live = slices.DeleteFunc(m.live, func(b modelBuffer) bool {
		if b.scope.within(closed) {
			require.ErrorIs(t, b.Free(), memory.ErrFreed)
		}
		return b.scope.within(closed)
	})
	if rapid.Bool().Draw(t, "admit the next") { // onto memory whose work is still queued
		m.admit(t)
	}
}

func (m *model) checkScopes(t *rapid.T) {
	var admitted int64
	for _, s := range m.scopes {
		var want memory.ScopeStats
		for _, b := range m.live {
			switch {
			case !b.scope.within(s):
			case b.host:
				want.HostAllocated += b.Size()
			case b.l3:
				want.L3Allocated += b.Size()
			default:
				want.Allocated += b.Size()
			}
		}
		st := s.Stats()
		require.Equal(t, want, memory.ScopeStats{Allocated: st.Allocated, HostAllocated: st.HostAllocated, L3Allocated: st.L3Allocated})
		require.GreaterOrEqual(t, st.Charged, max(st.Allocated, st.Admitted))
		if st.Limit > 0 {
			require.LessOrEqual(t, st.Charged, st.Limit)
		}
		childless := !slices.ContainsFunc(m.scopes, func(other *modelScope) bool { return other.parent == s })
		if childless && st.Allocated == 0 {
			require.Zero(t, st.Charged)
		}
		if st.SetAside > 0 {
			require.GreaterOrEqual(t, st.SetAside, s.bytes)
			admitted += s.bytes
		}
	}
	require.Equal(t, admitted, m.rigs[0].Stats().Admitted)
}
