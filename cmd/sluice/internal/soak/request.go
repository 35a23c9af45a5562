package soak

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"time"

	"github.com/sluice/sluice/memory"
)

// request is one that has been admitted.
type request struct {
	*server
	plan
	scope  *memory.Scope
	kv     block
	blocks uint64 // made so far
	probes probes
}

// serve takes request n from its arrival to its end. Its client leaves when
// clients ends, and work ends only after a failure.
func (s *server) serve(work, clients context.Context, n int64) error {
	row := s.Load[n%int64(len(s.Load))]
	r := request{server: s, plan: newPlan(&s.Config, n, row), probes: probes{server: s}}
	outcome, err := r.live(work, clients)
	if err != nil {
		return fmt.Errorf("request %d (%d + %d tokens, %d bytes): %w", n+1, row.Context, row.Generated, r.need, err)
	}
	s.tally.update(func() { *outcome++ })
	return nil
}

// live returns the counter that the request belongs in.
func (r *request) live(work, clients context.Context) (outcome *int64, err error) {
	t := &r.tally
	waiting := clients
	if r.patience > 0 {
		var usual time.Duration
		t.update(func() { usual = t.lastWait })
		var cancel context.CancelFunc
		waiting, cancel = context.WithTimeout(clients, time.Duration(r.patience*float64(usual)))
		defer cancel()
	}
	start := time.Now()
	r.scope, err = r.model.Admit(waiting, r.need)
	switch waited := time.Since(start); {
	case errors.Is(err, memory.ErrTooLarge):
		return &t.counts.TooLarge, nil
	case err != nil && errors.Is(err, waiting.Err()):
		return &t.counts.CancelledWaiting, nil
	case err != nil:
		return nil, fmt.Errorf("waiting to be admitted: %w", err)
	default:
		t.update(func() { t.waits.add(waited); t.lastWait = waited })
	}

	r.account(r.need)
	finished, err := r.generate(work, clients)
	r.account(-r.need)
	// The last blocks are compared only once their memory is on offer to others.
	if err = errors.Join(err, r.scope.Close(), r.probes.check(work)); err != nil {
		return nil, fmt.Errorf("after it was admitted: %w", err)
	}
	if finished {
		return &t.counts.Completed, nil
	}
	return &t.counts.CancelledRunning, nil
}

func (r *request) account(bytes int64) {
	queued := r.model.Stats().Waiting > 0
	r.tally.update(func() { r.tally.usage.change(time.Now(), bytes, queued) })
}

// generate returns with work pending, and with buffers live unless it finished.
func (r *request) generate(work, clients context.Context) (finished bool, err error) {
	for i := range r.steps {
		// The wait for the step before, as a server waits for each token.
		if err := r.probes.check(work); err != nil {
			return false, err
		}
		leaving := i == r.hangUp || clients.Err() != nil
		if err := r.step(work, i, leaving); err != nil {
			return false, fmt.Errorf("step %d: %w", i, err)
		}
		if leaving {
			return false, nil
		}
	}
	return true, nil
}

// step queues the read-back of every block that is about to go, and frees those
// unless the client is leaving.
func (r *request) step(ctx context.Context, i int, leaving bool) error {
	r.turns <- struct{}{}
	defer func() { <-r.turns }()
	runtime.Gosched() // on a device that never blocks, requests would not overlap

	st := r.steps[i]
	going, err := r.compute(ctx, st)
	if err != nil {
		return err
	}
	if leaving || i == len(r.steps)-1 {
		going = append(going, r.kv)
	}
	if err := r.probes.queue(ctx, r.streams[st.reader], going...); err != nil || leaving {
		return err
	}
	for _, b := range going {
		if err := b.buffer.Free(); err != nil {
			return fmt.Errorf("freeing %s: %w", b.name, err)
		}
	}
	return nil
}

// compute grows the cache, and returns the step's scratch buffers.
func (r *request) compute(ctx context.Context, st step) (scratch []block, err error) {
	own := r.streams[r.stream]
	if r.blocks == 0 {
		r.kv = r.newBlock("the KV cache")
		r.kv.buffer, err = r.scope.AllocGrowable(own, st.cache, r.cache)
	} else {
		r.kv.buffer, err = r.kv.buffer.Grow(st.cache)
	}
	if err != nil {
		return nil, fmt.Errorf("growing the KV cache to %d bytes: %w", st.cache, err)
	}
	if err := r.write(ctx, r.scope, r.streams[st.writer], &r.kv); err != nil {
		return nil, fmt.Errorf("writing the KV cache: %w", err)
	}
	for _, size := range st.scratch {
		b := r.newBlock("a scratch buffer")
		if b.buffer, err = r.scope.Alloc(own, size); err == nil {
			err = r.write(ctx, r.scope, own, &b)
		}
		if err != nil {
			return nil, fmt.Errorf("making a scratch buffer of %d bytes: %w", size, err)
		}
		scratch = append(scratch, b)
	}
	return scratch, nil
}

func (r *request) newBlock(name string) block {
	r.blocks++
	return block{name: name, key: mix(r.key + r.blocks)}
}
