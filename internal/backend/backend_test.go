package backend_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/internal/backend"
)

func TestTheLastCallReleasesOnce(t *testing.T) {
	failed, releases := errors.New("release failed"), 0
	g := backend.NewGuard("x:0", func() error { releases++; return failed })
	assert.ErrorIs(t, g.EnterUnbind(true), device.ErrInvalid, "nothing is bound")
	require.NoError(t, g.Enter(nil))
	require.NoError(t, g.Enter(nil))
	g.Bound()

	assert.NoError(t, g.Close())
	assert.ErrorIs(t, g.Enter(nil), device.ErrUnavailable)
	assert.NoError(t, g.Exit(nil))
	assert.Error(t, g.EnterUnbind(false))
	require.NoError(t, g.EnterUnbind(true))
	assert.Zero(t, releases)
	assert.ErrorIs(t, g.Exit(nil), failed)
	assert.NoError(t, g.Close())
	assert.Equal(t, 1, releases)
}

func TestRegistryFindsAnyOpenDevice(t *testing.T) {
	var r backend.Registry[string]
	first, second := backend.NewGuard("x:3", nil), backend.NewGuard("x:3", nil)
	r.Add(3, first, "first")
	r.Add(3, second, "second")
	require.NoError(t, first.Close())
	failed := errors.New("the copy failed")
	assert.Equal(t, failed, r.Between("Copy", "x", 3, 3, func(to, from string) error {
		assert.Equal(t, []string{"second", "second"}, []string{to, from})
		return failed
	}))

	r.Remove(3, "second")
	err := r.Between("Copy", "x", 3, 3, nil)
	assert.ErrorIs(t, err, device.ErrUnavailable)
	assert.ErrorContains(t, err, "x:3: Copy")
}

func TestBothCardsOutliveAPeerCopy(t *testing.T) {
	var r backend.Registry[*backend.Guard]
	releases := 0
	for index := range 2 {
		g := backend.NewGuard("x", func() error { releases++; return nil })
		r.Add(index, g, g)
	}
	assert.ErrorContains(t, r.Between("Copy", "x", 0, 2, nil), "x:2: Copy")
	assert.NoError(t, r.Between("Copy", "x", 0, 1, func(to, from *backend.Guard) error {
		err := errors.Join(to.Close(), from.Close())
		assert.Zero(t, releases)
		return err
	}))
	assert.Equal(t, 2, releases)
}
