package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/examples/llamaserver/internal/kernels"
	"github.com/sluice/sluice/examples/llamaserver/internal/llama2c"
	"github.com/sluice/sluice/memory"
	"github.com/sluice/sluice/tensor"
)

var (
	errTooLong    = errors.New("too long for the model")
	errRunTimeout = errors.New("the request ran too long")
)

type engineConfig struct {
	device, checkpoint, tokenizer string
	pool                          memory.Config
	streams, queueLength          uint
	queueTimeout, runTimeout      time.Duration
}

// engine is one model on one device. It is safe from any goroutine.
type engine struct {
	device     device.Device
	pool       *memory.Pool
	weights    *memory.Scope
	model      *model
	tokenizer  *llama2c.Tokenizer
	gate       *gate
	scratch    int64 // what the temporaries of a step are charged
	runTimeout time.Duration

	// Requests share these in turn, since a card may have few handles. That is safe:
	// each queues its own work in order, and writes only its own tensors.
	streams []*memory.Stream
	turn    atomic.Uint64
}

func openEngine(ctx context.Context, c engineConfig) (*engine, error) {
	// The files come first, so that a mistake in them costs no wait for a driver.
	file, err := llama2c.OpenCheckpoint(c.checkpoint)
	if err != nil {
		return nil, err
	}
	defer file.Close() //nolint:errcheck // it is only read
	e := &engine{runTimeout: c.runTimeout}
	if e.tokenizer, err = llama2c.ReadTokenizer(c.tokenizer, file.Config.Vocabulary); err != nil {
		return nil, err
	}
	if e.device, err = sluice.Open(c.device); err != nil {
		return nil, err
	}
	if e.pool, err = memory.New(e.device, c.pool); err != nil {
		return nil, errors.Join(err, e.device.Close())
	}
	if err := e.load(ctx, c, file); err != nil {
		return nil, errors.Join(err, e.close())
	}
	return e, nil
}

func (e *engine) load(ctx context.Context, c engineConfig, file *llama2c.Checkpoint) (err error) {
	if err := kernels.Enable(e.pool.DeviceInfo()); err != nil {
		return err
	}
	if e.weights, err = e.pool.NewScope(memory.ScopeConfig{Name: "llama", Resident: true}); err != nil {
		return err
	}
	if e.model, err = loadModel(ctx, e.weights, file); err != nil {
		return err
	}
	requests, err := e.pool.NewScope(memory.ScopeConfig{Name: "requests"})
	if err != nil {
		return err
	}
	e.gate = newGate(requests, c.queueLength, c.queueTimeout)
	for i := range c.streams {
		s, err := e.pool.NewStream(memory.StreamConfig{Name: fmt.Sprint("decode ", i)})
		if err != nil {
			return err
		}
		e.streams = append(e.streams, s)
	}
	if err := e.warmUp(ctx); err != nil {
		return fmt.Errorf("running one step beside the weights: %w", err)
	}
	return nil
}

// close frees the weights first, so that all that the pool then reports is a leak.
func (e *engine) close() error {
	var err error
	if e.weights != nil {
		err = e.weights.Close()
	}
	return errors.Join(err, e.pool.Close(), e.device.Close())
}

// ready returns nil if a request would be let in.
func (e *engine) ready(ctx context.Context) error {
	return cmp.Or(context.Cause(e.gate.open), e.pool.Ping(ctx))
}

type completion struct {
	Text   string `json:"text"`
	Tokens int    `json:"tokens"`
}

// generate returns the text that follows prompt, in up to n tokens. n must be positive.
func (e *engine) generate(ctx context.Context, prompt string, n int64) (_ completion, err error) {
	tokens := e.tokenizer.Encode(prompt)
	// The last new token is never fed back, so it takes no position.
	held := int64(len(tokens)) - 1
	if n > e.model.Context-held {
		return completion{}, fmt.Errorf("%w: %d tokens of prompt and %d new ones, where its context has %d",
			errTooLong, held, n, e.model.Context)
	}
	request, err := e.gate.admit(ctx, e.requestBytes(held+n))
	if err != nil {
		return completion{}, err
	}
	defer func() { err = errors.Join(err, request.Close()) }() // right even with work pending

	ctx, cancel := context.WithTimeoutCause(ctx, e.runTimeout, errRunTimeout)
	defer cancel()
	stream := e.streams[e.turn.Add(1)%uint64(len(e.streams))]
	s, err := newSequence(e.model, tensor.Queue{Stream: stream, Scope: request}, held+n)
	if err != nil {
		return completion{}, err
	}
	more, err := s.complete(ctx, tokens, n)
	if err != nil {
		return completion{}, cmp.Or(context.Cause(ctx), err)
	}
	return completion{e.tokenizer.Decode(tokens[held], more), len(more)}, nil
}
