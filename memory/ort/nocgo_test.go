//go:build !cgo

package ort

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/host"
	"github.com/sluice/sluice/memory"
)

func TestWithoutCgo(t *testing.T) {
	dev, err := host.Open()
	require.NoError(t, err)
	defer func() { assert.NoError(t, dev.Close()) }()
	pool, err := memory.New(dev, memory.Config{})
	require.NoError(t, err)
	defer func() { assert.NoError(t, pool.Close()) }()
	scope, err := pool.NewScope(memory.ScopeConfig{})
	require.NoError(t, err)
	s, err := pool.NewStream(memory.StreamConfig{})
	require.NoError(t, err)

	_, err = New("libonnxruntime.so", scope, s)
	assert.ErrorIs(t, err, device.ErrUnavailable)
	assert.ErrorContains(t, err, "CGO_ENABLED=0")
}
