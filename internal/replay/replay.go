// Package replay runs a trace through a pool, and measures below the pool what
// that takes from the device.
package replay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/internal/addressonly"
	"github.com/sluice/sluice/internal/bytesize"
	"github.com/sluice/sluice/internal/input"
	"github.com/sluice/sluice/internal/meter"
	"github.com/sluice/sluice/internal/trace"
	"github.com/sluice/sluice/memory"
)

const (
	page = addressonly.Page
	// defaultCapacity is the address-only device's size unless the user names one.
	defaultCapacity = bytesize.TiB
)

// Config says how to replay. The zero value is one pass on a roomy
// address-only device.
type Config struct {
	Device   device.Device // nil for the address-only device; stays open
	Capacity int64         // the address-only device's size, or the pool's Limit on Device
	Passes   int
	NoVMM    bool // hide the device's virtual memory from the pool
	Verify   bool // check addresses and bytes; needs a Device
	Fit      bool // also find the smallest address-only device that suffices
}

// Result is the outcome of a replay, as far as it got.
type Result struct {
	Device         string `json:"device"`
	Simulated      bool   `json:"simulated"`
	Events         int    `json:"events"`
	Skipped        int    `json:"skipped"`
	Streams        int    `json:"streams"`
	PeakLive       int64  `json:"peak_live"`
	SmallestDevice int64  `json:"smallest_device"`
	VerifiedBlocks int64  `json:"verified_blocks"`
	Passes         []Pass `json:"passes"`
}

// Pass describes one complete run through the trace.
type Pass struct {
	PeakReserved     int64       `json:"peak_reserved"`
	DriverCalls      int64       `json:"driver_calls"`
	ModelledDriverMS float64     `json:"modelled_driver_ms"`
	NsPerOp          float64     `json:"ns_per_op"`
	Calls            meter.Calls `json:"calls"`
}

// EventError is a failure at one event of the trace.
type EventError struct {
	Trace *trace.Trace
	Pass  int // from 1
	Index int // in Trace.Events
	Err   error
}

func (e *EventError) Error() string {
	event, verb := e.Trace.Events[e.Index], "allocate"
	if event.Free {
		verb = "free"
	}
	return fmt.Sprintf("%s:%d: pass %d, event %d (%s %s): %v", input.Printable(e.Trace.Name),
		e.Trace.Line(e.Index), e.Pass, e.Index+1, verb, bytesize.Format(event.Size), e.Err)
}

// Unwrap returns Err.
func (e *EventError) Unwrap() error { return e.Err }

// Run replays tr. The Result is meaningful with an error too.
func Run(ctx context.Context, tr *trace.Trace, cfg Config) (Result, error) {
	res, err := measure(ctx, tr, cfg)
	// The size that would do is most wanted when the given one did not.
	if cfg.Fit && (err == nil || errors.Is(err, device.ErrOutOfMemory)) {
		var fitErr error
		res.SmallestDevice, fitErr = fit(ctx, tr, cfg.NoVMM)
		err = errors.Join(err, fitErr)
	}
	return res, err
}

func measure(ctx context.Context, tr *trace.Trace, cfg Config) (res Result, err error) {
	res = Result{Events: len(tr.Events), Skipped: tr.Skipped, Streams: tr.Streams, PeakLive: tr.PeakLive, Passes: []Pass{}}
	var metered *meter.Device
	var poolCfg memory.Config
	if cfg.Device == nil {
		metered = meter.New(addressonly.New(cmp.Or(cfg.Capacity, defaultCapacity)), page)
		res.Device = addressonly.Name
	} else {
		metered = meter.New(cfg.Device, 1)
		res.Device = cfg.Device.Info().Spec()
		poolCfg.Limit = cfg.Capacity
	}
	res.Simulated = metered.Info().Simulated
	poolCfg.NoVirtualMemory = cfg.NoVMM

	pool, err := memory.New(metered, poolCfg)
	if err != nil {
		return res, err
	}
	p := &player{trace: tr, pool: pool, slots: make([]memory.Buffer, tr.Slots)}
	defer func() { err = errors.Join(err, p.close()) }()
	for range tr.Streams {
		s, err := pool.NewStream(memory.StreamConfig{})
		if err != nil {
			return res, err
		}
		p.streams = append(p.streams, s)
	}
	if cfg.Verify {
		p.verifier = newVerifier(p)
	}

	for p.pass = 1; p.pass <= max(cfg.Passes, 1); p.pass++ {
		if err := ctx.Err(); err != nil {
			return res, err
		}
		metered.Reset()
		start := time.Now()
		if err := p.play(ctx); err != nil {
			return res, err
		}
		elapsed := time.Since(start)
		if err := p.endPass(ctx); err != nil {
			return res, err
		}
		if p.verifier != nil {
			res.VerifiedBlocks = p.verifier.verified
		}
		r := metered.Read()
		res.Passes = append(res.Passes, Pass{
			PeakReserved:     r.PeakReserved,
			DriverCalls:      r.Calls.Total(),
			ModelledDriverMS: r.Calls.ModelledMillis(),
			NsPerOp:          float64(elapsed.Nanoseconds()) / float64(len(tr.Events)),
			Calls:            r.Calls,
		})
	}
	return res, nil
}

// player holds a trace's streams and live blocks.
type player struct {
	trace    *trace.Trace
	pool     *memory.Pool
	streams  []*memory.Stream
	slots    []memory.Buffer
	verifier *verifier // nil unless verifying
	pass     int
}

// play is the timed loop, so it does little but call the pool.
func (p *player) play(ctx context.Context) error {
	for i, e := range p.trace.Events {
		if e.Free {
			if p.verifier != nil {
				if err := p.verifier.beforeFree(ctx, e); err != nil {
					return err
				}
			}
			if err := p.slots[e.Slot].Free(); err != nil {
				return p.errorAt(i, err)
			}
			continue
		}
		b, err := p.pool.Alloc(p.streams[e.Stream], e.Size)
		if err != nil {
			return p.errorAt(i, err)
		}
		p.slots[e.Slot] = b
		if p.verifier != nil {
			if err := p.verifier.afterAlloc(ctx, i); err != nil {
				return p.errorAt(i, err)
			}
		}
	}
	return nil
}

// endPass frees the blocks that the trace leaves live.
func (p *player) endPass(ctx context.Context) error {
	for _, e := range p.trace.Leftover {
		if p.verifier != nil {
			if err := p.verifier.beforeFree(ctx, e); err != nil {
				return err
			}
		}
		if err := p.slots[e.Slot].Free(); err != nil {
			return fmt.Errorf("freeing what pass %d left live: %w", p.pass, err)
		}
	}
	if p.verifier != nil {
		return p.verifier.drain(ctx)
	}
	return nil
}

func (p *player) errorAt(index int, err error) error {
	return &EventError{Trace: p.trace, Pass: p.pass, Index: index, Err: err}
}

// close first frees what a failed pass left, lest the pool report it as leaked.
func (p *player) close() error {
	held := p.slots
	if p.verifier != nil {
		held = append(held, p.verifier.buffers()...)
	}
	var first error
	for _, b := range held {
		if err := b.Free(); first == nil && !errors.Is(err, memory.ErrFreed) {
			first = err
		}
	}
	return errors.Join(first, p.pool.Close())
}
