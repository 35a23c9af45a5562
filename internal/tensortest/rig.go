// Package tensortest is the rig for the tests of tensors and ops.
package tensortest

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/memory"
	"github.com/sluice/sluice/tensor"
)

// Rig is a pool with a stream and a scope. At its end the test fails if any
// tensor was not freed.
type Rig struct {
	T    *testing.T
	Dev  device.Device
	Pool *memory.Pool
	tensor.Queue
}

// New makes a rig on a device.
func New(t *testing.T, spec string) *Rig {
	dev, err := sluice.Open(spec)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, dev.Close()) })
	pool, err := memory.New(dev, memory.Config{})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, pool.Close()) })
	r := &Rig{T: t, Dev: dev, Pool: pool}
	r.Scope, err = pool.NewScope(memory.ScopeConfig{Name: "test"})
	require.NoError(t, err)
	r.Queue = r.NewQueue()
	return r
}

// OnEach runs test on the host and any real card, or with the fake tag on each
// simulated kind of device.
func OnEach(t *testing.T, test func(*testing.T, *Rig)) {
	for name, claim := range targets() {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, New(t, claim(t)))
		})
	}
}

// NewQueue returns a queue with another stream.
func (r *Rig) NewQueue() tensor.Queue {
	s, err := r.Pool.NewStream(memory.StreamConfig{})
	require.NoError(r.T, err)
	return tensor.Queue{Stream: s, Scope: r.Scope}
}

// Keep takes the results of a call that makes a tensor, and frees it at the end.
func (r *Rig) Keep(t tensor.Tensor, err error) tensor.Tensor {
	r.T.Helper()
	require.NoError(r.T, err)
	r.T.Cleanup(func() { assert.NoError(r.T, t.Free()) })
	return t
}

// Must is Keep for a view, or for a tensor that the test frees.
func (r *Rig) Must(t tensor.Tensor, err error) tensor.Tensor {
	r.T.Helper()
	require.NoError(r.T, err)
	return t
}

// Empty makes a tensor that is freed at the end.
func (r *Rig) Empty(dtype tensor.DType, shape ...int64) tensor.Tensor {
	r.T.Helper()
	return r.Keep(tensor.New(r.Queue, dtype, shape...))
}

// Put uploads a tensor that is freed at the end.
func Put[T tensor.Element](r *Rig, data []T, shape ...int64) tensor.Tensor {
	r.T.Helper()
	return r.Keep(tensor.FromSlice(r.T.Context(), r.Queue, data, shape...))
}

// Get downloads a tensor.
func Get[T tensor.Element](r *Rig, t tensor.Tensor) []T {
	r.T.Helper()
	data, err := tensor.ToSlice[T](r.T.Context(), r.Stream, t)
	require.NoError(r.T, err)
	return data
}

// Refused requires an error that matches memory.ErrInvalid and names the cause.
func (r *Rig) Refused(cause string, err error) {
	r.T.Helper()
	require.ErrorIs(r.T, err, memory.ErrInvalid)
	require.ErrorContains(r.T, err, cause)
}

// Err keeps only the error of a call.
func Err[T any](_ T, err error) error { return err }
