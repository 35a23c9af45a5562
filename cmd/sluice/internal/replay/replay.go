// Package replay runs a trace through a pool, and measures below the pool what
// that takes from the device.
package replay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/cmd/sluice/internal/trace"
	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/internal/addressonly"
	"github.com/sluice/sluice/internal/bytesize"
	"github.com/sluice/sluice/internal/input"
	"github.com/sluice/sluice/internal/meter"
	"github.com/sluice/sluice/memory"
)

const (
	page = addressonly.Page
	// defaultCapacity is the address-only device's size unless the user names one.
	defaultCapacity = bytesize.TiB
	// stride is the most events between two looks at the context and reports of progress.
	stride = 4096
)

// Config says how to replay. The zero value is one pass on a roomy
// address-only device.
type Config struct {
	Device   device.Device // nil for the address-only device; stays open
	Capacity int64         // the address-only device's size, or the pool's Limit on Device
	Passes   int
	NoVMM    bool // hide the device's virtual memory from the pool
	Verify   bool // check addresses, bytes and the order between streams; needs a Device
	Fit      bool // also find the smallest address-only device that suffices
	Picture  bool // also fill Result.Picture
	// Progress, if set, is called every few thousand events, with the clock stopped.
	Progress func(Progress)
}

// Progress is how far a replay has got.
type Progress struct {
	Trying int64   // the size of device that Fit is trying, or 0 in the replay itself
	Part   float64 // of all passes, or of that try; from 0 to 1
}

// Result is the outcome of a replay, as far as it got.
type Result struct {
	Device            string       `json:"device"`
	Simulated         bool         `json:"simulated"`
	Format            trace.Format `json:"format"`
	TraceDevice       int          `json:"trace_device"`
	TraceDevices      []int        `json:"trace_devices"`
	Events            int          `json:"events"`
	Skipped           int          `json:"skipped"`
	Streams           int          `json:"streams"`
	PeakLive          int64        `json:"peak_live"`
	SmallestDevice    int64        `json:"smallest_device"`
	VerifiedBlocks    int64        `json:"verified_blocks"`
	CrossStreamChecks int64        `json:"cross_stream_checks"`
	Passes            []Pass       `json:"passes"`
	Recorded          *Recorded    `json:"recorded,omitempty"`
	Notes             []string     `json:"notes"`
	// Picture is nil unless it was asked for, and the replay completed or ran out of memory.
	Picture *Picture `json:"-"`
}

// Empty returns the Result of a replay that never began. Its lists are not nil,
// so that JSON shows them as lists.
func Empty() Result { return Result{TraceDevices: []int{}, Passes: []Pass{}, Notes: []string{}} }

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

	refused bool // the pool had no memory for this very event
}

func (e *EventError) Error() string {
	event, verb := e.Trace.Events[e.Index], "allocate"
	if event.Free {
		verb = "free"
	}
	place := ": " + e.Trace.Place(e.Index)
	if line, ok := strings.CutPrefix(place, ": line "); ok {
		place = ":" + line // as editors know it
	}
	return fmt.Sprintf("%s%s: pass %d, event %d (%s %s): %v", input.Printable(e.Trace.Name),
		place, e.Pass, e.Index+1, verb, bytesize.Format(event.Size), e.Err)
}

// Unwrap returns Err.
func (e *EventError) Unwrap() error { return e.Err }

// Run replays tr. The Result is meaningful with an error too.
func Run(ctx context.Context, tr *trace.Trace, cfg Config) (Result, error) {
	run := measure
	if cfg.Verify {
		run = checkOrderAndMeasure
	}
	res, err := run(ctx, tr, cfg)
	res.Events, res.Skipped, res.Streams, res.PeakLive = len(tr.Events), tr.Skipped, tr.Streams, tr.PeakLive
	res.Format, res.TraceDevice, res.Notes = tr.Format, tr.Device, append(res.Notes, tr.Notes...)
	for _, d := range tr.Devices {
		res.TraceDevices = append(res.TraceDevices, d.Index)
	}
	res.Recorded = compare(tr.Recorded, cfg, res.Passes)
	// The size that would do is most wanted when the given one did not.
	if cfg.Fit && (err == nil || errors.Is(err, device.ErrOutOfMemory)) {
		var fitErr error
		res.SmallestDevice, fitErr = fit(ctx, tr, cfg)
		err = errors.Join(err, fitErr)
	}
	return res, err
}

// checkOrderAndMeasure checks first, because on a device that breaks the order a
// replay may free memory under running work, and crash with no word of the cause.
func checkOrderAndMeasure(ctx context.Context, tr *trace.Trace, cfg Config) (Result, error) {
	passed, orderErr := checkOrder(ctx, cfg, tr.Streams, hazards)
	res, info := Empty(), cfg.Device.Info()
	res.Device, res.Simulated = info.Spec(), info.Simulated
	var err error
	// If memory is short, the replay's error says more: it names a place in the trace.
	if orderErr == nil || errors.Is(orderErr, device.ErrOutOfMemory) {
		res, err = measure(ctx, tr, cfg)
	}
	res.CrossStreamChecks = passed
	return res, cmp.Or(err, orderErr)
}

func measure(ctx context.Context, tr *trace.Trace, cfg Config) (res Result, err error) {
	res = Empty()
	var metered *meter.Device
	// Idle release goes by the clock, and would make a long replay unrepeatable.
	poolCfg := memory.Config{NoVirtualMemory: cfg.NoVMM, IdleTimeout: -1}
	if cfg.Device == nil {
		metered = meter.New(addressonly.New(cmp.Or(cfg.Capacity, defaultCapacity)), page)
		res.Device = addressonly.Name
	} else {
		metered = meter.New(cfg.Device, 1)
		res.Device = cfg.Device.Info().Spec()
		poolCfg.Limit = cfg.Capacity
	}
	res.Simulated = metered.Info().Simulated

	pool, err := memory.New(metered, poolCfg)
	if err != nil {
		return res, err
	}
	p := &player{trace: tr, pool: pool, slots: make([]memory.Buffer, tr.Slots), passes: max(cfg.Passes, 1), progress: cfg.Progress}
	defer func() { err = errors.Join(err, settle(metered, p.streams, err), p.close()) }()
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
	if cfg.Picture {
		p.camera = newCamera(p, metered, cfg.Capacity)
		defer func() { res.Picture = p.camera.develop(err) }() // before close frees the blocks
	}

	for p.pass = 1; p.pass <= p.passes; p.pass++ {
		metered.Reset()
		elapsed, err := p.playPass(ctx)
		if err != nil {
			return res, err
		}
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
	camera   *camera   // nil unless a picture is wanted
	progress func(Progress)

	pass, passes int
}

// playPass runs the trace in stretches, and returns the time that they took.
// Whatever watches does so between them.
func (p *player) playPass(ctx context.Context) (elapsed time.Duration, err error) {
	total := len(p.trace.Events)
	for from := 0; from < total; {
		if err := ctx.Err(); err != nil {
			return 0, err
		}
		to := min(from+stride, total)
		if p.camera != nil {
			to = min(to, p.camera.nextStop(from))
		}
		start := time.Now()
		if err := p.play(ctx, from, to); err != nil {
			return 0, err
		}
		elapsed += time.Since(start)
		if p.camera != nil {
			p.camera.stop(to)
		}
		if p.progress != nil {
			p.progress(Progress{Part: (float64(p.pass-1) + float64(to)/float64(total)) / float64(p.passes)})
		}
		from = to
	}
	return elapsed, nil
}

// play is the timed loop, so it does little but call the pool.
func (p *player) play(ctx context.Context, from, to int) error {
	for i := from; i < to; i++ {
		e := p.trace.Events[i]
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
			return &EventError{Trace: p.trace, Pass: p.pass, Index: i, Err: err, refused: errors.Is(err, device.ErrOutOfMemory)}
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

func (p *player) close() error {
	held := p.slots
	if p.verifier != nil {
		held = slices.Concat(held, p.verifier.buffers())
	}
	return closePool(p.pool, held)
}

// closePool first frees what a failure left, lest the pool report it as leaked.
func closePool(pool *memory.Pool, held []memory.Buffer) error {
	var first error
	for _, b := range held {
		if err := b.Free(); first == nil && !errors.Is(err, memory.ErrFreed) {
			first = err
		}
	}
	return errors.Join(first, pool.Close())
}
