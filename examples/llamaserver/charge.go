package main

import (
	"context"
	"errors"

	"github.com/sluice/sluice/examples/llamaserver/internal/llama2c"
	"github.com/sluice/sluice/memory"
	"github.com/sluice/sluice/tensor"
)

// requestBytes returns what to admit for a sequence of so many positions.
func (e *engine) requestBytes(positions int64) int64 {
	const elementSize = 4
	c, pool := e.model.Config, e.pool
	cache := pool.ChargeGrowable(positions * c.Layers * 2 * c.KVDim() * elementSize)
	return cache + 2*pool.Charge(c.Dim*elementSize) + pool.Charge(elementSize) + e.scratch
}

// warmUp runs one step as a request would, and notes what its ops' temporaries
// take. That does not depend on the position.
func (e *engine) warmUp(ctx context.Context) (err error) {
	trial, err := e.pool.NewScope(memory.ScopeConfig{Name: "warm-up"})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, trial.Close()) }()
	s, err := newSequence(e.model, tensor.Queue{Stream: e.streams[0], Scope: trial}, 1)
	if err != nil {
		return err
	}
	e.scratch, err = tensor.MeasureScratch(s.q, func(q tensor.Queue) error {
		s.q = q
		_, err := s.complete(ctx, []llama2c.Token{llama2c.Begin}, 1)
		return err
	})
	return err
}
