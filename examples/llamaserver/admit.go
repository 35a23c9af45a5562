package main

import (
	"cmp"
	"context"
	"errors"
	"math"
	"time"

	"github.com/sluice/sluice/examples/llamaserver/internal/llama2c"
	"github.com/sluice/sluice/memory"
)

var (
	errQueueFull    = errors.New("the queue is full")
	errQueueTimeout = errors.New("the request waited too long for memory")
	errShuttingDown = errors.New("the server is shutting down")
)

// minAlignment is the least that the pool rounds a buffer up to.
const minAlignment = 512

// requestBytes returns what a sequence of so many positions is charged, by the
// rules under "What to ask for" in docs/serving.md.
func requestBytes(pool *memory.Pool, c llama2c.Config, positions int64) int64 {
	const elementSize = 4
	info := pool.Device()
	charge := func(lengths ...int64) (bytes int64) {
		for _, n := range lengths {
			bytes += roundUp(n*elementSize+info.Padding, max(minAlignment, info.Alignment))
		}
		return bytes
	}
	cache := charge(positions * c.Layers * 2 * c.KVDim())
	if granule := pool.Granule(); granule > 0 {
		cache = roundUp(cache, granule) + granule
	}
	// An op frees its temporaries in no particular order, so they all count. They
	// are gone before the next op starts.
	temporaries := max(
		charge(c.Dim, c.Dim, c.KVDim()),                    // Project, and so Attention
		charge(c.Dim, c.Hidden, c.Hidden, c.Hidden, c.Dim), // FeedForward
		charge(c.Dim, c.Vocabulary),                        // Predict
	)
	return cache + charge(c.Dim, c.Dim, 1) + temporaries
}

func roundUp(n, unit int64) int64 { return (n + unit - 1) / unit * unit }

// roomForRequests returns the largest request that fits beside all that the pool
// holds. The pool cannot know that weights stay, so it would let a larger one wait
// for them, ahead of all others. As a scope's limit, this makes it ErrTooLarge.
func roomForRequests(pool *memory.Pool, config memory.Config) int64 {
	info := pool.Device()
	capacity := min(cmp.Or(config.Limit, math.MaxInt64), cmp.Or(info.Memory, math.MaxInt64))
	room := capacity - pool.Stats().Reserved
	if granule := pool.Granule(); granule > 0 {
		return room - room%granule
	}
	return room - info.Padding - max(minAlignment, info.Alignment)
}

// gate bounds a scope's queue, in length and in time.
type gate struct {
	scope   *memory.Scope
	places  chan struct{} // has an element for each request that waits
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
	request, err := g.scope.TryAdmit(bytes)
	if errors.Is(err, memory.ErrTooLarge) || !errors.As(err, new(*memory.OOMError)) {
		return request, err
	}
	select {
	case g.places <- struct{}{}:
		defer func() { <-g.places }()
	default:
		return nil, errQueueFull
	}
	wait, cancel := context.WithTimeoutCause(g.open, g.timeout, errQueueTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, cancel)()
	if request, err = g.scope.Admit(wait, bytes); err != nil {
		return nil, cmp.Or(context.Cause(ctx), context.Cause(wait), err)
	}
	return request, nil
}
