package main

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/sluice/sluice/memory"
)

var (
	errQueueFull    = errors.New("the queue is full")
	errQueueTimeout = errors.New("the request waited too long for memory")
	errShuttingDown = errors.New("the server is shutting down")
)

// gate bounds a scope's queue, in length and in time.
type gate struct {
	scope   *memory.Scope
	places  chan struct{} // has an element for each request that is in Admit
	timeout time.Duration
	// open ends, with errShuttingDown, when shut is called.
	open context.Context
	shut func()
}

func newGate(scope *memory.Scope, length uint, timeout time.Duration) *gate {
	open, cancel := context.WithCancelCause(context.Background())
	return &gate{scope, make(chan struct{}, length), timeout, open, func() { cancel(errShuttingDown) }}
}

func (g *gate) admit(ctx context.Context, bytes int64) (*memory.Scope, error) {
	if err := context.Cause(g.open); err != nil {
		return nil, err
	}
	// The place comes first, because the pool logs and counts a refused TryAdmit as
	// "out of memory", which a request that goes on to wait is not.
	select {
	case g.places <- struct{}{}:
		defer func() { <-g.places }()
	default:
		return g.admitWithoutWaiting(bytes)
	}
	wait, cancel := context.WithTimeoutCause(g.open, g.timeout, errQueueTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, cancel)()
	request, err := g.scope.Admit(wait, bytes)
	if err != nil {
		return nil, cmp.Or(context.Cause(ctx), context.Cause(wait), err)
	}
	return request, nil
}

// admitWithoutWaiting is for a request that finds no place in the queue.
func (g *gate) admitWithoutWaiting(bytes int64) (*memory.Scope, error) {
	request, err := g.scope.TryAdmit(bytes)
	if errors.As(err, new(*memory.OOMError)) && !errors.Is(err, memory.ErrTooLarge) {
		return nil, errQueueFull
	}
	return request, err
}
