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
	found, err := r.Enter("Copy", "x", 3)
	assert.NoError(t, second.Exit(err))
	assert.Equal(t, "second", found)

	r.Remove(3, "second")
	_, err = r.Enter("Copy", "x", 3)
	assert.ErrorIs(t, err, device.ErrUnavailable)
	assert.ErrorContains(t, err, "x:3: Copy")
}
